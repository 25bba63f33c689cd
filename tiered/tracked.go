package tiered

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nearcache/nearcache/internal/reads"
	"github.com/nearcache/nearcache/internal/reads/deps"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

// A read is tracked if a loader makes it. It goes past the local tier, key copies and replicas, to get the value together with
// the state of its record and tokens, and tells the loader's Tracker of both.

// ours reports whether the call is made by a loader of this client.
func (p *parts[K, V]) ours(q *request[K, V]) bool {
	return q.tracker != nil && q.tracker.Checker == &p.checker
}

// pins reports whether the call's reads are to get those states.
func (p *parts[K, V]) pins(q *request[K, V]) bool { return p.ours(q) && !q.quiet }

// followed reports whether the call's keys are dependencies, or may be named as such once the loader has returned.
func (q *request[K, V]) followed() bool { return q.tracker != nil && (!q.quiet || q.tracker.Names) }

// skipsCopies reports whether the call must ask Redis. The loader of a value that cannot reach Redis anyway may take local
// copies, which shield the origin in an outage.
func (p *parts[K, V]) skipsCopies(q *request[K, V]) bool {
	return p.mustBeExact(q) || q.followed() && q.tracker.Checker != nil && !p.ours(q)
}

// mustBeExact reports whether a loader's read may miss no write that has returned. That is so if its value goes to Redis, where
// the writer's instance reads it too; if its caller was promised as much; or if this cache allows more staleness than its own.
func (p *parts[K, V]) mustBeExact(q *request[K, V]) bool {
	return q.followed() && (q.tracker.Online || q.tracker.Exact || p.opts.MaxStaleness > q.tracker.Bound)
}

// readersTenant is the tenant of a read. A global loader that does without one has made what no tenant should be given.
func (p *parts[K, V]) readersTenant(ctx context.Context) (string, error) {
	tenant, err := p.keys.tenant(ctx)
	if err != nil {
		if t, _ := deps.TrackerOf(ctx); t != nil {
			t.Note(func(got *deps.Reads) { got.Private = true })
		}
	}
	return tenant, err
}

// pin follows a Fetch. It notes the states that each read sees first: a later write then voids what is built, whichever
// value the read ends with.
func (rs *records[K, V]) pin(ctx context.Context, patience time.Duration, q *request[K, V], batch []*read[K, V]) {
	var first []*read[K, V]
	var queries []*remote.Query
	for _, r := range batch {
		if r.state.Step == reads.Fetch && r.pinned == nil && r.answer.kind == reads.Answered && r.query.Err == nil {
			first, queries = append(first, r), append(queries, &r.query)
		}
	}
	if len(first) == 0 {
		return
	}
	rs.service.store.Pin(ctx, patience, q.tracker.Life, queries)
	for _, r := range first {
		if r.query.Err == nil {
			r.pinned = statesOf(r.query.Key, r.query.Generation(), r.query.Tokens, r.query.States)
		}
		r.query.States = nil // a load gets a copy of the query
	}
	// It must join no load that began before then, which may have missed a write that the states have seen.
	q.Began = mono.Now()
}

// statesOf takes nil states for ones that are not known.
func statesOf(record string, generation uint64, tokens []string, states []uint64) []deps.Dep {
	all := append(make([]deps.Dep, 0, 1+len(tokens)), deps.Dep{Key: record, State: generation})
	for i, token := range tokens {
		if all = append(all, deps.Dep{Key: token, Token: true}); states != nil {
			all[1+i].State = states[i]
		}
	}
	return all
}

// track tells the call's Tracker of reads that have ended.
func (p *parts[K, V]) track(q *request[K, V], ended []*read[K, V]) {
	p.noteReads(q, func(got *deps.Reads) (tenant string) {
		for _, r := range ended {
			tenant = cmp.Or(tenant, p.trackRead(q, r, got))
		}
		return tenant
	})
}

// trackCopy is track for a local hit.
func (p *parts[K, V]) trackCopy(q *request[K, V], hit *localCopy[K, V]) {
	p.noteReads(q, func(got *deps.Reads) string {
		if q.followed() {
			got.AddCopy(p.copies.held.Grounds(hit))
		}
		return ""
	})
}

// noteReads takes add, which returns the tenant that a global value among the reads was for, if there is one.
func (p *parts[K, V]) noteReads(q *request[K, V], add func(*deps.Reads) (tenant string)) {
	tenant := q.tenant
	q.tracker.Note(func(got *deps.Reads) {
		tenant = cmp.Or(add(got), tenant)
		got.Loose = got.Loose || !q.quiet && (!p.opts.Strict || !p.ours(q))
	})
	if tenant != "" && q.tracker.Inherited(q.ctx, p.service.opts.Tenant) {
		q.tracker.Note(func(got *deps.Reads) {
			got.Bind(tenant)
			got.Private = got.Private || !p.ours(q) // the load's own client may know other tenants, or none
		})
	}
}

func (p *parts[K, V]) trackRead(q *request[K, V], r *read[K, V], got *deps.Reads) (tenant string) {
	aside := p.asideOf(r)
	if aside.Set != nil {
		tenant = aside.Set.Tenant
	}
	_, paused := askedPause(r.err)
	got.Paused = got.Paused || paused
	got.Private = got.Private || r.result != nil && (r.result.private || q.InTx) // it may show rows that are never committed
	switch {
	case p.pins(q):
		if r.pinned == nil {
			r.pinned = statesOf(r.query.Key, 0, p.service.store.Place(r.query.Key, r.namespaces), nil)
		}
		for _, d := range r.pinned {
			got.Add(d)
		}
		got.AddAside(aside)
	case !q.quiet: // another client's
		got.AddAside(deps.Aside{Ends: aside.Ends, Doubtful: true})
	case q.followed() && p.ours(q):
		got.SetAside(r.query.Key, aside)
	}
	return tenant
}

func (p *parts[K, V]) asideOf(r *read[K, V]) (a deps.Aside) {
	answered := r.err == nil || r.err == ErrMiss || errors.Is(r.err, ErrNotFound) //nolint:errorlint // a loader's wrapped ErrMiss is a failure
	a.Doubtful = !answered || r.entry.Behind || r.entry.Expired || r.entry.Offline
	switch s := &r.state; {
	case s.Step == reads.ServeFresh, s.Step == reads.ServeExpired:
		a.Set = r.set
		if s.Value.Short {
			a.Ends = s.Value.Expires
		}
	case s.Step == reads.Absent:
		// The filter has heard of each write from over MaxStaleness ago, and the generation shows that none has come since.
		// After a bump, its scan may have read a lagging replica.
		bound, born, now := p.service.opts.MaxStaleness, s.Seen.GenerationBorn(), mono.Now()
		a.Doubtful = born == 0 || born.Within(bound+bound/10, now) || s.Seen.BumpedAt.Within(p.lag().Window(), now)
	case r.result != nil:
		a.Ends = r.result.shortUntil
		if proof := r.result.proof; proof != nil {
			a.Set, a.Overtaken = &proof.Set, proof.Verdict == deps.Overtaken
		}
	}
	return a
}
