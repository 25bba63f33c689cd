package remote

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// ErrConflict says that a record was no longer the one that had been read, so that nothing was stored.
var ErrConflict = errors.New("another write to the key came between")

var (
	touchScript = link.Script("touch", swapLua)
	wholeRange  = []string{"0", "-1"}
)

// A Modify's nonce begins with modifyMark. Its time is that of the write which the value descends from, since a Modify
// does not do as much as a Delete that it has not seen:
//
//  1. A logs a session out. Its Delete is deferred, or a failover loses it.
//  2. B modifies the session.
//  3. A's Delete is sent again. If it yielded to B's later write, the session would live on.
//
// The Modify's own time follows, after modifiedMark, unless it found no value and so descends from nothing.
const modifyMark, modifiedMark = "M", "U"

// longAgo is the earliest time that tombstone.lua takes for one.
const longAgo = 1000

// Change is the value that a Modify has made of what it saw.
type Change struct {
	Payload
	Schema string
	Seen   *Query // from Examine
	Found  bool   // it was made from Seen's value
}

// Examine reads a record that has no other copy from its primary, for a Modify or a Touch. Its tokens will last for life.
// If hold is not zero, a record or token that is missing is made, the record for so long.
func (s *Store) Examine(ctx context.Context, patience, life, hold time.Duration, q *Query) {
	until, mode := mono.Now().Add(patience), extend
	var ops []link.Op
	if hold != 0 {
		mode, ops = ensure, append(ops, placeholder(q.Key, hold))
	}
	ops = append(ops, link.Op{Verb: readToSwap, Key: q.Key, Args: wholeRange})
	record := len(ops) - 1
	var tokens tokenOps
	tokens.want(q.Tokens, mode, life)
	ops = tokens.appendTo(ops)
	replies := make([]link.Reply, len(ops))
	s.link.Do(ctx, link.Write, patience, ops, replies)
	s.lives.learn(&tokens, replies)
	q.setRecord(&replies[record])
	q.Err = cmp.Or(replies[0].Err, q.Err)
	tokens.stamp(q, replies)
	if s.MayHaveMoved(q, mono.Now()) {
		// The value then keeps the stamp of that copy. A bump under way may have passed the record's own copy already.
		s.FindMoved(ctx, mono.Until(until), []*Query{q})
	}
	switch {
	case q.Err != nil || hold == 0:
	case !q.Stamped:
		q.Err = errNoToken
	case q.Absent:
		q.Err = ErrConflict // the placeholder is gone already
	}
}

// Outlast sees that the tokens which q saw last as long as a value that is about to be stored under them.
func (s *Store) Outlast(ctx context.Context, patience time.Duration, q *Query, p *Payload) error {
	life := p.Life + p.Grace
	if stamp, known := s.lives.lasting(q.Tokens, mono.Now().Add(life)); known && stamp == q.Stamp {
		return nil
	}
	var tokens tokenOps
	tokens.want(q.Tokens, extend, life)
	ops := tokens.appendTo(nil)
	replies := make([]link.Reply, len(ops))
	s.link.Do(ctx, link.Write, patience, ops, replies)
	s.lives.learn(&tokens, replies)
	for _, reply := range replies {
		if reply.Err != nil {
			return reply.Err
		}
	}
	return nil
}

// Admits reports whether a value of this version may replace what q saw.
func (q *Query) Admits(version int64, now mono.Time) bool { return !q.highest(now).Excludes(version) }

// descent is the time by which tombstone.lua orders a late write against the record.
func (v *View) descent() int64 {
	if _, times, dated := strings.Cut(v.Nonce, timeMark); dated {
		digits, _, _ := strings.Cut(times, modifiedMark)
		at, _ := strconv.ParseInt(digits, 10, 64)
		return max(at, longAgo)
	}
	if v.WroteAt == 0 {
		return longAgo
	}
	return max(v.clock.Micros(v.WroteAt), longAgo)
}

// modify returns the swap that stores w's Change.
func (w *Write) modify(now mono.Time) link.Op {
	change, seen := w.Change, w.Change.Seen
	next := swap{Record: seen.current(now), mints: true}
	next.generation = note{} // rule: modify-erases-generation
	if value, useful := change.value(seen, w.Floor, now); useful {
		next.Value, next.Value.Schema = value, change.Schema
	}
	next.Nonce, next.LeaseUntil, next.RetryAt = modifyMark+random()+timeMark, 0, 0
	if change.Found {
		next.Nonce += strconv.FormatInt(seen.descent(), 10) + modifiedMark
		next.UnversionedAt = seen.UnversionedAt // by which the first release orders a Delete that it repeats
	} else {
		next.sentAt, next.UnversionedAt = now, now
	}
	next.WroteAt, next.HoldUntil = now, max(next.HoldUntil, now.Add(w.Hold))
	if w.Floor.Set {
		next.Floor, next.FloorUntil = w.Floor, max(next.FloorUntil, now.Add(w.Fence))
	}
	op := next.op(setScript, w.Key, &seen.View, now)
	op.Once = true // a second run would take the first one's record for a conflict, and the change would be made twice
	return op
}

// confirmChange takes the reply to the swap that modify returned.
func (w *Write) confirmChange(reply *link.Reply) error {
	if !swapped(reply) {
		return cmp.Or(reply.Err, ErrConflict)
	}
	at, _ := strconv.ParseInt(reply.Text, 10, 64)
	if w.Change.Found {
		w.modifiedAt, at = at, w.Change.Seen.descent()
	}
	w.confirmed(at, true)
	return nil
}

// NotStored reports whether the error of a Change shows that it was not stored.
func NotStored(err error) bool { return errors.Is(err, ErrConflict) || errors.Is(err, errNoRoom) }

// spellModified tells tombstone.lua which Modify a repeat is to look for, and whether its loss has been proved.
func (w *Write) spellModified() string {
	switch {
	case w.modifiedAt == 0:
		return ""
	case w.Doubts > 0:
		return "m" + strconv.FormatInt(w.modifiedAt, 10)
	default:
		return "l" + strconv.FormatInt(w.modifiedAt, 10)
	}
}

// Touch gives the value that q saw the life of p from now on, unless the record has changed. It is no write: the nonce,
// the times of the last write and the generation all stay.
func (s *Store) Touch(ctx context.Context, patience time.Duration, q *Query, p *Payload) error {
	now := mono.Now()
	renewed, _ := p.value(q, Floor{}, now)
	// Touches that gain next to nothing would only keep a busy key's other writes from getting through.
	if renewed.Expires.Sub(q.Value.Expires) <= p.Life/1000 {
		return nil
	}
	if err := s.Outlast(ctx, patience, q, p); err != nil {
		return err
	}
	next := swap{Record: q.Record}
	next.intents, next.generation = q.intents.at(now), q.generation.at(now)
	next.Value.Expires, next.Value.Ends = renewed.Expires, renewed.Ends
	next.kept = q.keep(now, 1, func(v *Value) bool { return v.Schema != q.Value.Schema })
	var reply [1]link.Reply
	s.link.Do(ctx, link.Write, patience-mono.Since(now), []link.Op{next.op(touchScript, q.Key, &q.View, now)}, reply[:])
	if !swapped(&reply[0]) {
		return cmp.Or(reply[0].Err, ErrConflict)
	}
	return nil
}
