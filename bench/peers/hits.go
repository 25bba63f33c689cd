package main

import (
	"fmt"
	"runtime"
	"time"

	"github.com/nearcache/nearcache/tiered"
)

const (
	hitKeys = 10_000

	untunedTable = "Redis hit, 64 goroutines, default codec"
	plainGoRedis = "go-redis, encoding/json"
)

var (
	valueSizes = []int{200, 5000, 20_000}
	nearlyAll  = &goal{Bound: 99, required: true}
)

func hitTrials() (trials []trial) {
	for _, size := range valueSizes {
		trials = append(trials,
			trial{"Local hit", "local/" + byteSize(size) + "/hot", oneAndTwo, func(r *rig) error { return localHits(r, size, 1) }},
			trial{"Local hit", "local/" + byteSize(size) + "/zipf", oneAndTwo, func(r *rig) error { return localHits(r, size, r.scaled(hitKeys)) }},
		)
	}
	for _, size := range valueSizes {
		crowd := []contender{
			nearcache(tiered.AdmitNone),
			{name: "go-redis", open: openGoRedis},
			{name: "rueidis, 20 µs flush delay", open: openRueidis(20 * time.Microsecond)},
			{name: "rueidis", open: openRueidis(0)},
			{name: "go-redis AutoPipeline", open: openAutoPipeline},
		}
		if size == valueSizes[0] { // larger values measure mostly the decode
			crowd[1].goal, crowd[2].goal = atLeast(2.5), atLeast(1)
		}
		alone := []contender{nearcache(tiered.AdmitNone), {"go-redis", openGoRedis, atLeast(0.8)}, {"rueidis", openRueidis(0), nil}}
		trials = append(trials,
			trial{"Redis hit, 64 goroutines", "redis/" + byteSize(size) + "/64", oneAndTwo, func(r *rig) error { return redisHits(r, size, many, crowd) }},
			trial{"Redis hit, one goroutine", "redis/" + byteSize(size) + "/1", oneAndTwo, func(r *rig) error { return redisHits(r, size, 1, alone) }},
		)
	}
	distant := trial{"Redis hit, one goroutine", "redis/200B/1/200us", oneAndTwo, func(r *rig) error {
		r.distance = sameZone
		return redisHits(r, 200, 1, []contender{nearcache(tiered.AdmitNone), {"go-redis", openGoRedis, atLeast(0.9)}})
	}}
	untuned := trial{untunedTable, "defaults/5KB/64", two, func(r *rig) error {
		// A copy would answer all but the first read of each key, so there are none. Nothing else is set.
		return redisHits(r, 5000, many, []contender{
			{name: ourDefaults, open: openNearcache(cacheOptions{Admit: tiered.AdmitNone})},
			{name: plainGoRedis, open: standard(openGoRedis)},
		})
	}}
	return append(trials, distant, untuned, fastJSONTrial(200, atLeast(4), atLeast(2.5), atLeast(1)), fastJSONTrial(5000, atLeast(3), nil, nil))
}

// fastJSONTrial has goals beside go-redis with encoding/json, and beside go-redis and rueidis with nearcache's decoder.
func fastJSONTrial(size int, plain, goRedis, rueidis *goal) trial {
	return trial{"Redis hit, 64 goroutines, fastjson", "fastjson/" + byteSize(size) + "/64", oneAndTwo, func(r *rig) error {
		return redisHits(r, size, many, []contender{
			fast(nearcache(tiered.AdmitNone)),
			{plainGoRedis, standard(openGoRedis), plain},
			fast(contender{"go-redis", openGoRedis, goRedis}),
			fast(contender{"rueidis, 20 µs flush delay", openRueidis(20 * time.Microsecond), rueidis}),
			fast(contender{"rueidis", openRueidis(0), rueidis}),
			fast(contender{"go-redis AutoPipeline", openAutoPipeline, nil}),
		})
	}}
}

// enter prepares each contender in turn, and compares them.
func (r *rig) enter(contenders []contender, prepare func(contender) (round func() ([]sample, error), err error)) error {
	var entrants []entrant
	for _, c := range contenders {
		round, err := prepare(c)
		if err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		entrants = append(entrants, entrant{c.name, round, c.goal})
	}
	return r.compare(entrants...)
}

// warmed opens a contender with room for all its rows, and reads them. Some keep a local copy only on a second pass.
func (r *rig) warmed(c contender, rows, size, passes int) (*instance, *origin, error) {
	o := r.origin(rows, sized(size))
	in, err := c.open(r, setup{origin: o, localBytes: max(64<<20, 2*int64(rows*size))})
	for pass := 0; pass < passes && err == nil; pass++ {
		err = in.warm(o, rows, 8)
	}
	return in, o, err
}

func localHits(r *rig, size, rows int) error {
	const sequence, batch = 1 << 16, 64
	return r.enter([]contender{
		nearcache(tiered.AdmitAll),
		{"otter", openOtter, atLeast(1.5)},
		{"ristretto", openRistretto, atLeast(1.5)},
		{"sturdyc", openSturdyc, atLeast(2.5)},
		{"go-redis/cache", openGoRedisCache, atLeast(15)},
		{"rueidisaside", openRueidisAside, atLeast(40)},
		{"go-redis client-side cache", openClientSideCache, nil},
	}, func(c contender) (func() ([]sample, error), error) {
		in, o, err := r.warmed(c, rows, size, 2)
		crew := workers(runtime.GOMAXPROCS(0), func(i int) worker {
			return reader(in, o, zipf(rows, r.scaled(min(sequence, rows*batch)), uint64(i)), batch)
		})
		return func() ([]sample, error) {
			before := in.fetches()
			done, err := flatOut(r.round, crew[:runtime.GOMAXPROCS(0)])
			hits := done.ops - float64(in.fetches()-before)
			return []sample{readRate.of(done.rate()), {localShare, percent(hits, done.ops), nearlyAll}}, err
		}, err
	})
}

// redisHits gives each goroutine keys of its own, so that no two reads can share a reply.
func redisHits(r *rig, size, goroutines int, contenders []contender) error {
	rows := r.scaled(hitKeys / 5)
	return r.enter(contenders, func(c contender) (func() ([]sample, error), error) {
		in, o, err := r.warmed(c, rows, size, 1)
		crew := workers(goroutines, func(i int) worker { return reader(in, o, share(rows, i, goroutines), 1) })
		return func() ([]sample, error) {
			before, loads := r.usage(), o.loads.Load()
			done, err := flatOut(r.round, crew)
			used := r.usage().since(before)
			// Redis's own count of keys found shows that no read was answered short of it.
			hits := min(done.ops-float64(o.loads.Load()-loads), used.keysFound)
			return []sample{readRate.of(done.rate()), {redisShare, percent(hits, done.ops), nearlyAll}, redisCPUPerRead.of(used.cpuMicros / done.ops)}, err
		}, err
	})
}
