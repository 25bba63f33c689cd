package pgcdc

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/nearcache/nearcache/tiered"
)

func TestTargetsShareOneLimitOnPartsInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := openSink(nil, Options{}, nil, nil)
		if err != nil {
			t.Fatal(err)
		}
		keys := map[tiered.KeyParts]bool{}
		for i := range parallelParts * partKeys {
			keys[tiered.KeyOf(strconv.Itoa(i))] = true
		}
		var begun, sent atomic.Int64
		var targets sync.WaitGroup
		answer := make(chan struct{})
		for range parallelTargets {
			targets.Go(func() {
				err := inParts(t.Context(), s.parts, keys, func(_ context.Context, part map[tiered.KeyParts]bool) error {
					begun.Add(1)
					<-answer
					sent.Add(int64(len(part)))
					return nil
				})
				if err != nil {
					t.Error(err)
				}
			})
		}
		if synctest.Wait(); begun.Load() != partsInFlight {
			t.Errorf("%d parts are in flight, want %d", begun.Load(), partsInFlight)
		}
		close(answer)
		if targets.Wait(); int(sent.Load()) != parallelTargets*len(keys) {
			t.Errorf("%d keys were sent, want %d", sent.Load(), parallelTargets*len(keys))
		}
	})
}
