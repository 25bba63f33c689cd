package main

import (
	"math"
	"runtime"
	"slices"
	"sync/atomic"
)

// request is how many keys in a row one goroutine takes.
const request = 8

// A fleet is one contender's instances, and the judge of what they return.
type fleet struct {
	origin      *origin
	instances   []*instance
	invalidated []atomic.Int64 // each row's highest version whose invalidation has returned
	stale       atomic.Uint64
}

func newFleet(o *origin) *fleet {
	return &fleet{origin: o, invalidated: make([]atomic.Int64, len(o.keys))}
}

// fit is about as many rows as a contender can keep in so much memory, at best.
func (f *fleet) fit(localBytes int64) int {
	return setup{localBytes: localBytes}.entries(int64(len(encode(&f.origin.template))))
}

// prepare puts every row in Redis. Each library counts memory its own way, so it also finds the setup with which a full
// instance takes localBytes of heap, and returns what the last try took.
func (f *fleet) prepare(r *rig, c contender, localBytes int64) (s setup, heap float64, _ error) {
	const tries, tolerance = 4, 0.03
	s = setup{origin: f.origin, localBytes: localBytes}
	// All are closed together: a closed rueidis client is freed late, which would be taken off the next one's heap.
	err := r.briefly(func() error {
		filler, err := c.open(r, setup{origin: f.origin, localBytes: 1 << 20})
		if err == nil {
			err = filler.warm(f.origin, len(f.origin.keys), many)
		}
		var last, lastHeap float64
		for try := 1; err == nil; try++ {
			heap, err = heapWhenFull(r, c, s, min(f.fit(localBytes)*5/4, len(f.origin.keys)))
			excess, setting := heap-float64(localBytes), float64(s.localBytes)
			slope := max((heap-lastHeap)/(setting-last), 0.5) // of heap against setting
			next := min(max(int64(setting-excess/slope), localBytes/4), 2*localBytes)
			if try == tries || math.Abs(excess) < tolerance*float64(localBytes) || next == s.localBytes {
				break
			}
			s.localBytes, last, lastHeap = next, setting, heap
		}
		return err
	})
	return s, heap, err
}

// heapWhenFull is the heap of a new instance that has read so many rows, each often enough to earn a copy.
func heapWhenFull(r *rig, c contender, s setup, rows int) (heap float64, _ error) {
	const hotReads = 4
	before := liveHeap()
	in, err := c.open(r, s)
	if err != nil {
		return 0, err
	}
	r.onClose(func() { runtime.KeepAlive(in) })
	err = forEach(rows, many/mixedInstances, func(id int) error {
		_, err := in.read(slices.Repeat(s.origin.keys[id:id+1], hotReads))
		return err
	})
	return liveHeap() - before, err
}

func (f *fleet) open(r *rig, c contender, s setup) error {
	for range mixedInstances {
		in, err := c.open(r, s)
		if err != nil {
			return err
		}
		f.instances = append(f.instances, in)
	}
	return nil
}

func (f *fleet) fetches() (total uint64) {
	for _, in := range f.instances {
		total += in.fetches()
	}
	return total
}

// measure gives the figures of one round.
func (f *fleet) measure(round func() (tally, error)) ([]sample, error) {
	fetches, loads := f.fetches(), f.origin.loads.Load()
	f.stale.Store(0)
	done, err := round()
	return []sample{
		readRate.of(done.rate()),
		localShare.of(100 - percent(float64(f.fetches()-fetches), done.ops)),
		staleReads.of(1e6 * float64(f.stale.Load()) / done.ops),
		originLoads.of(1e6 * float64(f.origin.loads.Load()-loads) / done.ops),
	}, err
}

// serve reads ids, which start at this place in the traffic, but writes at every writeEvery-th place. A read is stale
// if a newer version had been invalidated before it began.
func (f *fleet) serve(in *instance, ids []int, place int) (reads int, _ error) {
	for _, id := range ids {
		if place++; place%writeEvery == 0 {
			if err := f.write(in, id); err != nil {
				return reads, err
			}
			continue
		}
		floor := f.invalidated[id].Load()
		version, err := in.read(f.origin.keys[id : id+1])
		if err != nil {
			return reads, err
		}
		if reads++; version < floor {
			f.stale.Add(1)
		}
	}
	return reads, nil
}

func (f *fleet) write(in *instance, id int) error {
	version := f.origin.commit(id)
	if err := in.invalidate(f.origin.keys[id], version); err != nil {
		return err
	}
	for highest := &f.invalidated[id]; ; {
		if old := highest.Load(); old > version || highest.CompareAndSwap(old, version) {
			return nil
		}
	}
}
