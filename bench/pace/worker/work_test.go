package main

import (
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

// It checks no speed: only that each work runs, and passes its own checks.
func TestEveryWorkHasARate(t *testing.T) {
	for name, prepare := range works {
		t.Run(name, func(t *testing.T) {
			p := &process{addr: testbed.RunServer(t).Addrs()[0], timeout: time.Minute}
			defer p.close()
			work, err := prepare(p)
			if err != nil {
				t.Fatal(err)
			}
			if rate, err := work(time.Millisecond); err != nil || rate <= 0 {
				t.Fatalf("got a rate of %g, and error %v", rate, err)
			}
		})
	}
}
