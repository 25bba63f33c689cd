// Package hotkey estimates, in bounded memory, how often keys are read. It is a building block of package tiered.
//
// A Sketch has the counts, by hash, and a Top the keys of the highest. Both start empty and grow with use, within a limit. Counting
// never waits for a lock, at the price of exactness: a race or a crowded bucket may lose a count, and keys may share one.
package hotkey

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

const (
	ways     = 8 // cells that a key may use: one cache line
	timeBits = 49
	timeMask = 1<<timeBits - 1

	firstCells = 1 << 13
	growth     = 4
	// One new key in this many is counted towards growth, so that cores seldom meet on the count.
	sampleEvery = 16
)

// Sketch holds a count per key that decays exponentially. It is safe for concurrent use; of two updates that
// race, one may be lost.
//
// A cell is a fingerprint and the microsecond at which its count will have decayed to one. So decay takes no
// sweep, and the cell to give to a new key is the one with the earliest time: a scan displaces only other cold keys.
type Sketch struct {
	cells     atomic.Pointer[[]atomic.Uint64]
	mostCells int
	tops      allowance

	_        [64]byte     // every Add reads what is above
	arrivals atomic.Int64 // of new keys
	since    atomic.Int64 // when arrivals was zero
	longest  atomic.Int64 // of the windows
}

// NewSketch returns a Sketch that takes at most about this many bytes. It starts empty, and grows with use.
func NewSketch(bytes int64) *Sketch {
	s := &Sketch{mostCells: 1 << (bits.Len64(uint64(max(bytes/8, 256))) - 1)}
	s.cells.Store(new([]atomic.Uint64))
	s.tops.bytes = 2 * bytes
	return s
}

// Bytes is the memory that the Sketch takes now.
func (s *Sketch) Bytes() int64 { return int64(len(*s.cells.Load())) * 8 }

// Add counts reads of the key with this hash, and returns its count: a key read steadily has about as many as it
// gets in one window.
func (s *Sketch) Add(hash uint64, reads float64, now mono.Time, window time.Duration) float64 {
	cells := s.cells.Load()
	if len(*cells) == 0 {
		s.cells.CompareAndSwap(cells, new(make([]atomic.Uint64, min(s.mostCells, firstCells))))
		cells = s.cells.Load()
	}
	bucket := (*cells)[int(hash)&(len(*cells)-ways):][:ways]
	fingerprint := hash>>timeBits | 1
	chosen, earliest, known := 0, uint64(math.MaxUint64), false
	for i := range bucket {
		cell := bucket[i].Load()
		if cell>>timeBits == fingerprint {
			chosen, known = i, true
			reads += countAt(mono.Time(time.Duration(cell&timeMask)*time.Microsecond), now, window)
			break
		}
		if cell&timeMask < earliest {
			chosen, earliest = i, cell&timeMask
		}
	}
	bucket[chosen].Store(fingerprint<<timeBits | min(uint64(fadesAt(reads, now, window).Sub(0).Microseconds()), timeMask))
	if !known && len(*cells) < s.mostCells && hash>>40%sampleEvery == 0 {
		s.arrived(cells, now, window)
	}
	return reads
}

// arrived grows the sketch once the new keys of one window would take half of it. A cell does not say where its key
// belongs in the larger one, so it is put in each place that it could.
func (s *Sketch) arrived(cells *[]atomic.Uint64, now mono.Time, window time.Duration) {
	if int64(window) > s.longest.Load() {
		s.longest.Store(int64(window))
	}
	if int64(now)-s.since.Load() > s.longest.Load() {
		s.since.Store(int64(now))
		s.arrivals.Store(0)
	}
	if n := s.arrivals.Add(sampleEvery); n < int64(len(*cells)/2) || !s.arrivals.CompareAndSwap(n, 0) {
		return
	}
	larger := make([]atomic.Uint64, min(growth*len(*cells), s.mostCells))
	for i := range larger {
		larger[i].Store((*cells)[i%len(*cells)].Load())
	}
	s.cells.CompareAndSwap(cells, &larger)
}

// fadesAt is when count will have decayed to one.
func fadesAt(count float64, now mono.Time, window time.Duration) mono.Time {
	if count <= 1 {
		return now
	}
	return now.Add(time.Duration(math.Log(count) * float64(window)))
}

func countAt(fades, now mono.Time, window time.Duration) float64 {
	return math.Exp(float64(fades-now) / float64(window))
}
