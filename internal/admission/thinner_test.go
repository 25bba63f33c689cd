package admission

import (
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/mono"
)

func TestOnlyBusyReadsAreThinned(t *testing.T) {
	const reads = 400_000
	var thinner Thinner
	now := mono.Time(time.Hour)
	read := func(perSecond time.Duration) (counted, weight int64) {
		for range reads {
			now = now.Add(time.Second / perSecond)
			w := thinner.Weigh(now)
			counted, weight = counted+min(w, 1), weight+w
		}
		return counted, weight
	}
	for range 2 {
		if counted, weight := read(busyRate / 2); counted != reads || weight != reads {
			t.Errorf("at a low rate %d reads were counted, as %d", counted, weight)
		}
		// The bounds are over ten standard deviations wide.
		if counted, weight := read(4 * busyRate); counted > reads/6 || weight < reads*0.95 || weight > reads*1.05 {
			t.Errorf("at a high rate %d reads were counted, as %d", counted, weight)
		}
		now = now.Add(time.Second)
	}
}
