package tiered

import (
	"context"
	"slices"

	"github.com/nearcache/nearcache/internal/reads"
	"github.com/nearcache/nearcache/internal/reads/deps"
	"github.com/nearcache/nearcache/internal/reads/loads"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

// loading is what a cache keeps with one load.
type loading[K comparable, V any] struct {
	// These are of the read under whose terms it runs.
	target[K]
	floor       remote.Floor
	hasFallback bool

	// These are set before its batch's Wait returns.
	loaded[V]
	exact bool // what its loader read through caches missed no write that had returned
}

// loadWork runs the loads that one call starts, and stores what they give.
type loadWork[K comparable, V any] struct {
	*parts[K, V]
	q     request[K, V]
	ctx   context.Context
	due   []*read[K, V] // for Data only: they end with the call
	owned []target[K]   // of those that may start a load

	callerTenant string // for what DependsOn names in a global cache
}

func (w *loadWork[K, V]) Data(i int) loading[K, V] {
	state := &w.due[i].state
	if state.Trust == reads.Online && (state.TakesUp || !state.Seen.Granted) && state.Seen.Leased(mono.Now()) {
		w.counts.timedOutWaits.Add(1)
	}
	return loading[K, V]{target: w.owned[i], floor: state.Floor, hasFallback: state.Value.ID != ""}
}

func (w *loadWork[K, V]) Context() context.Context { return w.ctx }

func (w *loadWork[K, V]) Load(ctx context.Context, b *loads.Batch[loading[K, V]], permit *loads.Permit) {
	for i, result := range w.call(ctx, b, permit) {
		b.Loads[i].Data.loaded, b.Loads[i].Data.exact = result, w.q.Exact || b.Online
		w.noteOutcome(b.Loads[i])
		if result.err == nil && !result.private {
			w.judge(b.Loads[i])
		}
	}
}

// call gives a closure's result to nobody unless its caller is still there when that has been encoded.
func (w *loadWork[K, V]) call(ctx context.Context, b *loads.Batch[loading[K, V]], permit *loads.Permit) []loaded[V] {
	tracker := w.newTracker(b)
	results := w.callLoader(ctx, b, permit, tracker)
	got := tracker.End()
	if err := w.q.tie.Err(); err != nil {
		return slices.Repeat([]loaded[V]{{err: err, private: true}}, len(b.Loads))
	}
	w.prove(b, &got, results)
	return results
}

func (w *loadWork[K, V]) callLoader(ctx context.Context, b *loads.Batch[loading[K, V]], permit *loads.Permit, tracker *deps.Tracker) []loaded[V] {
	if permit == nil {
		w.counts.shed.Add(1)
		return slices.Repeat([]loaded[V]{{err: ErrOverloaded}}, len(b.Loads))
	}
	targets := make([]*target[K], len(b.Loads))
	for i, l := range b.Loads {
		targets[i] = &l.Data.target
	}
	return w.loader.counted(ctx, len(targets), func(ctx context.Context) ([]loaded[V], error) {
		return w.loader.run(ctx, permit, &w.q, targets, b.Primary, tracker)
	})
}

// judge decides how long a result may be cached. The floor that the load began under counts, since it may have ended
// before the fill reaches Redis.
func (w *loadWork[K, V]) judge(load *loads.Load[loading[K, V]]) {
	l := &load.Data
	l.shorten(load.Doubt.Ends(load.Batch.Heeded()))
	if !load.Online() { // only a value that is built from it is bound by this; keep has the rule for its own copy
		l.shortUntil = mono.Earlier(l.shortUntil, load.Ticket.At.Add(w.service.opts.MaxStaleness))
	}
	if w.opts.Version != nil {
		behind := !l.NotFound && l.floor.Excludes(l.version)
		if mayJustExist := l.NotFound && l.floor.Set && !l.floor.Deleted; mayJustExist || behind {
			l.Life = 0
			l.shorten(load.Batch.Began().Add(w.service.opts.MaxStaleness))
		}
	}
	if !l.NotFound { // now, since a read that joins later may want it kept
		l.decoded = w.values.share(l.decoded, l.Bytes, l.Life >= shortest && w.opts.Admit != AdmitNone)
	}
	if l.Life < shortest {
		l.Bytes = ""
	}
}

// Store ends a batch's leases, and keeps locally what may be kept.
func (w *loadWork[K, V]) Store(b *loads.Batch[loading[K, V]]) {
	fills := make([]remote.Fill, len(b.Loads))
	var online []*remote.Fill
	for i, load := range b.Loads {
		fills[i] = w.fillFor(&load.Data)
		if load.Online() {
			online = append(online, &fills[i])
		}
	}
	if len(online) > 0 {
		w.service.store.Fill(online)
	}
	var failure error
	for i, load := range b.Loads {
		fill := &fills[i]
		if fill.Err != nil {
			failure = fill.Err
		}
		if !fill.Failed {
			w.keep(load, fill)
		}
	}
	if failure != nil && !w.mode.closed.Load() {
		w.redisFailed(failure)
	}
}

// fillFor only frees the lease of a load that has nothing for others.
func (w *loadWork[K, V]) fillFor(l *loading[K, V]) remote.Fill {
	if l.err == nil && !l.private {
		fill := remote.Fill{Query: &l.query, Payload: l.Payload, Versioned: w.opts.Version != nil, Version: l.version}
		if l.asLoaded || l.unchecked() { // the verdict then says only whether its lease held
			fill.Payload = remote.Payload{}
		}
		return fill
	}
	fill := remote.Fill{Query: &l.query, Failed: true}
	if originFailed := !l.private && !l.voided; originFailed && l.hasFallback {
		pause, _ := l.askedPause()
		fill.Backoff = max(w.opts.MaxWait, pause)
	}
	return fill
}

func (w *loadWork[K, V]) keep(load *loads.Load[loading[K, V]], fill *remote.Fill) {
	l := &load.Data
	held := remote.Value{NotFound: l.NotFound, Version: l.version, Bytes: l.Bytes, Expires: fill.Expires, Schema: l.query.Schema, Details: l.Details}
	var set *deps.Set
	if l.proof != nil {
		set = &l.proof.Set
	}
	switch vouched := load.Online() && fill.Err == nil && !l.unchecked(); {
	case fill.Verdict == remote.Stored:
		if load.Keep() {
			held.Expires = w.q.ReloadAt(&held)
			w.copies.keep(&l.target, l.decoded, &held, set)
		}
	case fill.Verdict == remote.Behind, fill.Verdict == remote.Refused:
		w.counts.refusedFills.Add(1)
	case (!vouched && !w.opts.Strict || vouched && l.asLoaded) && l.Life >= shortest:
		// Redis does not have it, so it is kept whether hot or not, to shield the origin. Without a lease nobody can
		// vouch for it, so it lives MaxStaleness from its ticket.
		held.Expires = load.Batch.LoadedAt.Add(l.Life)
		if !vouched {
			held.Expires = min(held.Expires, l.ticket.At.Add(w.opts.MaxStaleness))
		}
		if l.Limit != 0 {
			held.Expires = min(held.Expires, l.Limit)
		}
		w.copies.keep(&l.target, l.decoded, &held, set)
	}
}
