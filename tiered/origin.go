package tiered

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/reads"
	"github.com/nearcache/nearcache/internal/reads/deps"
	"github.com/nearcache/nearcache/internal/reads/lent"
	"github.com/nearcache/nearcache/internal/reads/loads"
	"github.com/nearcache/nearcache/internal/run/guard"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// origin gives reads their loads, shared and capped.
type origin[K comparable, V any] struct {
	*parts[K, V]
	limiter    *loads.Limiter
	pacer      *loads.Pacer
	shortfalls *loads.Shortfalls[loaded[V]]
	group      *loads.Group[loading[K, V]]
}

func newOrigin[K comparable, V any](p *parts[K, V]) *origin[K, V] {
	limiter := loads.NewLimiter(p.opts.MaxLoads, p.tasks)
	shortfalls := loads.NewShortfalls[loaded[V]](min(p.opts.MaxWait, p.service.opts.MaxStaleness), p.opts.FenceTTL)
	return &origin[K, V]{p, limiter, loads.NewPacer(p.opts.MaxWait), shortfalls, loads.NewGroup[loading[K, V]](loads.Options{
		Limiter: limiter, Timeout: p.opts.LoadTimeout,
		MaxStaleness: p.service.opts.MaxStaleness, Tier: p.tier,
	})}
}

// NeedsPrimary tells a loader that a replica may be too old for this load: one of its keys was invalidated
// within FenceTTL, by any kind of write; a write to one is announced; a dependency has voided its value; or a read has met a
// version that is too old for it.
//
// A loader that asks, and is told yes, must read the primary. Its value is taken to be current: it gets its whole TTL,
// and no read waits for a newer one.
func NeedsPrimary(ctx context.Context) bool {
	needs := loads.NeedsPrimary(ctx)
	if needs {
		loads.Heed(ctx)
	}
	return needs
}

func (p *parts[K, V]) lag() reads.Lag {
	return reads.Lag{Stated: p.opts.ReplicaLag, MaxStaleness: p.service.opts.MaxStaleness, Fence: p.opts.FenceTTL}
}

func (p *parts[K, V]) fenceJitter() time.Duration {
	return time.Duration(rand.Float64() * p.opts.Jitter * float64(p.opts.FenceTTL))
}

func (o *origin[K, V]) batchSize(q *request[K, V]) int {
	if q.load == nil && o.opts.LoadMany != nil {
		return o.opts.MaxBatch
	}
	return 1
}

// leasesAtOnce is how many of a call's misses are leased together: few enough that their wait for a permit is short.
func (o *origin[K, V]) leasesAtOnce(q *request[K, V]) int {
	const most = 1 << 14 // of either factor, so that the product fits any int
	return 4 * min(o.opts.MaxLoads, most) * min(o.batchSize(q), most)
}

// enter gives a load to each read that can join one, or may start one.
func (o *origin[K, V]) enter(q *request[K, V], due []*read[K, V]) {
	if q.ctx.Err() != nil {
		// A lease that was granted must be used, or other instances would wait for nothing.
		due = slices.DeleteFunc(slices.Clone(due), func(r *read[K, V]) bool { return r.state.Trust != reads.Online || !r.state.Seen.Granted })
	}
	wants := make([]loads.Want, len(due))
	work := &loadWork[K, V]{parts: o.parts, due: due, owned: make([]target[K], len(due))}
	for i, r := range due {
		if r.state.Start != reads.StartNever { // users' code runs here, and not under the group's lock
			if work.ctx == nil {
				o.borrow(q)
				work.ctx = q.loadContext()
				work.q = *q
				if o.opts.DependsOn != nil && o.keys.tenantOf == nil {
					work.callerTenant = strings.Clone(o.tenantIn(q.ctx))
				}
			}
			work.owned[i] = o.ownTarget(q, &r.target)
		}
		wants[i] = loads.Want{Key: r.query.Key, Began: q.Began, State: &r.state, Terms: o.terms(q, r), Keep: r.admitted, Exact: q.Exact}
	}
	for i, l := range o.group.Enter(wants, o.batchSize(q), work) {
		due[i].load, due[i].started = l, wants[i].Started
	}
}

func (o *origin[K, V]) terms(q *request[K, V], r *read[K, V]) loads.Terms {
	groups, record := o.keys.GroupMarks(r.namespaces), o.keys.RecordMark(r.query.Key)
	heard := reads.Heard{Write: o.recent.Last(record), Bump: o.recent.Last(groups...)}
	marks := append(groups, record) //nolint:gocritic // groups is not used again
	heard.NoLaterThan = o.tier.LastDrop(marks...)
	lag, now := o.lag(), mono.Now()
	return loads.Terms{
		Lease: loads.LeaseOf(&r.state), LeaseUntil: r.state.Seen.LeaseUntil, Ticket: r.ticket, Marks: marks,
		Primary: r.state.NeedsPrimary(lag, heard, now),
		Doubt:   r.state.Doubt(&q.Call, lag, heard, now, o.fenceJitter()),
	}
}

