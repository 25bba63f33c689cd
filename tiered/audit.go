package tiered

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/reads"
	"github.com/nearcache/nearcache/internal/reads/deps"
	"github.com/nearcache/nearcache/internal/reads/loads"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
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
	*parts[K, V]
	rules   *reads.Rules
	records *records[K, V]
	limiter *loads.Limiter
	next    atomic.Int64 // when another audit may start

	mu       sync.Mutex // guards what follows
	running  map[string]bool
	reported map[string]string // Redis key to the fill
}

func newAuditor[K comparable, V any](rd *reader[K, V]) *auditor[K, V] {
	return &auditor[K, V]{
		parts: rd.parts, rules: &rd.rules, records: rd.records, limiter: rd.origin.limiter,
		running: map[string]bool{}, reported: map[string]string{},
	}
}

// sample is called on each hit.
func (a *auditor[K, V]) sample(q *request[K, V], key K) {
	// A closure cannot run in the background, and the cache's own loader may not load what it does.
	if rand.Float64() >= a.opts.AuditRate || q.load != nil || !a.hasLoader() || q.tx != nil {
		return
	}
	if next, now := a.next.Load(), mono.Now(); int64(now) >= next && a.next.CompareAndSwap(next, int64(now.Add(auditEvery))) {
		a.start(q, key)
	}
}

func (a *auditor[K, V]) start(caller *request[K, V], key K) {
	var t target[K]
	q := a.detach(caller)
	if q == nil || a.aim(&t, q.tenant, key) != nil {
		return
	}
	q.Call = reads.Call{Rules: a.rules, CanLoad: true} // it looks at whatever is cached, not only at what its caller would take
	t = a.ownTarget(q, &t)
	if a.claim(t.query.Key) {
		var wrong *remote.Value
		a.inBackground(q, "an audit", func() { wrong = a.audit(q, &t) }, func() { a.finish(t.query.Key, wrong) })
	}
}

func (a *auditor[K, V]) claim(redisKey string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.running[redisKey] || len(a.running) >= maxAudits {
		return false
	}
	a.running[redisKey] = true
	return true
}

// audit returns a fill that differed from the origin twice, MaxStaleness apart, and then was still there; or nil. A
// correct writer would have removed it: any write does.
func (a *auditor[K, V]) audit(q *request[K, V], t *target[K]) *remote.Value {
	fill := a.peek(q, t)
	if fill.ID == "" {
		return nil
	}
	a.counts.audits.Add(1)
	stillThere := func() bool { return a.peek(q, t).ID == fill.ID }
	if a.differs(q, t, &fill) && tasks.Sleep(q.ctx, max(a.service.opts.MaxStaleness, a.opts.ReplicaLag)) && stillThere() &&
		a.differs(q, t, &fill) && stillThere() {
		return &fill
	}
	return nil
}

// peek returns the fresh value in Redis that this instance would serve, or a zero one.
func (a *auditor[K, V]) peek(q *request[K, V], t *target[K]) remote.Value {
	view, deferred := a.records.peek(q.ctx, t.query.Key, t.namespaces)
	if view.Value.Dependencies != "" {
		stored := deps.Stored{Text: view.Value.Dependencies}
		a.checker.Check(q.ctx, a.service.opts.RedisTimeout, []*deps.Stored{&stored})
		view.Void = stored.Void || stored.Err != nil || !a.mayGet(q, stored.Set)
	}
	if !deferred && q.Hit(&view, mono.Now()) {
		return view.Value
	}
	return remote.Value{}
}

// differs takes only a permit that is free, so an audit never queues before a read.
func (a *auditor[K, V]) differs(q *request[K, V], t *target[K], fill *remote.Value) bool {
	permit := a.limiter.TryAcquire()
	if permit == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(q.ctx, a.opts.LoadTimeout)
	defer cancel()
	results, err := a.loader.run(ctx, permit, q, []*target[K]{t}, true, nil)
	if err != nil || results[0].err != nil || results[0].private {
		return false
	}
	switch origin := results[0]; {
	case origin.NotFound || fill.NotFound:
		return origin.NotFound != fill.NotFound
	case origin.version != fill.Version:
		return origin.version > fill.Version // otherwise it is a replica that lags
	default:
		cached, err := a.values.decode(fill.Bytes)
		return err == nil && !a.values.same(origin.Value, cached)
	}
}

func (a *auditor[K, V]) finish(redisKey string, wrong *remote.Value) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.running, redisKey)
	if wrong == nil || a.reported[redisKey] == wrong.ID {
		return
	}
	if len(a.reported) >= maxReported {
		clear(a.reported)
	}
	a.reported[redisKey] = strings.Clone(wrong.ID) // or it would keep the whole record alive
	a.log.Always(slog.LevelError, "a cached value differs from the origin, and nobody has invalidated it",
		a.keys.Subject(), slog.String("key", redisKey), slog.Int64("version", wrong.Version))
	a.counts.auditMismatches.Add(1)
}
