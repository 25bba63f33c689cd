package tiered

import (
	"context"
	"errors"
	"slices"

	"github.com/nearcache/nearcache/internal/reads/dbtx"
	"github.com/nearcache/nearcache/internal/reads/deps"
	"github.com/nearcache/nearcache/internal/reads/loads"
	"github.com/nearcache/nearcache/internal/run/guard"
	"github.com/nearcache/nearcache/internal/run/logs"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

// loaded is what the origin said of one key.
type loaded[V any] struct {
	remote.Payload
	decoded[V] // as decoded from Bytes, or as it was loaded if that differs
	version    int64
	err        error
	voided     bool // the error is that it may be another key's or tenant's
	inherited  bool // the error may be that of a dependency which is backing off
	private    bool // it is for the call that started the load, and for no other call or tier

	refs       []Ref       // from DependsOn, until they are proved
	proof      *deps.Proof // nil if it has no dependencies
	shortUntil mono.Time   // if not zero, it may have missed a commit, and what is built from it must expire by then
}

func (l *loaded[V]) shorten(until mono.Time) {
	l.Shorten(until)
	l.shortUntil = mono.Earlier(l.shortUntil, until)
}

// unchecked reports whether Redis could not tell if its dependencies stand.
func (l *loaded[V]) unchecked() bool { return l.proof != nil && l.proof.Verdict == deps.Unchecked }

// loader calls a cache's Load and LoadMany.
type loader[K comparable, V any] struct {
	opts   *CacheOptions[K, V]
	keys   *keyspace[K]
	values *values[K, V]
	counts *counts
	hooks  *observers
	log    *logs.Logger

	notFound *notFoundError
	strays   strayTxs
}

func (ld *loader[K, V]) entry(l *loaded[V], behind bool) (Entry[V], error) {
	if l.NotFound {
		return Entry[V]{Source: SourceOrigin}, ld.notFound
	}
	return Entry[V]{Version: l.version, Source: SourceOrigin, Behind: behind}, nil
}

// counted makes a loader call known to the hooks and the counts. It returns a result for each key.
func (ld *loader[K, V]) counted(ctx context.Context, keys int, call func(context.Context) ([]loaded[V], error)) []loaded[V] {
	ld.counts.loads.Add(1)
	ctx, end := ld.hooks.start(ctx, Operation{OperationLoad, ld.keys.Name, keys})
	results, err := call(ctx)
	if err != nil {
		results = slices.Repeat([]loaded[V]{{err: err}}, keys)
	}
	var outcome error
	for _, result := range results {
		if result.err != nil {
			outcome = result.err
		}
	}
	if outcome != nil {
		ld.counts.loadErrors.Add(1)
	} else if len(results) == 1 && results[0].NotFound {
		outcome = ErrNotFound
	}
	end(outcome)
	return results
}

// run is call under a permit. It stops waiting when ctx ends.
func (ld *loader[K, V]) run(ctx context.Context, permit *loads.Permit, q *request[K, V], targets []*target[K], primary bool, tracker *deps.Tracker) ([]loaded[V], error) {
	watch := &dbtx.Watch{Context: ctx}
	results, err := ld.runGuarded(watch, permit, q, targets, primary, tracker)
	if !ld.tookTx(q, watch) {
		return results, err
	}
	if err != nil { // it may be the transaction's alone
		results = slices.Repeat([]loaded[V]{{err: err}}, len(targets))
	}
	for i := range results {
		results[i].private = true
	}
	return results, nil
}

func (ld *loader[K, V]) runGuarded(ctx context.Context, permit *loads.Permit, q *request[K, V], targets []*target[K], primary bool, tracker *deps.Tracker) ([]loaded[V], error) {
	var results []loaded[V]
	timedOut, err := permit.Run(ctx, namesOf(targets), primary, func(ctx context.Context) (err error) {
		if err := q.tie.Err(); err != nil {
			return err // what the closure has captured may be another request's by now
		}
		defer func() { results, err = ld.voidIfReused(q, targets, results, err) }()
		defer guard.Recover("loader", &err)
		results, err = ld.call(tracker.Context(ctx), q, targets)
		return err
	})
	switch {
	case !timedOut:
		return results, err
	case q.tie.Err() != nil:
		return nil, err
	}
	return nil, ld.timedOut(err)
}

func (ld *loader[K, V]) timedOut(err error) error {
	return ld.keys.Errorf("load abandoned after LoadTimeout (%v): %w", ld.opts.LoadTimeout, err)
}

func namesOf[K comparable](targets []*target[K]) []string {
	names := make([]string, len(targets))
	for i, t := range targets {
		names[i] = t.query.Key
	}
	return names
}

// voidIfReused checks, after a load, what could not be copied for it. The load's error is voided too: it may be
// another tenant's, or have come of a context that was cleared.
func (ld *loader[K, V]) voidIfReused(q *request[K, V], targets []*target[K], results []loaded[V], err error) ([]loaded[V], error) {
	if q.tie.Err() != nil {
		return results, err // nobody gets them anyway
	}
	cause := q.lent.Check()
	for _, t := range targets {
		if t.custody == keyShared && !ld.keys.names(t.tenant, t.key, t.query.Key) {
			cause = errors.New("its key was changed while it ran")
		}
	}
	if cause == nil {
		return results, err
	}
	ld.log.Warn("a load was thrown away", ld.keys.Subject(), cause)
	return slices.Repeat([]loaded[V]{{err: ld.keys.Errorf("a load was thrown away: %w", cause), voided: true}}, len(targets)), nil
}

func (ld *loader[K, V]) call(ctx context.Context, q *request[K, V], targets []*target[K]) ([]loaded[V], error) {
	load := q.load
	if load == nil && (ld.opts.LoadMany == nil || len(targets) == 1 && !q.many) {
		load = ld.opts.Load
	}
	if load == nil {
		return ld.callMany(ctx, q.tenant, targets)
	}
	key := targets[0].key
	value, err := load(ctx, key)
	if err != nil && !ld.notFound.means(err) {
		return nil, err
	}
	return []loaded[V]{ld.digest(ctx, key, value, err == nil)}, nil
}

// digest takes a loaded value through the codec and back, so that a miss and a hit give the same.
func (ld *loader[K, V]) digest(ctx context.Context, key K, value V, found bool) (l loaded[V]) {
	if !found {
		l.Payload = ld.values.notFound()
		ld.chooseLife(ctx, &l.Payload)
		return l
	}
	if ld.opts.DependsOn != nil {
		l.refs = ld.opts.DependsOn(key, value)
	}
	if ld.opts.Version != nil {
		if l.version = ld.opts.Version(value); l.version < 0 {
			return loaded[V]{err: ld.keys.Errorf("Version returned %d, which is negative", l.version)}
		}
	}
	var err error
	if l.Payload, l.decoded, err = ld.values.digest(key, value); err != nil {
		ld.counts.encodeErrors.Add(1)
	}
	ld.chooseLife(ctx, &l.Payload)
	return l
}
