package admission

import (
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/hotkey"
	"github.com/nearcache/nearcache/internal/run/mono"
)

const (
	// Above busyRate reads a second, one in thinning is counted. That is still hundreds a second, which is enough to
	// tell the hottest keys.
	busyRate = 5000
	thinning = 8
	// The rate is taken anew after so many counted reads.
	stretch = 256
)

// Thinner picks the reads to count, in a cache whose counts only inform HotKeys. Counting makes the cores trade a cache
// line, which is a twentieth of a busy Redis hit. The zero Thinner is ready, and safe for concurrent use.
type Thinner struct {
	busyUntil atomic.Int64 // a mono.Time

	_       [64]byte
	counted atomic.Int64 // what the picked reads stand for
	since   atomic.Int64 // a mono.Time: when counted was zero
}

// Thin returns how many reads the caller is to add to the sketch for this one, which may be none. A key that is new to
// the sketch counts once: with more it would outlast, and displace, the hot keys of the caches that share the sketch.
func (t *Thinner) Thin(sketch *hotkey.Sketch, hash uint64, now mono.Time, window time.Duration) float64 {
	weight := t.weigh(now)
	switch {
	case weight <= 1:
		return float64(weight)
	case sketch.Add(hash, 1, now, window) == 1:
		return 0
	}
	return float64(weight - 1)
}

// weigh returns how many reads this one stands for.
func (t *Thinner) weigh(now mono.Time) int64 {
	weight := int64(1)
	if int64(now) < t.busyUntil.Load() {
		if weight = thinning; rand.N(thinning) != 0 {
			return 0
		}
	}
	if reads := t.counted.Add(weight); reads >= stretch*weight && t.counted.CompareAndSwap(reads, 0) {
		if took := now.Sub(mono.Time(t.since.Swap(int64(now)))); took < timeFor(reads) {
			t.busyUntil.Store(int64(now.Add(timeFor(stretch * thinning))))
		}
	}
	return weight
}

func timeFor(reads int64) time.Duration { return time.Duration(reads) * time.Second / busyRate }
