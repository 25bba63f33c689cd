package tiered

import (
	"context"
	"sync"

	"github.com/nearcache/nearcache/internal/loads"
	"github.com/nearcache/nearcache/internal/mono"
	"github.com/nearcache/nearcache/internal/reads"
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
func (f *refresher[K, V]) start(q request[K, V], expired []*read[K, V]) {
	batch, rd := f.claim(expired), f.reader
	if len(batch) == 0 {
		return
	}
	rd.tasks.Go(func(closing context.Context) {
		defer f.unclaim(batch)
		var cancel context.CancelFunc
		q.ctx, cancel = detach(q.ctx, closing)
		defer cancel()
		rd.begin(&q, mono.Now())
		q.Refresh, q.HasAtLeast, q.WaitUntil = true, false, 0
		for _, r := range batch {
			rd.note(&q, r, reads.Revalidate)
		}
		rd.run(&q, batch)
	})
}

// claim returns copies of the reads whose keys nobody here is refreshing yet.
func (f *refresher[K, V]) claim(expired []*read[K, V]) (batch []*read[K, V]) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, r := range expired {
		if f.running < f.reader.opts.MaxLoads && !f.keys[r.query.Key] {
			f.keys[r.query.Key] = true
			batch = append(batch, &read[K, V]{target: r.target, admitted: r.admitted, state: r.state})
		}
	}
	if len(batch) > 0 {
		f.running++
	}
	return batch
}

func (f *refresher[K, V]) unclaim(batch []*read[K, V]) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.running--
	for _, r := range batch {
		delete(f.keys, r.query.Key)
	}
}

// detach keeps a caller's values for work in the background, which ends with the client and is part of no load.
func detach(caller, closing context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(loads.Outside(context.WithoutCancel(caller)))
	stop := context.AfterFunc(closing, cancel)
	return ctx, func() { stop(); cancel() }
}
