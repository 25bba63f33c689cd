package filter

import (
	"math"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

func TestTiming(t *testing.T) {
	const s, forever = mono.Time(time.Second), mono.Time(math.MaxInt64)
	timing := Timing{Fence: 10 * time.Second, ReplicaLag: 2 * time.Second, Every: 100 * time.Second}
	for name, c := range map[string]struct {
		past          history
		primary       bool
		expires, next mono.Time
	}{
		"a quiet past":            {history{began: 50 * s, heardSince: 1 * s}, false, forever, 140 * s},
		"a new instance":          {history{began: 50 * s, heardSince: 49 * s}, true, 70 * s, 59 * s},
		"a bump within the lag":   {history{began: 50 * s, heardSince: 1 * s, bumpedAt: 49 * s}, true, 51 * s, 51 * s},
		"a bump within the fence": {history{began: 50 * s, heardSince: 1 * s, bumpedAt: 45 * s}, true, forever, 55 * s},
		"a bump before the fence": {history{began: 50 * s, heardSince: 1 * s, bumpedAt: 40 * s}, false, forever, 140 * s},
	} {
		primary, expires, next := timing.needsPrimary(c.past), timing.expiry(c.past), timing.nextScan(c.past, 0)
		if primary != c.primary || expires != c.expires || next != c.next {
			t.Errorf("%s: primary %v, expires %v, next %v; want %v, %v, %v", name, primary, expires, next, c.primary, c.expires, c.next)
		}
	}
}
