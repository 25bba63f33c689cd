package chaos

import (
	"strings"
	"testing"

	"github.com/nearcache/nearcache/counter"
)

type noticed bool

func (n noticed) noticedOrDied() bool { return bool(n) }

func TestLedgerJudgesTotals(t *testing.T) {
	during, before := []window{{limit: FenceLost, from: 15, to: 30}}, []window{{limit: WriteUndone, from: 1, to: 9}}
	for name, c := range map[string]struct {
		confirmed, saved int64
		windows          []window
		noticed          noticed
		lost, repeated   int64
		violations       int64
	}{
		"exact":                          {confirmed: 5, saved: 5},
		"a kill loses what was unsent":   {confirmed: 2, saved: 3},
		"too low":                        {confirmed: 5, saved: 4, noticed: true, violations: 1},
		"too high":                       {confirmed: 5, saved: 6, violations: 1},
		"an earlier fault is no excuse":  {confirmed: 5, saved: 4, windows: before, noticed: true, violations: 1},
		"Redis lost it":                  {confirmed: 5, saved: 4, windows: during, noticed: true, lost: 1},
		"Redis lost it, and nobody said": {confirmed: 5, saved: 4, windows: during, violations: 1},
		"Redis repeated it":              {confirmed: 5, saved: 6, windows: during, repeated: 1},
	} {
		l, checker := newLedger(), newChecker()
		checker.windows = c.windows
		l.tallies[1] = &tally{accepted: 5, confirmed: c.confirmed, from: 10, to: 20, adders: []witness{c.noticed}}
		batch := counter.Batch[int64]{ID: "x", Deltas: map[int64]int64{1: c.saved}}
		l.commit(batch)
		l.commit(batch)
		l.judge(checker)
		if got := checker.found; got.Violations != c.violations || got.Totals != (Totals{5, 1, c.lost, c.repeated}) {
			t.Errorf("%s: got %d violations and %+v", name, got.Violations, got.Totals)
		}
	}
}

func TestCatchesACounterThatCountsWrong(t *testing.T) {
	t.Parallel()
	cfg := only("none") // a loss of data would excuse a wrong total
	cfg.Counters, cfg.Workers = true, 1
	m := &mutation{script: "counter-send", rule: "send-adds-to-sum"}
	if history := m.search(t, cfg); !strings.Contains(history, "counter key") {
		t.Errorf("another violation was found: %s", history)
	}
}
