package remote

import (
	"context"
	"errors"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// Payload is something to store.
type Payload struct {
	Bytes    string
	NotFound bool
	Life     time.Duration // below a millisecond, nothing is stored
	Grace    time.Duration // the stale window
	Limit    mono.Time     // if not zero, a hard end, which the stale window does not pass either
	Details  Details
}

// Shorten makes p short-lived, unless until is zero.
func (p *Payload) Shorten(until mono.Time) {
	if until != 0 {
		p.EndBy(until)
		p.Details.Short = true
	}
}

// EndBy moves the hard end up to limit, unless that is zero.
func (p *Payload) EndBy(limit mono.Time) { p.Limit = mono.Earlier(p.Limit, limit) }

// value is p as a record would hold it from now on. It is of no use if it has expired by then.
func (p *Payload) value(q *Query, rank Floor, now mono.Time) (_ Value, useful bool) {
	v := Value{Schema: q.Schema, NotFound: p.NotFound, Expires: now.Add(p.Life), Ends: now.Add(p.Life + p.Grace), Stamp: q.Stamp, Bytes: p.Bytes, rank: rank}
	v.Details = p.Details
	if p.Limit != 0 {
		v.Expires, v.Ends = min(v.Expires, p.Limit), min(v.Ends, p.Limit)
	}
	return v, v.Expires.Sub(now) >= time.Millisecond
}

// Verdict is what became of a Fill.
type Verdict int

const (
	_       Verdict = iota // the lease held and is free now, but nothing was to be stored, or there was no room
	Stored                 // the value is in Redis until Expires
	Refused                // a write or another fill came first
	Behind                 // the version is below the floor, or below the stored one
)

// Fill ends a load that ran under Query's nonce and tokens.
type Fill struct {
	Query *Query
	Payload
	Versioned bool
	Version   int64

	Failed  bool
	Backoff time.Duration // after a failure, how long readers that can do without a load start none

	Verdict Verdict
	Expires mono.Time
	Err     error
}

// filling is a Fill under way.
type filling struct {
	*Fill
	seen   Query // the record as it is now, as far as is known; Fill.Query has it as the load began
	noRoom bool
}

// Fill stores what was loaded and frees the other leases. That takes one round trip to each shard, and another where
// a record has changed while its nonce stood.
func (s *Store) Fill(fills []*Fill) {
	open, bytes := make([]filling, len(fills)), 0
	for i, f := range fills {
		open[i] = filling{Fill: f, seen: *f.Query}
		bytes += len(f.Bytes)
	}
	for try := 0; len(open) > 0 && try < maxSwaps; try++ {
		open = s.tryFills(s.link.Patience(link.Fill, bytes), open)
	}
	for _, f := range open {
		f.Verdict = Refused
	}
}

// tryFills is one round trip. It returns the fills that need another.
func (s *Store) tryFills(patience time.Duration, fills []filling) (again []filling) {
	now := mono.Now()
	ops := make([]link.Op, len(fills))
	var tokens tokenOps
	for i := range fills {
		f := &fills[i]
		next := f.next(now)
		ops[i] = next.op(fillScript, f.seen.Key, &f.seen.View, now)
		if f.Verdict != Stored {
			continue
		}
		stamp, known := s.lives.lasting(f.Query.Tokens, next.Value.Ends)
		if !known || stamp != f.Query.Stamp {
			tokens.want(f.Query.Tokens, extend, f.Life+f.Grace)
		}
	}
	ops = tokens.appendTo(ops)
	replies := make([]link.Reply, len(ops))
	s.link.Do(context.Background(), link.Fill, patience, ops, replies)
	s.lives.learn(&tokens, replies)
	for i := range fills {
		if !fills[i].ends(&replies[i]) {
			again = append(again, fills[i])
		}
	}
	return again
}

// judge says why the record refuses the value, if it does.
func (f *filling) judge(now mono.Time) Verdict {
	var floor Floor
	if f.Versioned {
		floor = f.seen.FloorAt(now)
	}
	old := f.seen.Value
	if old.Stamp != f.Query.Stamp || now >= old.Ends {
		old = Value{}
	}
	switch {
	case f.Failed:
	case !f.NotFound && f.Versioned && floor.Max(old.rank).Excludes(f.Version):
		return Behind
	case f.NotFound && (floor.Set && !floor.Deleted || !old.NotFound && now < old.Expires):
		return Refused // the row may just have been made
	}
	return 0
}

// next returns the record that follows, and sets the verdict that will hold if Redis stores that.
func (f *filling) next(now mono.Time) swap {
	seen := &f.seen
	next := swap{Record: seen.current(now)}
	next.LeaseUntil, next.RetryAt = 0, 0
	rank := Floor{Set: f.Versioned, Version: f.Version}
	if f.NotFound && f.Versioned {
		rank = next.Floor
	}
	value, useful := f.value(f.Query, rank, now)
	f.Verdict = f.judge(now)
	if f.Verdict == 0 && useful && !f.Failed && !f.noRoom {
		f.Verdict, f.Expires = Stored, seen.clock.Local(1000*seen.clock.Millis(value.Expires))
		next.Nonce, next.Value = "", value
		next.kept = seen.keep(now, 1, func(v *Value) bool { return v.Schema != seen.Schema })
		return next
	}

	// Nothing is stored, so the lease is freed. The origin's answer ends an expired value, but its failure does not.
	next.frees, next.outlives = true, seen.LeaseUntil // other loads may run under its nonce
	next.kept = seen.keep(now, 2, func(v *Value) bool {
		return v.Schema != seen.Schema || f.Failed || v.Stamp == f.Query.Stamp && (f.Verdict == Behind || now < v.Expires)
	})
	if f.Failed && f.Backoff > 0 {
		next.RetryAt = now.Add(f.Backoff)
	} else if !f.Failed && now < seen.Value.Expires && seen.Value.Stamp == f.Query.Stamp {
		next.RetryAt = seen.Value.Expires // or each read until then would reload it early, and store nothing
	}
	return next
}

// ends takes the reply to a swap, and reports whether the fill is over.
func (f *filling) ends(reply *link.Reply) bool {
	switch {
	case swapped(reply):
		return true
	case errors.Is(reply.Err, errNoRoom):
		f.noRoom = true
		return false
	case reply.Err != nil:
		f.Verdict, f.Err = 0, reply.Err
		return true
	}
	f.seen.setRecord(reply)
	if f.seen.Nonce == f.Query.Nonce && f.Query.Nonce != "" {
		return false
	}
	f.Verdict = f.judge(mono.Now())
	if f.Verdict != Behind && !f.Failed {
		f.Verdict = Refused
	}
	return true
}
