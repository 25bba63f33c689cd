package main

import (
	"fmt"
	"runtime"
	"strconv"
	"strings"

	"github.com/maypok86/otter/v2"

	"github.com/nearcache/nearcache/hotkey"
	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/reads/admission"
	"github.com/nearcache/nearcache/internal/value"
	"github.com/nearcache/nearcache/local"
)

var (
	otterShare  = metric{"otter's", "%"}
	pointsAhead = metric{"ahead by", "points"}
	ourHeap     = metric{"heap", "MiB"}
	otterHeap   = metric{"otter's heap", "MiB"}
)

func hitRatioTrials() (trials []trial) {
	for _, c := range []struct{ valueBytes, mib int }{{2000, 8}, {150, 2}} {
		name := fmt.Sprintf("hitratio/%s/%dMiB", byteSize(c.valueBytes), c.mib)
		trials = append(trials, trial{"Hit ratio at equal heap", name, []int{1}, func(r *rig) error {
			return hitRatios(r, c.valueBytes, r.scaledBytes(int64(c.mib)<<20))
		}})
	}
	return trials
}

// hitRatios counts and does not time. Its rounds differ by the caches' random seeds.
func hitRatios(r *rig, valueBytes int, localBytes int64) error {
	compare := func(name string, keys []string) error {
		var measured row
		// Otter counts entries, so its size is scaled by the heap that the try before took. The first tries only find that.
		const sizingTries = 2
		entries := float64(localBytes) / float64(valueBytes+150)
		for round, tries := 0, 1+sizingTries; round < r.rounds; round, tries = round+1, 1 {
			ours, heap := replayOnTier(keys, valueBytes, localBytes)
			var theirs, theirHeap float64
			for range tries {
				theirs, theirHeap = replayOnOtter(keys, valueBytes, max(int(entries), 1))
				entries *= heap / max(theirHeap, 1)
			}
			measured.add(localShare.of(ours), otterShare.of(theirs), sample{pointsAhead, ours - theirs, atLeast(0)},
				ourHeap.of(heap/(1<<20)), otterHeap.of(theirHeap/(1<<20)))
		}
		return r.report(1, name, measured)
	}
	var drawn []string
	for _, id := range zipf(r.scaled(100_000), r.scaled(3_000_000), 1) {
		drawn = append(drawn, strconv.Itoa(id))
	}
	for _, path := range r.traces {
		keys, err := readTrace(path)
		if err == nil {
			err = compare(traceName(path), keys)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	if err := compare("Zipf", drawn[:r.scaled(300_000)]); err != nil {
		return err
	}
	return compare("Zipf, ten times as long", drawn)
}

// replayOnTier does to the local tier and the sketch what a cache does under AdmitAll, without the trips to Redis.
func replayOnTier(trace []string, valueBytes int, localBytes int64) (hitShare, heap float64) {
	before, hits := liveHeap(), 0
	sketches, tierBytes := admission.Split(localBytes)
	sketch, tier := sketches.Ranking, local.New(tierBytes, ttl)
	defer tier.Close()
	held, top, cache := local.NewCache[string, string](tier, local.Trust{}), hotkey.NewTop[string](sketches.Deciding), keys.CacheMark("trace")
	for _, key := range trace {
		hit, now := held.Get(key, "")
		if hit != nil {
			hits++
			continue
		}
		hash := held.Hash(key, "")
		top.Offer(hash, key, sketch.Add(hash, 1, now, ttl), now, ttl)
		runtime.Gosched() // as the trip would, which lets ristretto's goroutines run
		held.Put(&local.Item[string, string]{
			Key: key, Value: strings.Repeat("x", valueBytes), Bytes: value.Allocation(int64(valueBytes)),
			Ticket: tier.Ticket(now), Mark: keys.KeyMark(cache, key), Groups: []keys.Mark{cache}, Expires: now.Add(ttl),
		})
	}
	heap = liveHeap() - before
	runtime.KeepAlive([]any{trace, sketches, top})
	return percent(float64(hits), float64(len(trace))), heap
}

func replayOnOtter(keys []string, valueBytes, entries int) (hitShare, heap float64) {
	before, hits := liveHeap(), 0
	cache := otter.Must(&otter.Options[string, string]{
		MaximumSize: entries, ExpiryCalculator: otter.ExpiryWriting[string, string](ttl),
		Executor: func(work func()) { work() }, // so that its policy never lags
	})
	defer cache.StopAllGoroutines()
	for _, key := range keys {
		if _, hit := cache.GetIfPresent(key); hit {
			hits++
		} else {
			cache.Set(strings.Clone(key), strings.Repeat("x", valueBytes))
		}
	}
	cache.CleanUp()
	heap = liveHeap() - before
	runtime.KeepAlive(keys)
	return percent(float64(hits), float64(len(keys))), heap
}
