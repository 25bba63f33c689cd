package tiered

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/mono"
	"github.com/nearcache/nearcache/internal/tasks"
	"github.com/nearcache/nearcache/remote"
)

const (
	auditEvery = 100 * time.Millisecond
	maxAudits  = 64 // under way, mostly waiting for their second look
	// maxReported bounds the stale values that are remembered, so that each is counted once.
	maxReported = 1024
)

// auditor looks for cached values that the origin no longer has, and that nobody has invalidated.
type auditor[K comparable, V any] struct {
	cache *Cache[K, V]
	next  atomic.Int64 // when another audit may start

	mu       sync.Mutex // guards what follows
	running  map[string]bool
	reported map[string]string // Redis key to the fill
}

func newAuditor[K comparable, V any](c *Cache[K, V]) *auditor[K, V] {
	return &auditor[K, V]{cache: c, running: map[string]bool{}, reported: map[string]string{}}
}

// sample is called on each hit.
func (a *auditor[K, V]) sample(q request[K, V], key K) {
	if rand.Float64() >= a.cache.opts.AuditRate || !a.cache.canLoad(&q) {
		return
	}
	if next, now := a.next.Load(), mono.Now().Raw(); int64(now) >= next && a.next.CompareAndSwap(next, int64(now+auditEvery)) {
		a.start(q, key)
	}
}

func (a *auditor[K, V]) start(q request[K, V], key K) {
	c := a.cache
	r := new(read[K, V])
	err := c.begin(&q, r, key)
	a.mu.Lock()
	defer a.mu.Unlock()
	if err != nil || a.running[r.Key] || len(a.running) >= maxAudits {
		return
	}
	a.running[r.Key] = true
	c.client.tasks.Go(func(closing context.Context) {
		var cancel context.CancelFunc
		q.ctx, cancel = detach(q.ctx, closing)
		defer cancel()
		a.finish(r, a.audit(&q, r))
	})
}

// audit reports whether one fill differed from the origin twice, MaxStaleness apart, and then was still there. A
// correct writer would have removed it: any write does.
func (a *auditor[K, V]) audit(q *request[K, V], r *read[K, V]) bool {
	c := a.cache
	if !a.peek(q.ctx, r) {
		return false
	}
	fill := r.Slot
	c.counts.audits.Add(1)
	return a.differs(q, r, &fill) &&
		tasks.Sleep(q.ctx, max(c.client.service.opts.MaxStaleness, c.opts.ReplicaLag)) &&
		a.peek(q.ctx, r) && r.Slot.ID == fill.ID &&
		a.differs(q, r, &fill) &&
		a.peek(q.ctx, r) && r.Slot.ID == fill.ID
}

// peek reports whether Redis has a fresh value that this instance would serve.
func (a *auditor[K, V]) peek(ctx context.Context, r *read[K, V]) bool {
	s := a.cache.client.service
	r.Tokens = s.store.Place(r.Key, r.namespaces)
	s.store.Read(ctx, s.opts.RedisTimeout, []*remote.Query{&r.Query})
	_, deferred := s.writes.Covers(&r.Ref, r.namespaces)
	now := mono.Now().Raw()
	return r.Err == nil && !deferred && r.valid(now) && now < r.Slot.Expires
}

// differs takes only a slot that is free, so an audit never queues before a read.
func (a *auditor[K, V]) differs(q *request[K, V], r *read[K, V], fill *remote.Slot) bool {
	c := a.cache
	if !c.slots.tryAcquire() {
		return false
	}
	ctx, cancel := context.WithTimeout(q.ctx, c.opts.LoadTimeout)
	defer cancel()
	results, err := c.callOrigin(ctx, q, []*read[K, V]{r}, true, c.slots.release)
	if err != nil || results[0].err != nil {
		return false
	}
	switch origin := results[0]; {
	case origin.NotFound || fill.NotFound:
		return origin.NotFound != fill.NotFound
	case origin.version != fill.Version:
		return origin.version > fill.Version // otherwise it is a replica that lags
	default:
		cached, err := c.decode(fill.Bytes)
		return err == nil && !c.same(origin.value, cached)
	}
}

func (a *auditor[K, V]) finish(r *read[K, V], mismatch bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.running, r.Key)
	if !mismatch || a.reported[r.Key] == r.Slot.ID {
		return
	}
	if len(a.reported) >= maxReported {
		clear(a.reported)
	}
	a.reported[r.Key] = strings.Clone(r.Slot.ID) // or it would keep the whole record alive
	c := a.cache
	c.client.log.Always(slog.LevelError,
		"a cached value differs from the origin, and nobody has invalidated it",
		c.keys.Subject(), slog.String("key", r.Key), slog.Int64("version", r.Slot.Version))
	c.counts.auditMismatches.Add(1)
}
