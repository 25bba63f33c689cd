// Package hotkey estimates, in fixed memory, how often keys are read. It is a building block of package tiered.
package hotkey

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

const (
	ways     = 8 // cells that a key may use: one cache line
	timeBits = 49
	timeMask = 1<<timeBits - 1
)

// Sketch holds a count per key that decays exponentially. It is safe for concurrent use; of two updates that
// race, one may be lost.
//
// A cell is a fingerprint and the microsecond at which its count will have decayed to one. So decay takes no
// sweep, and the cell to give to a new key is the one with the earliest time: a scan displaces only other cold keys.
type Sketch struct {
	cells []atomic.Uint64
}

// NewSketch returns a Sketch that takes at most about this many bytes.
func NewSketch(bytes int64) *Sketch {
	cells := max(bytes/8, 256)
	return &Sketch{cells: make([]atomic.Uint64, 1<<(bits.Len64(uint64(cells))-1))}
}

// Bytes is the memory that the Sketch takes.
func (s *Sketch) Bytes() int64 { return int64(len(s.cells)) * 8 }

// Add counts reads of the key with this hash, and returns its count: a key read steadily has about as many as it
// gets in one window. now is any monotonic clock.
func (s *Sketch) Add(hash uint64, reads float64, now, window time.Duration) float64 {
	bucket := s.cells[int(hash)&(len(s.cells)-ways):][:ways]
	fingerprint := hash>>timeBits | 1
	chosen, earliest := 0, uint64(math.MaxUint64)
	for i := range bucket {
		cell := bucket[i].Load()
		if cell>>timeBits == fingerprint {
			chosen = i
			reads += countAt(time.Duration(cell&timeMask)*time.Microsecond, now, window)
			break
		}
		if cell&timeMask < earliest {
			chosen, earliest = i, cell&timeMask
		}
	}
	bucket[chosen].Store(fingerprint<<timeBits | min(uint64(fadesAt(reads, now, window).Microseconds()), timeMask))
	return reads
}

// fadesAt is when count will have decayed to one.
func fadesAt(count float64, now, window time.Duration) time.Duration {
	if count <= 1 {
		return now
	}
	return now + time.Duration(math.Log(count)*float64(window))
}

func countAt(fades, now, window time.Duration) float64 {
	return math.Exp(float64(fades-now) / float64(window))
}
