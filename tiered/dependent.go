package tiered

import (
	"cmp"
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/reads"
	"github.com/nearcache/nearcache/internal/reads/deps"
	"github.com/nearcache/nearcache/internal/reads/loads"
	"github.com/nearcache/nearcache/internal/run/guard"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

// A dependent value was built from others. It is checked when it has been loaded, when a read joins that load, and at each
// Redis hit.

// tenantIn is the tenant of a call to a global cache. It is empty if Tenant panics, as one may that expects a request.
func (in *instance) tenantIn(ctx context.Context) string {
	defer guard.Ignore()
	if in.service.opts.Tenant == nil {
		return ""
	}
	return in.service.opts.Tenant(ctx)
}

// mayGet reports whether a call may have a value that has these dependencies.
func (p *parts[K, V]) mayGet(q *request[K, V], set *deps.Set) bool {
	return set.Tenant == "" || set.Tenant == p.tenantIn(q.ctx)
}

// coversAny reports whether t holds a write to any of a value's dependencies. t may be nil.
func (t *Tx) coversAny(set *deps.Set) bool {
	if t == nil {
		return false
	}
	for d := range set.All() {
		if t.covers(keys.Untagged(d.Key), nil) {
			return true
		}
	}
	return false
}

// verify follows a reply of Redis. It voids each value whose dependencies do not all stand, and fails each query for which
// that cannot be told. queries go with batch.
func (rs *records[K, V]) verify(ctx context.Context, patience time.Duration, q *request[K, V], batch []*read[K, V], queries []*remote.Query) {
	stored := make([]*deps.Stored, len(queries))
	for i, query := range queries {
		stored[i] = &deps.Stored{Text: query.Value.Dependencies}
	}
	rs.checker.Check(ctx, patience, stored)
	for i, v := range stored {
		if v.Void {
			rs.counts.dependencyDrops.Add(1)
		}
		// An instance whose cache is not strict may have stored what this one must not keep.
		queries[i].Void = v.Void || !rs.mayGet(q, v.Set) || rs.opts.Strict && !v.Set.Strict || q.tx.coversAny(v.Set)
		queries[i].Err = v.Err
		if v.Err == nil {
			batch[i].set = v.Set
		}
	}
}

// verifyRecords is verify for the reads that have just asked for their records.
func (rs *records[K, V]) verifyRecords(ctx context.Context, began mono.Time, patience time.Duration, q *request[K, V], batch []*read[K, V], step reads.Step) {
	var dependent []*read[K, V]
	var queries []*remote.Query
	for _, r := range batch {
		query := &r.query
		switch {
		case r.state.Step != step || r.answer.kind != reads.Answered || query.Err != nil:
		case query.Value.Dependencies == "":
			r.set = nil
		case r.state.Discard && query.Value.ID == r.state.Rejected:
			query.Void = true
		case query.Valid(began):
			dependent, queries = append(dependent, r), append(queries, query)
		}
	}
	if len(queries) > 0 {
		rs.verify(ctx, patience-mono.Since(began), q, dependent, queries)
	}
}

func (w *loadWork[K, V]) newTracker(b *loads.Batch[loading[K, V]]) *deps.Tracker {
	o := w.opts
	life := o.LoadTimeout + o.TTL + time.Duration(o.Jitter*float64(o.TTL)) + max(o.StaleWhileRevalidate, o.StaleIfError)
	return deps.NewTracker(deps.Terms{
		Checker: &w.checker, Life: life, Online: b.Online, Exact: w.q.Exact, Bound: o.MaxStaleness,
		Global: w.keys.tenantOf == nil, Names: o.DependsOn != nil,
	})
}

// prove gives each result that has dependencies its proof, and what follows from that.
func (w *loadWork[K, V]) prove(b *loads.Batch[loading[K, V]], got *deps.Reads, results []loaded[V]) {
	if got.None() && w.opts.DependsOn == nil {
		return
	}
	var proving []*loaded[V]
	var named []deps.Named
	var life time.Duration
	for i := range results {
		l := &results[i]
		if l.err != nil {
			l.inherited = got.Paused
			l.private = l.private || got.Private || got.Tenant != "" // the error too may be one tenant's
		} else if !l.private {
			proving, named = append(proving, l), append(named, w.name(&b.Loads[i].Data.target, l))
			life = max(life, l.Life+l.Grace)
		}
	}
	if len(proving) == 0 {
		return
	}
	patience := w.opts.LoadTimeout // the link ends the wait sooner if Redis is silent
	if left := w.q.halfOfDeadline(patience); left > 0 {
		patience = left // its caller must not fail for Redis's sake
	}
	proofs := w.checker.Prove(context.Background(), &deps.Load{
		Reads: *got, Began: b.Began(), Online: b.Online, Patience: patience, Until: mono.Now().Add(life + time.Second),
		Short: w.q.Allowance(w.lag()), AfterWrite: w.afterWrite(b),
	}, named)
	var failure error
	for i, proof := range proofs {
		if proof != nil {
			w.apply(proof, proving[i], b.Began())
			failure = cmp.Or(failure, proof.Err)
		}
	}
	if failure != nil && !w.mode.closed.Load() {
		w.redisFailed(failure)
	}
}

// afterWrite holds a value to the rule of a write with no version, since a dependency's floor does not fence it.
func (w *loadWork[K, V]) afterWrite(b *loads.Batch[loading[K, V]]) func(deps.Dep, mono.Time) mono.Time {
	lag, jitter := w.lag(), w.fenceJitter()
	return func(d deps.Dep, wroteAt mono.Time) mono.Time {
		if wroteAt == 0 {
			wroteAt = w.recent.Last(w.service.keys.MarkOf(d.Key, d.Token))
		}
		return lag.After(wroteAt, b.Began(), jitter).Ends(b.Heeded())
	}
}

func (w *loadWork[K, V]) name(t *target[K], l *loaded[V]) deps.Named {
	n := naming{instance: w.instance, record: t.query.Key, tenant: t.tenant, callerTenant: func() string { return w.callerTenant }}
	for i := range l.refs {
		if err := n.add(&l.refs[i]); err != nil {
			n.Doubtful = true
			w.log.Warn("DependsOn names a key that cannot be followed, so the value is short-lived", w.keys.Subject(), err)
		}
	}
	l.refs = nil
	return n.Named
}

func (w *loadWork[K, V]) apply(proof *deps.Proof, l *loaded[V], began mono.Time) {
	l.proof, l.private = proof, proof.Private
	proof.Tenant = strings.Clone(proof.Tenant)
	if proof.Tenant != "" {
		w.log.Log(slog.LevelWarn, "the loader of a global cache read a tenant's cache as its caller's tenant, so the value is "+
			"a miss for other tenants and has no local copy; give the cache ScopeTenant", w.keys.Subject())
	}
	if w.opts.Strict && !proof.Strict {
		w.log.Log(slog.LevelWarn, "a strict cache's value depends on a cache that is not strict, so it is not cached; "+
			"make that cache Strict too, or read it under Untracked", w.keys.Subject())
		proof.Ends = began
	}
	const narrow = "; read them under Untracked and name only its own in DependsOn, or a NamespaceRef that their writers Bump"
	if proof.Many && !proof.TooMany {
		w.log.Log(slog.LevelWarn, "a value has so many dependencies that it is short-lived"+narrow, w.keys.Subject(), slog.Int("limit", deps.ManyKeys))
	}
	switch {
	case proof.TooMany:
		w.log.Log(slog.LevelWarn, "a value has too many dependencies to follow, so it is not cached"+narrow, w.keys.Subject(), slog.Int("limit", deps.MaxKeys))
		w.counts.shortDependents.Add(1)
		l.Life = 0
	case proof.Verdict == deps.Overtaken:
		w.counts.dependencyDrops.Add(1)
		l.Life = 0
	case proof.Ends != 0:
		w.counts.shortDependents.Add(1)
	}
	l.shorten(proof.Ends)
	if proof.Verdict == deps.Stands {
		l.Details.Dependencies = proof.String()
	}
}

// refusal says why a read must not have the result of a load that it has joined, or is zero. The key's own lease does not show a
// write to a dependency.
func (o *origin[K, V]) refusal(q *request[K, V], r *read[K, V]) reads.Kind {
	proof, ticket := r.load.Data.proof, r.load.Ticket
	switch {
	case proof == nil || r.started || r.load.Data.private:
		return 0
	case !o.mayGet(q, &proof.Set):
		return reads.Orphaned
	case q.Exact && !r.load.Data.exact: // however late it began, its loader may have taken local copies
		return reads.Orphaned
	case r.load.Batch.Began() > q.Began:
		return 0
	case proof.Ends != 0 && q.Began >= proof.Ends, proof.Verdict == deps.Overtaken:
		return reads.Outrun
	case proof.Verdict == deps.Stands && proof.CheckedAt > q.Began:
		return 0
	case proof.Verdict == deps.Stands, q.Exact:
		return reads.Outrun
	}
	// Without Redis the load is as good as its local copy would be.
	for _, basis := range proof.Bases(o.service.keys) {
		if !o.tier.Valid(ticket, basis.Marks...) {
			return reads.Outrun
		}
	}
	return 0
}
