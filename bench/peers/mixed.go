package main

import (
	"runtime"
	"sync/atomic"

	"github.com/nearcache/nearcache/tiered"
)

const (
	mixedInstances = 8
	mixedKeys      = 100_000
	writeEvery     = 1000
)

var (
	staleReads   = metric{Name: "stale per million reads"}
	originLoads  = metric{Name: "loads per million reads"}
	instanceHeap = metric{"heap per instance", "MiB"}
)

// Local memory holds only part of the keys, as it does for most services.
func mixedTrials() []trial {
	const table = "Mixed: 8 instances, 100,000 keys, 0.1% writes"
	return []trial{
		{table, "mixed/200B/16MiB", oneAndTwo, func(r *rig) error { return mixed(r, 200, 16<<20) }},
		{table, "mixed/5KB/64MiB", oneAndTwo, func(r *rig) error { return mixed(r, 5000, 64<<20) }},
	}
}

func mixed(r *rig, size int, localBytes int64) error {
	rows := r.scaled(mixedKeys)
	ids := zipf(rows, 40*rows, 1)
	return r.enter([]contender{
		nearcache(tiered.AdmitAll),
		{"rueidisaside", openRueidisAside, atLeast(3)},
		{"go-redis client-side cache", openClientSideCache, atLeast(3)},
		{"go-redis/cache (tells no other instance)", openGoRedisCache, nil},
		{"sturdyc (tells no other instance)", openSturdycOnRedis, nil},
	}, func(c contender) (func() ([]sample, error), error) {
		f := &fleet{origin: r.origin(rows, sized(size)), invalidated: make([]atomic.Int64, rows)}
		if err := f.start(r, c, setup{origin: f.origin, localBytes: r.scaledBytes(localBytes)}, ids[len(ids)/2:]); err != nil {
			return nil, err
		}
		crew := workers(many, func(i int) worker {
			return f.worker(f.instances[i%mixedInstances], ids[:len(ids)/2], i*len(ids)/2/many, i*writeEvery/many)
		})
		return func() ([]sample, error) {
			fetches, loads := f.fetches(), f.origin.loads.Load()
			done, err := flatOut(3*r.round, crew)
			return []sample{
				readRate.of(done.rate()),
				localShare.of(100 - percent(float64(f.fetches()-fetches), done.ops)),
				staleReads.of(1e6 * float64(f.stale.Swap(0)) / done.ops),
				originLoads.of(1e6 * float64(f.origin.loads.Load()-loads) / done.ops),
				instanceHeap.of(f.heap / mixedInstances / (1 << 20)),
			}, err
		}, nil
	})
}

// A fleet is one contender's instances, and the judge of what they return.
type fleet struct {
	origin      *origin
	instances   []*instance
	invalidated []atomic.Int64 // each row's highest version whose invalidation has returned
	heap        float64
	stale       atomic.Uint64
}

// start puts every row in Redis, and has each instance read from ids until its local tier is as in service.
func (f *fleet) start(r *rig, c contender, s setup, ids []int) error {
	// Redis is filled through an instance that is then closed, so that the fleet holds only what it reads.
	if _, err := heapAfter(r, c, setup{origin: f.origin, localBytes: 1 << 20}, len(f.origin.keys), many); err != nil {
		return err
	}
	// Each library counts memory its own way, so its setting is scaled by the heap that it takes when full.
	fit := s.entries(int64(len(encode(&f.origin.template))))
	full, err := heapAfter(r, c, s, min(fit, len(f.origin.keys)), many/mixedInstances)
	if err != nil {
		return err
	}
	s.localBytes = int64(float64(s.localBytes) * min(max(float64(s.localBytes)/full, 0.25), 2))

	before := liveHeap()
	for range mixedInstances {
		in, err := c.open(r, s)
		if err != nil {
			return err
		}
		f.instances = append(f.instances, in)
	}
	err = parallel(mixedInstances, func(i int) error {
		return forEach(4*fit, many/mixedInstances, func(n int) error {
			id := ids[(i*len(ids)/mixedInstances+n)%len(ids)]
			_, err := f.instances[i].read(f.origin.keys[id : id+1])
			return err
		})
	})
	f.heap = liveHeap() - before
	return err
}

// heapAfter is the heap that a new instance holds once it has read so many rows.
func heapAfter(r *rig, c contender, s setup, rows, goroutines int) (heap float64, _ error) {
	before := liveHeap()
	err := r.briefly(func() error {
		in, err := c.open(r, s)
		if err != nil {
			return err
		}
		err = in.warm(s.origin, rows, goroutines)
		heap = liveHeap() - before
		runtime.KeepAlive(in)
		return err
	})
	return heap, err
}

func (f *fleet) fetches() (total uint64) {
	for _, in := range f.instances {
		total += in.fetches()
	}
	return total
}

// worker goes through ids from at. A read is stale if a newer version had been invalidated before it began.
func (f *fleet) worker(in *instance, ids []int, at, sinceWrite int) worker {
	const batch = 8
	return func() (reads int, _ error) {
		for range batch {
			if at++; at == len(ids) {
				at = 0
			}
			id := ids[at]
			if sinceWrite++; sinceWrite == writeEvery {
				sinceWrite = 0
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
