package tiered

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/reads"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/local"
	"github.com/nearcache/nearcache/remote"
)

// records asks Redis about one cache's keys.
type records[K comparable, V any] struct{ *parts[K, V] }

// answer is how a read's last question to Redis went.
type answer struct {
	kind  reads.Kind
	floor remote.Floor // of the deferred write that covers the key
	heard bool         // Redis is asked, and has not failed
}

func (a answer) describe(query *remote.Query, e *reads.Event) {
	if e.Kind, e.Floor, e.Heard = a.kind, a.floor, a.heard; a.heard {
		e.Record = query.View
	}
}

func (a *answer) fail() {
	if a.heard = false; a.kind == reads.Answered {
		a.kind = reads.Unanswered
	}
}

// fenced reports whether what a record tells of writes can hold back a call's loads. A read then wants it even where
// a deferred write rules out the record's value, since later writes may have landed.
func (rs *records[K, V]) fenced(q *request[K, V]) bool {
	return q.CanLoad && (q.Versioned || rs.opts.ReplicaLag >= 0)
}

// redisPatience leaves the loader at least half of the caller's time, after a fetch and a lease together. The
// link ends the wait sooner if Redis is silent.
func (rs *records[K, V]) redisPatience(q *request[K, V]) time.Duration {
	if q.Deadline == 0 {
		return max(rs.opts.LoadTimeout, rs.service.opts.RedisTimeout)
	}
	return (mono.Until(q.Deadline) - q.spent) / 2
}

// ask gives each read that is at step a ticket, and then its answer. It returns when that was.
func (rs *records[K, V]) ask(q *request[K, V], batch []*read[K, V], step reads.Step) (ended mono.Time) {
	s, began := rs.service, q.now()
	ticket := rs.tier.Ticket(began)
	bypass, patience := q.silent || rs.mode.current() == ModeBypass, rs.redisPatience(q)
	if s.link.Sharded() && !bypass {
		s.link.AwaitRouting(q.ctx, link.Read, patience)
		if waited := mono.Since(began); waited > time.Millisecond {
			began, patience = began.Add(waited), patience-waited
			q.spent += waited
		}
	}
	queries := make([]*remote.Query, 0, 1)
	for _, r := range batch {
		if r.state.Step != step {
			continue
		}
		query, state := &r.query, &r.state
		if query.Tokens == nil {
			query.Tokens = s.store.Place(query.Key, r.namespaces)
		}
		online := !bypass && state.Trust == reads.Online
		if q.tx != nil && q.tx.covers(query.Key, r.namespaces) {
			r.answer = answer{kind: reads.Held}
		} else if floor, covered := s.writes.Covers(&query.Ref, r.namespaces); covered {
			r.answer = answer{reads.Covered, floor, online && step == reads.Fetch && rs.fenced(q)}
		} else if online {
			query.Rejected, query.Discard, query.HeedsBackoff = state.Rejected, state.Discard, state.DefersToBackoff(&q.Call, began)
			query.TakesUp = state.TakesUp
			if r.pinned == nil && step == reads.Fetch && rs.pins(q) {
				query.States = make([]uint64, len(query.Tokens))
			}
			r.answer = answer{kind: reads.Answered, heard: true}
		} else {
			r.answer = answer{kind: reads.Unanswered}
		}
		if r.answer.heard {
			r.ticket, queries = ticket, append(queries, query)
		} else if r.ticket == (local.Ticket{}) { // a newer one would survive a write whose floor the read has not seen
			r.ticket = ticket
		}
	}
	if len(queries) == 0 {
		return mono.Now()
	}
	if err := rs.send(q, batch, began, patience, queries, step); err != nil {
		q.silent = !s.link.Sharded() && errors.Is(err, link.ErrTimeout)
		for _, r := range batch {
			if r.answer.heard && r.query.Err != nil {
				r.answer.fail()
				r.query.States = nil
			}
		}
	}
	ended = mono.Now()
	q.spent += ended.Sub(began)
	return ended
}

// send returns the first of the queries' errors.
func (rs *records[K, V]) send(q *request[K, V], batch []*read[K, V], began mono.Time, patience time.Duration, queries []*remote.Query, step reads.Step) (failure error) {
	s, caller := rs.service, q.ctx
	ctx, end := s.hooks.start(caller, Operation{OperationRead, rs.keys.Name, len(queries)})
	movable := rs.unbumped(q, batch)
	if step == reads.Lease {
		s.store.Lease(ctx, patience, rs.opts.LoadTimeout, queries)
	} else if first := (replicaFirst[K, V]{rs.parts}); rs.replicas != nil && first.suits(q) {
		first.read(ctx, patience, q, batch)
	} else {
		s.store.ReadSince(ctx, began, patience, queries)
	}
	rs.findMoved(ctx, began, patience, movable)
	if step == reads.Fetch && rs.pins(q) {
		rs.pin(ctx, patience-mono.Since(began), q, batch)
	}
	rs.verifyRecords(ctx, began, patience, q, batch, step)
	for _, query := range queries {
		failure = cmp.Or(failure, query.Err)
	}
	end(failure)
	if failure != nil && caller.Err() == nil {
		rs.redisFailed(failure)
	}
	return failure
}

// peek reads a record apart from any call's steps, and says whether a deferred write covers it.
func (rs *records[K, V]) peek(ctx context.Context, redisKey string, namespaces []string) (view remote.View, deferred bool) {
	s := rs.service
	query := remote.Query{Ref: remote.Ref{Key: redisKey, Tokens: s.store.Place(redisKey, namespaces)}}
	rs.schema.want(&query.Ref)
	_, before := s.writes.Covers(&query.Ref, namespaces)
	s.store.Read(ctx, s.opts.RedisTimeout, []*remote.Query{&query})
	_, after := s.writes.Covers(&query.Ref, namespaces)
	return query.View, before || after
}
