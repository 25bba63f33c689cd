package admission

import (
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/mono"
)

const (
	// Above busyRate reads a second, one in thinning is counted. That is still thousands a second, which is enough to
	// tell the hottest keys.
	busyRate = 32_000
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

// Weigh returns how many reads this one stands for, or zero if it is not to be counted.
func (t *Thinner) Weigh(now mono.Time) int64 {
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
