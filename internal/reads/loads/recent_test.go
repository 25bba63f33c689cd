package loads

import (
	"testing"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/run/mono"
)

func TestRecentKeepsTheLatestWritesAndNoMore(t *testing.T) {
	var r Recent
	const writes = 5*recentMarks + 7
	for i := 1; i <= writes; i++ {
		r.Wrote(keys.Mark(i), mono.Time(i))
	}
	for i := writes - recentMarks + 1; i <= writes; i++ {
		if got := r.Last(1, keys.Mark(i)); got != mono.Time(i) {
			t.Fatalf("write %d is remembered at %d", i, got)
		}
	}
	if got := r.Last(writes-2*recentMarks, writes+1); got != 0 {
		t.Errorf("a write that is long past, or was never made, is remembered at %d", got)
	}
}
