package tiered

import (
	"sync"

	"github.com/nearcache/nearcache/internal/reads"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// refresher replaces expired values in the background.
type refresher[K comparable, V any] struct {
	reader *reader[K, V]

	mu      sync.Mutex // guards what follows
	keys    map[string]bool
	running int
}

// start refreshes the keys of reads that were served an expired value. If MaxLoads refreshes run already, it leaves
// them to a later read.
func (f *refresher[K, V]) start(caller *request[K, V], expired []*read[K, V]) {
	if expired = f.claim(expired); len(expired) == 0 {
		return
	}
	keys := make([]string, len(expired))
	for i, r := range expired {
		keys[i] = r.query.Key
	}
	unclaim, started := func() { f.unclaim(keys) }, false
	defer func() {
		if !started {
			unclaim()
		}
	}()
	rd := f.reader
	q := rd.detach(caller)
	if q == nil {
		return
	}
	batch := make([]*read[K, V], len(expired))
	for i, r := range expired {
		batch[i] = &read[K, V]{target: rd.ownTarget(q, &r.target), admitted: r.admitted, state: r.state}
	}
	started = true
	rd.inBackground(q, "a refresh", func() {
		rd.begin(q, mono.Now())
		q.Refresh, q.HasAtLeast = true, false
		for _, r := range batch {
			rd.note(q, r, reads.Revalidate)
		}
		rd.run(q, batch)
	}, unclaim)
}

// claim returns the reads whose keys nobody here is refreshing yet.
func (f *refresher[K, V]) claim(expired []*read[K, V]) (claimed []*read[K, V]) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, r := range expired {
		if f.running < f.reader.opts.MaxLoads && !f.keys[r.query.Key] {
			f.keys[r.query.Key] = true
			claimed = append(claimed, r)
		}
	}
	if len(claimed) > 0 {
		f.running++
	}
	return claimed
}

func (f *refresher[K, V]) unclaim(keys []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.running--
	for _, key := range keys {
		delete(f.keys, key)
	}
}