// pace screens a read for a version that the origin may never have.
func (o *origin[K, V]) pace(q *request[K, V], r *read[K, V]) reads.Kind {
	if !r.state.Unproven(&q.Call) {
		return o.recall(q, r)
	}
	switch paced, allowed := o.pacer.Ask(r.query.Key, q.AtLeast, max(r.state.Seen.WroteAt, r.state.Seen.BumpedAt), mono.Now()); {
	case !allowed:
		return reads.Refused
	case paced:
		return reads.Paced
	}
	return reads.Passed
}

// recall spares the origin a load of a key whose floor it has just failed to reach.
func (o *origin[K, V]) recall(q *request[K, V], r *read[K, V]) reads.Kind {
	floor := r.state.Owed
	if !floor.Set || q.InTx {
		return reads.Passed
	}
	switch last := o.shortfalls.Recall(r.query.Key, floor, loads.LeaseOf(&r.state), mono.Now()); {
	case last == nil:
	case q.Accepts(last.version, false):
		r.result = last
		return reads.Recalled
	case q.AtLeast == floor.Version:
		return reads.Refused
	}
	return reads.Passed
}

// noteShortfall follows a read whose load has stayed below the floor.
func (o *origin[K, V]) noteShortfall(r *read[K, V]) {
	b := r.load.Batch
	// A caller in a hurry may give up on a replica that is only a little behind.
	tooSoon := !b.Heeded() && r.state.Seen.WroteAt.Within(o.opts.MaxWait/2, mono.Now())
	if tooSoon || r.result.private || r.result.proof != nil { // the key's lease would not show a write to a dependency
		return
	}
	floor, result := r.state.Owed, *r.result // a copy, which does not keep the whole batch alive
	o.shortfalls.Note(r.query.Key, loads.Shortfall[loaded[V]]{Floor: floor, Lease: r.load.Lease, LoadedAt: b.LoadedAt, Result: &result})
	o.log.Log(slog.LevelWarn, "the origin stays below the version that a write gave, so the key is not cached; "+
		"that version is too high, as in another unit than Version's, or a replica is far behind", o.keys.Subject(),
		slog.String("key", r.query.Key), slog.Int64("written", floor.Version), slog.Int64("loaded", result.version))
}

func (o *origin[K, V]) leave(due []*read[K, V]) {
	for _, r := range due {
		o.group.Leave(r.load)
		r.load = nil
	}
}

// loadedBy waits for a read's load until a given time, and at most until MaxWait after the load was asked for.
func (o *origin[K, V]) loadedBy(q *request[K, V], r *read[K, V], until mono.Time) bool {
	b := r.load.Batch
	ctx, cancel := context.WithTimeout(q.ctx, mono.Until(min(until, b.Created.Add(o.opts.MaxWait))))
	defer cancel()
	return r.load.Wait(ctx) == nil
}

// wait says what came of a read's load. If that is an error, the read gets it.
func (o *origin[K, V]) wait(q *request[K, V], r *read[K, V]) reads.Event {
	b, l := r.load.Batch, &r.load.Data
	r.err = r.load.Wait(q.ctx)
	switch {
	case r.err != nil && q.Closure && r.started:
		return reads.Event{Kind: reads.LoadFailed, Now: mono.Now()} // it has put off falling back until now
	case r.err != nil:
		return reads.Event{Kind: reads.Failed}
	}
	// Redis gets its usual time to take or refuse the value, so that the next read finds it there.
	if r.state.Trust == reads.Online || !b.Online {
		b.WaitStored(q.ctx, q.halfOfDeadline(o.service.opts.RedisTimeout))
	}
	if refusal := o.refusal(q, r); refusal != 0 {
		return reads.Event{Kind: refusal}
	}
	r.result = &l.loaded
	e := r.outcome()
	e.Result.Primary, e.Result.Began, e.Result.Floor = b.Primary, b.Began(), l.floor
	e.Result.Heeded, e.Result.Short = b.Heeded(), r.state.Owed.Set && o.shortfalls.Has(r.query.Key, r.state.Owed, e.Now)
	return e
}

// loadAlone gives reads their results from one loader call in the caller's own context and goroutine. It takes no
// permit: a transaction holds a connection, for which the loads that hold the permits may be waiting.
func (o *origin[K, V]) loadAlone(q *request[K, V], batch []*read[K, V]) {
	targets := make([]*target[K], len(batch))
	for i, r := range batch {
		targets[i] = &r.target
	}
	results := o.loader.counted(q.ctx, len(batch), func(ctx context.Context) (_ []loaded[V], err error) {
		defer guard.Recover("loader", &err)
		ctx, cancel := context.WithTimeout(lent.WithTenant(ctx, q.tenant), o.opts.LoadTimeout)
		defer cancel()
		ctx, end := o.limiter.Uncapped(ctx, namesOf(targets), true)
		defer end()
		// Nothing is kept, but what the loader reads must still be as fresh as this call was promised.
		tracker := deps.NewTracker(deps.Terms{Exact: q.Exact, Bound: o.opts.MaxStaleness, Names: o.opts.DependsOn != nil})
		defer tracker.End()
		results, err := o.loader.call(tracker.Context(ctx), q, targets)
		if err != nil && ctx.Err() != nil && q.ctx.Err() == nil {
			err = o.loader.timedOut(err)
		}
		return results, err
	})
	for i, r := range batch {
		r.result = &results[i]
	}
}
