package main

import (
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/pgtest"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

func TestEveryUpdateIsConfirmedOnce(t *testing.T) {
	pgtest.Require(t)
	testbed.RequireServer(t)
	var out strings.Builder
	if err := run(t.Context(), settings{duration: time.Second, clients: 2, rows: 100}, &out); err != nil {
		t.Fatal(err)
	}
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	for _, line := range lines[len(lines)-2:] {
		if cells := strings.Fields(line); cells[1] == "0" || cells[2] != cells[3] || cells[5] != "50" {
			t.Errorf("want as many confirmed as updated, and 50 probes:\n%s", &out)
		}
	}
}
