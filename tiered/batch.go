package tiered

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/nearcache/nearcache/internal/reads/deps"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/value"
)

// maxPausing bounds the reads that Warm puts off because other instances are loading their keys.
const maxPausing = 16 * minWindow

// GetMany leaves out keys that are not found. If a load fails, it returns what it has and the error.
// In a cache without a loader it leaves out keys that are not cached.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	tenant, err := c.parts.readersTenant(ctx)
	if err != nil {
		return nil, err
	}
	values := make(map[K]V, len(keys))
	return values, c.getMany(&request[K, V]{ctx: ctx, tenant: tenant, many: true}, keys, func(key K, entry Entry[V]) {
		if entry.Source != 0 {
			values[key] = entry.Value
		}
	})
}

// GetEntries is GetMany, and also says where each value came from. In a cache without a loader, a key for which Redis
// was not heard gets an entry with Offline set, no Source and no value.
func (c *Cache[K, V]) GetEntries(ctx context.Context, keys []K) (map[K]Entry[V], error) {
	tenant, err := c.parts.readersTenant(ctx)
	if err != nil {
		return nil, err
	}
	entries := make(map[K]Entry[V], len(keys))
	return entries, c.getMany(&request[K, V]{ctx: ctx, tenant: tenant, many: true}, keys, func(key K, entry Entry[V]) { entries[key] = entry })
}

// Warm reads keys in batches, under MaxLoads, and admits them locally whether hot or not. It stops after the first
// batch in which a load fails.
func (c *Cache[K, V]) Warm(ctx context.Context, keys iter.Seq[K]) error {
	tenant, err := c.keys.tenant(ctx)
	if err != nil {
		return err
	}
	if keys == nil {
		return c.keys.Errorf("Warm's keys are nil")
	}
	q := &request[K, V]{ctx: ctx, tenant: tenant, many: true, warm: true}
	c.reader.begin(q, mono.Now())
	// The first position that the bus sees drops every copy, so give a new client a moment to see it.
	if !c.client.tier.Vouched(mono.Now()) {
		connecting, cancel := context.WithTimeout(ctx, q.halfOfDeadline(c.client.service.opts.RedisTimeout))
		_ = c.client.WaitConnected(connecting) // warming goes ahead without Redis too
		cancel()
	}
	defer q.giveBack()
	var batch []K
	var pausing []*read[K, V]
	forget := func(K, Entry[V]) {}
	for key := range keys {
		if owned, _ := value.Detach(key); !c.copies.indirect || c.keys.alike(tenant, key, owned) {
			key = owned // the sequence may reuse it for the next
		}
		if batch = append(batch, key); len(batch) < c.reader.window() {
			continue
		}
		more, err := c.advanceMany(q, batch, forget)
		if pausing, batch = append(pausing, more...), batch[:0]; err == nil && len(pausing) >= maxPausing {
			pausing, err = nil, c.finishMany(q, pausing, forget)
		}
		if err != nil {
			return err
		}
	}
	more, err := c.advanceMany(q, batch, forget)
	return cmp.Or(err, c.finishMany(q, append(pausing, more...), forget))
}

func (c *Cache[K, V]) getMany(q *request[K, V], keys []K, found func(K, Entry[V])) error {
	defer q.giveBack()
	q.tracker, q.quiet = deps.TrackerOf(q.ctx)
	pausing, err := c.advanceMany(q, keys, found)
	return cmp.Or(err, c.finishMany(q, pausing, found))
}

// advanceMany reads keys, and returns the reads that have to wait for something.
func (c *Cache[K, V]) advanceMany(q *request[K, V], keys []K, found func(K, Entry[V])) (pausing []*read[K, V], first error) {
	q.tx = c.txs.in(q.ctx)
	c.reader.begin(q, mono.Now())
	var missing []K
	seen := make(map[K]struct{}, len(keys))
	for _, key := range keys {
		if _, repeated := seen[key]; repeated {
			continue
		}
		seen[key] = struct{}{}
		if hit := c.local(q, key); hit == nil {
			missing = append(missing, key)
		} else if !hit.NotFound() {
			found(key, Entry[V]{Value: c.parts.values.clone(&hit.Value), Version: hit.Version(), Source: SourceLocal})
		}
	}
	for window := range slices.Chunk(missing, c.reader.window()) {
		batch := make([]*read[K, V], 0, len(window))
		for _, key := range window {
			r := new(read[K, V])
			err := c.beginRead(q, r, key)
			if first = cmp.Or(first, err); err == nil {
				batch = append(batch, r)
			}
		}
		pausing = append(pausing, c.reader.advance(q, batch)...)
		ended := slices.DeleteFunc(batch, func(r *read[K, V]) bool { return !r.state.Step.Ended() })
		first = cmp.Or(first, c.deliver(q, ended, found))
	}
	return pausing, first
}

func (c *Cache[K, V]) finishMany(q *request[K, V], pausing []*read[K, V], found func(K, Entry[V])) error {
	c.reader.finish(q, pausing)
	return c.deliver(q, pausing, found)
}

func (c *Cache[K, V]) deliver(q *request[K, V], ended []*read[K, V], found func(K, Entry[V])) (first error) {
	c.followUp(q, ended)
	for _, r := range ended {
		if miss := r.err == ErrMiss; r.err == nil || miss && r.entry.Offline { //nolint:errorlint // a loader's wrapped ErrMiss is a failure
			found(r.key, r.entry)
		} else if !miss && !errors.Is(r.err, ErrNotFound) {
			first = cmp.Or(first, r.err)
		}
	}
	return first
}
