package main

import (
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
		f := newFleet(r.origin(rows, sized(size)))
		heap, err := f.start(r, c, r.scaledBytes(localBytes), ids[len(ids)/2:])
		if err != nil {
			return nil, err
		}
		crew := workers(many, func(i int) worker {
			in, at := f.instances[i%mixedInstances], i*len(ids)/2/many+i*writeEvery/many
			return func() (int, error) {
				at = (at + request) % (len(ids) / 2)
				return f.serve(in, ids[at:at+request], at)
			}
		})
		return func() ([]sample, error) {
			samples, err := f.measure(func() (tally, error) { return flatOut(3*r.round, crew) })
			return append(samples, instanceHeap.of(heap/(1<<20))), err
		}, nil
	})
}

// start has each instance read from ids until its local tier is as in service, and returns the heap of one.
func (f *fleet) start(r *rig, c contender, localBytes int64, ids []int) (heap float64, _ error) {
	before := liveHeap()
	s, _, err := f.prepare(r, c, localBytes)
	if err != nil {
		return 0, err
	}
	if err := f.open(r, c, s); err != nil {
		return 0, err
	}
	err = parallel(mixedInstances, func(i int) error {
		return forEach(4*f.fit(localBytes), many/mixedInstances, func(n int) error {
			id := ids[(i*len(ids)/mixedInstances+n)%len(ids)]
			_, err := f.instances[i].read(f.origin.keys[id : id+1])
			return err
		})
	})
	return (liveHeap() - before) / mixedInstances, err
}
