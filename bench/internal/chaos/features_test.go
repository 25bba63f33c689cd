package chaos

import (
	"strings"
	"testing"

	"github.com/nearcache/nearcache/internal/run/mono"
)

func TestCatchesDependenciesSwitchedOff(t *testing.T) {
	t.Parallel()
	for name, off := range map[string]blunders{"tracking": {ignoresReads: true}, "DependsOn": {namesNothing: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cfg := quiet()
			cfg.blunders = off
			const seeds = 50
			for cfg.Seed = range uint64(seeds) {
				if examples := strings.Join(run(t, cfg).Examples, "\n"); strings.Contains(examples, "which a loader took at") {
					t.Log(examples)
					return
				}
			}
			t.Fatalf("no old part in %d rounds", seeds)
		})
	}
}

// In each history, Redis confirms an announcement at 1010 ms. Its writer commits at 1100 ms and dies. Then a read gets the old value.
func TestJudgementOfAnAnnouncedWrite(t *testing.T) {
	everyRow := func(*row) bool { return true }
	for name, h := range map[string]struct {
		loss             span
		began            mono.Time
		violations, lost int64
	}{
		"within MaxStaleness of the commit": {began: 1349},
		"after it":                          {began: 1351, violations: 1},
		"a failover kept the intent":        {loss: span{1020 * ms, 1200 * ms}, began: 1400, violations: 1},
		"a failover lost it":                {loss: span{1005 * ms, 1200 * ms}, began: 1400, lost: 1},
	} {
		c, r, w := newChecker(), firstRow(newOrigin(1), "hot"), &write{name: "Prepare"}
		r.commit(w, false)
		w.sent.set(1000 * ms)
		w.announced.set(1010 * ms)
		w.committed.set(1100 * ms)
		c.newReach(0).ended.set(1100 * ms)
		c.lost(loss{span: h.loss, covers: everyRow})
		c.check(&answer{row: r, instance: 1, version: 1}, h.began*ms)
		if found := c.verdict(); found.Violations != h.violations || found.Limits[AnnouncementLost] != h.lost {
			t.Errorf("%s: %d violations, and %v", name, found.Violations, found.Limits)
		}
	}
}
