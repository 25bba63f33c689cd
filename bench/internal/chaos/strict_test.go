package chaos

import (
	"strings"
	"testing"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// A publish reports no lease, so a write returns as soon as Redis has it.
func TestCatchesStrictWritesThatDoNotWait(t *testing.T) {
	t.Parallel()
	m := &mutation{script: "publish", code: "registry = redis.call('GET', registryKey)", instead: "registry = spell(head)"}
	if history := m.search(t, only(lateMessages)); !strings.Contains(history, ":strict") {
		t.Error("the violation is not of a strict cache")
	}
}

// In each history a write is sent at 1000 ms and confirmed at 1010 ms. Then another instance reads the old value.
func TestJudgementOfAStrictWrite(t *testing.T) {
	everyRow, noRow := func(*row) bool { return true }, func(*row) bool { return false }
	around := span{990 * ms, 1020 * ms}
	for name, h := range map[string]struct {
		deferred           bool
		loss               loss
		began              mono.Time
		violations, undone int64
	}{
		"before it returned":               {began: 1009},
		"just after":                       {began: 1011, violations: 1},
		"deferred, within MaxStaleness":    {deferred: true, began: 1259},
		"deferred, after it":               {deferred: true, began: 1261, violations: 1},
		"a connected replica took over":    {loss: loss{span: around, holds: everyRow, replicated: true}, began: 1300, violations: 1},
		"likewise, but it was deferred":    {deferred: true, loss: loss{span: around, holds: everyRow, replicated: true}, began: 1300, undone: 1},
		"a disconnected replica took over": {loss: loss{span: around, holds: everyRow}, began: 1300, undone: 1},
		"likewise, but only on the bus's":  {loss: loss{span: around, holds: noRow}, began: 1300, violations: 1},
	} {
		c, r, w := newChecker(), firstRow(newOrigin(1), "strict"), &write{name: "Delete"}
		r.commit(w, false)
		w.sent.set(1000 * ms)
		w.acknowledge(1010 * ms)
		if h.deferred {
			w.returned.set(1005 * ms)
		}
		c.newReach(0)
		h.loss.covers = everyRow
		c.lost(h.loss)
		c.check(&answer{row: r, instance: 1, version: 1}, h.began*ms)
		if found := c.verdict(); found.Violations != h.violations || found.Limits[WriteUndone] != h.undone {
			t.Errorf("%s: %d violations, and %v", name, found.Violations, found.Limits)
		}
	}
}
