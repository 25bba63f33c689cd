package admission

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/nearcache/nearcache/hotkey"
	"github.com/nearcache/nearcache/internal/run/mono"
)

func TestOnlyBusyReadsAreThinned(t *testing.T) {
	const reads = 400_000
	var thinner Thinner
	now := mono.Time(time.Hour)
	read := func(perSecond time.Duration) (counted, weight int64) {
		for range reads {
			now = now.Add(time.Second / perSecond)
			w := thinner.weigh(now)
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

func TestAThinnedScanLeavesAnotherCachesKeysHot(t *testing.T) {
	const rate, seconds, hotKeys, hotReads = 64_000, 20, 2000, 4
	const window, scansWindow = 5 * time.Second, time.Minute
	var thinner Thinner
	sketch, random := hotkey.NewSketch(256<<10), rand.New(rand.NewPCG(1, 2))
	hashes := make([]uint64, hotKeys)
	for i := range hashes {
		hashes[i] = random.Uint64()
	}
	var hot, reads int
	for n := range rate * seconds {
		now, once := mono.Time(time.Hour+time.Duration(n)*time.Second/rate), random.Uint64()
		if more := thinner.Thin(sketch, once, now, scansWindow); more > 0 {
			sketch.Add(once, more, now, scansWindow)
		}
		if n%20 != 0 { // each hot key is read eight times in its window
			continue
		}
		count := sketch.Add(hashes[n/20%hotKeys], 1, now, window)
		if n > rate*seconds/2 {
			if reads++; Hot(count, hotReads) {
				hot++
			}
		}
	}
	if hot < reads*95/100 {
		t.Errorf("%d of %d reads of hot keys were taken for such", hot, reads)
	}
}
