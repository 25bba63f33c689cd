package tiered

import (
	"sync"
	"sync/atomic"
	"unsafe"
)

// stripes has a cache line for each stripe, which eight counters share: one goroutine writes to all of them.
type stripes [256][8]atomic.Uint64

// stripedCounter lets many cores count without sharing a cache line. Goroutines are told apart by where their
// stacks lie, which costs nothing.
type stripedCounter struct {
	stripes *stripes
	column  uint
}

// add returns the count of the stripe that it used.
func (c stripedCounter) add() uint64 {
	var onStack byte
	return c.stripes[uint64(uintptr(unsafe.Pointer(&onStack))>>11)*0x9e3779b97f4a7c15>>56][c.column%8].Add(1)
}

func (c stripedCounter) sum() (sum uint64) {
	for i := range c.stripes {
		sum += c.stripes[i][c.column].Load()
	}
	return sum
}

// stripedCounters hands out counters.
type stripedCounters struct {
	mu   sync.Mutex // guards last
	last stripedCounter
}

func (s *stripedCounters) next() stripedCounter {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last.column++; s.last.stripes == nil || s.last.column == 8 {
		s.last = stripedCounter{stripes: new(stripes)}
	}
	return s.last
}
