package tiered

import (
	"context"
	"errors"
	"time"

	"github.com/nearcache/nearcache/internal/reads/loads"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// RetryAfter is for a loader to return, as when its origin says "too many requests". This instance then does not load the key
// again for d, unless it is written. Reads meanwhile get err, or an expired value under StaleIfError. It is nil if err is.
func RetryAfter(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return &retryAfter{err, min(max(d, 0), longest)}
}

type retryAfter struct {
	error
	pause time.Duration
}

func (e *retryAfter) Unwrap() error { return e.error }

// askedPause is the one that a loader's error asks for.
func askedPause(err error) (pause time.Duration, asked bool) {
	if e, ok := errors.AsType[*retryAfter](err); ok {
		return e.pause, true
	}
	return 0, false
}

// askedPause leaves a dependency's pause to that key, since only a write to that would end it.
func (l *loaded[V]) askedPause() (pause time.Duration, asked bool) {
	if l.inherited {
		return 0, false
	}
	return askedPause(l.err)
}

// noteOutcome counts a load for or against its key. A closure's failure may be its own call's, so only RetryAfter counts there.
func (w *loadWork[K, V]) noteOutcome(load *loads.Load[loading[K, V]]) {
	l := &load.Data
	if l.err == nil {
		w.backoffs.Forget(load.Key)
		return
	}
	pause, asked := l.askedPause()
	ours := l.private || l.voided || errors.Is(l.err, ErrOverloaded) || errors.Is(l.err, context.Canceled)
	if !ours && (asked || !w.q.Closure) {
		if asked { // such a pause can outlast Redis's record of the write that is to end it
			w.recent.Watch(load.Marks...)
		}
		w.backoffs.Failed(load.Key, loads.Failure{Err: l.err, Ticket: load.Ticket, Asked: asked}, pause, mono.Now())
	}
}

// pausedBy returns the error that a read's key is backing off from, or nil.
func (p *parts[K, V]) pausedBy(q *request[K, V], r *read[K, V]) error {
	last, paused := p.backoffs.Paused(r.query.Key, mono.Now())
	if !paused || q.InTx || q.Closure && !last.Asked {
		return nil
	}
	// The ticket alone would take a write to another key for one to this.
	marks, since := append(p.keys.GroupMarks(r.namespaces), p.keys.RecordMark(r.query.Key)), last.Ticket.At
	heard := !p.tier.Valid(last.Ticket, marks...) && p.recent.Last(marks...) >= since
	if heard || max(r.state.Seen.WroteAt, r.state.Seen.BumpedAt) > since {
		p.backoffs.Forget(r.query.Key)
		return nil
	}
	return last.Err
}
