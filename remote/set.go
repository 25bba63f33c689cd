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

var (
	getRange  = link.Command("getrange")
	headRange = []string{"0", strconv.Itoa(headBytes - 1)}
)

// A swap's placeholder and record come before its tokens, which could otherwise join an earlier caller's call:
//
//  1. A reads a token.
//  2. Its namespace is bumped, and B stores a value under the new token.
//  3. A reads that record, and swaps it for a value under the old token. Both values are lost.
var (
	setCommand = link.Command("set").First()
	readToSwap = link.Command("getrange").First()
)

// Set is a value that a Write stores, if Redis knows of nothing newer. Otherwise the write only invalidates.
//
// It takes two round trips. Prepare reads the record's head and the tokens, and Write swaps that very record for one
// with the value. So a Set that reaches Redis late, after any other write to its key, does nothing.
type Set struct {
	Payload
	Schema     string
	Namespaces []string
	// Guarded says that the origin has the last word. Such a value is not worth a second try, and a recent write with no
	// version stops it, since that may stand for a later commit.
	Guarded bool
	// Versioned says that the cache's values have versions. If not, a floor says nothing of the value beside it, and the
	// write yields to none.
	Versioned bool
	// Allowance is how long a Guarded value may be served after a commit that another writer has announced.
	Allowance time.Duration
	// Err says why the value could not be stored, where that is not for a newer one's sake.
	Err error

	seen      *Query // nil if the write is only to invalidate
	conflicts int
}

// Prepare is the first round trip of the writes that have a Set. It must come before each Write of them.
func (s *Store) Prepare(ctx context.Context, patience time.Duration, writes []Write) {
	var sets []*Set
	var ops []link.Op
	var tokens tokenOps
	var life time.Duration
	lasting := map[int]uint64{} // the stamps of the sets whose tokens are known to last
	now := mono.Now()
	until := now.Add(2 * patience) // for both round trips
	for i := range writes {
		set, key := writes[i].Set, writes[i].Key
		if set == nil {
			continue
		}
		set.seen = &Query{Ref: Ref{Key: key, Schema: set.Schema, Tokens: s.Place(key, set.Namespaces)}}
		sets, life = append(sets, set), max(life, set.endsBy(until).Sub(now))
		ops = append(ops, placeholder(key, until.Sub(now)), link.Op{Verb: readToSwap, Key: key, Args: headRange})
		mode := ensure
		if stamp, known := s.lives.lasting(set.seen.Tokens, set.endsBy(until)); known {
			mode, lasting[len(sets)-1] = "", stamp
		}
		tokens.want(set.seen.Tokens, mode, set.endsBy(until).Sub(now))
	}
	if len(sets) == 0 {
		return
	}
	ops = tokens.appendTo(ops)
	replies := make([]link.Reply, len(ops))
	s.link.Do(ctx, link.Write, patience, ops, replies)
	s.lives.learn(&tokens, replies)

	queries := make([]*Query, len(sets))
	for i, set := range sets {
		q := set.seen
		q.setRecord(&replies[2*i+1])
		q.Err = cmp.Or(replies[2*i].Err, q.Err)
		tokens.stamp(q, replies)
		if stamp, known := lasting[i]; known && stamp != q.Stamp {
			q.Stamped = false // a token has been replaced, by one that may not last
		}
		queries[i] = q
	}
	s.ensureTokens(ctx, link.Write, now.Add(patience), life, queries)
	for _, set := range sets {
		set.Err = set.seen.Err
		if set.Err != nil {
			set.seen = nil
		}
	}
}

// endsBy is when the value ends at the latest, if it is stored by a given time.
func (set *Set) endsBy(stored mono.Time) mono.Time { return stored.Add(set.Life + set.Grace) }

// placeholder gives a key that has no record an empty one of its own. A swap with "no record" would not be safe:
//
//  1. A Set sees no record. Its swap is held up, and its caller gives up.
//  2. A Delete leaves a tombstone, and Redis evicts that.
//  3. The swap arrives, finds no record, and undoes the Delete.
func placeholder(key string, life time.Duration) link.Op {
	record := Record{Nonce: random()}
	text := record.appendFromNonce(record.appendToNonce(nil, 0), 0)
	return link.Op{Verb: setCommand, Key: key, Once: true, Args: []string{string(text), "nx", "px", millis(life + time.Second)}}
}

// store returns the swap that stores w's value, unless w is only to invalidate.
func (w *Write) store(now mono.Time) (_ link.Op, stores bool) {
	if w.Change != nil {
		return w.modify(now), true
	}
	set := w.Set
	if set == nil || set.seen == nil {
		return link.Op{}, false
	}
	seen := set.seen
	intents, announcedAt, announced := w.othersIntents(&seen.View, now)
	payload := set.Payload
	if announced && set.Guarded {
		// Unlike a load's, this value may be older than a commit that has landed already. So it counts from the announcement.
		payload.Shorten(cmp.Or(announcedAt.Add(set.Allowance), -1)) // rule: set-under-intent-is-short
	}
	value, useful := payload.value(seen, w.Floor, now)
	unordered := set.Guarded && (seen.BumpedAt.Within(w.Fence, now) || seen.UnversionedAt.Within(w.Fence, now))
	highest := seen.highest(now)
	outdated := w.Floor.Set && highest.Max(w.Floor) != w.Floor
	// A removal is the one thing that the origin may overrule: its row may have been made again, with a lower version.
	if outdated && set.Guarded {
		w.Yields = set.Versioned && !highest.Deleted
	}
	if !useful || unordered || outdated {
		set.seen = nil
		return link.Op{}, false
	}

	next := swap{Record: seen.current(now), mints: true, sentAt: now}
	next.generation = note{} // rule: set-erases-generation
	next.intents = intents
	next.Value, next.Nonce, next.LeaseUntil, next.RetryAt = value, setMark+random()+timeMark, 0, 0
	next.WroteAt, next.HoldUntil = now, max(next.HoldUntil, now.Add(w.Hold))
	if w.Floor.Set {
		next.Floor, next.FloorUntil = w.Floor, max(next.FloorUntil, now.Add(w.Fence))
	}
	// The only copy of a value owes nothing to an earlier Delete. Noting it as one tells a late Delete so.
	if w.Unversioned || !set.Guarded {
		next.UnversionedAt = now
	}
	op := next.op(setScript, w.Key, &seen.View, now)
	op.Once = true // a second run would find the first one's record, and take it for another write's
	return op, true
}

// A write leaves a nonce that ends in timeMark and a microsecond, by which tombstone.lua orders a late write: the record's
// other times are milliseconds, which may hold several. A Set's is when it was sent, since it may be late itself.
const setMark, tombstoneMark, timeMark = "S", "D", "T"

// setAt is the time in a Set's nonce, or zero.
func (r *Record) setAt() int64 {
	rest, isSet := strings.CutPrefix(r.Nonce, setMark)
	_, digits, _ := strings.Cut(rest, timeMark)
	at, err := strconv.ParseInt(digits, 10, 64)
	if !isSet || err != nil {
		return 0
	}
	return at
}

// highest is the record's floor, or the rank of its newest value if that is higher.
func (q *Query) highest(now mono.Time) Floor {
	s := scanner{text: q.text, clock: q.clock}
	s.begin(new(Record))
	var newest Value
	s.value(&newest) // the text may end before its bytes do
	if now >= newest.Ends || newest.Schema == q.Schema && newest.Stamp != q.Stamp {
		newest = Value{}
	}
	return q.FloorAt(now).Max(newest.rank)
}

// clockJump is how wrong the clock that a value's times were spelled by may turn out to be, and the value still stand.
const clockJump = time.Second

// confirmSet takes the reply to the swap that store returned.
func (w *Write) confirmSet(reply *link.Reply) error {
	set, seen := w.Set, w.Set.seen
	stored := swapped(reply)
	switch {
	case stored && time.Duration(reply.Clock-seen.clock).Abs() > clockJump:
		return ErrAgain
	case stored:
		at, _ := strconv.ParseInt(reply.Text, 10, 64)
		w.confirmed(at, true)
		return nil
	case errors.Is(reply.Err, errNoRoom):
		set.Err, w.Set = reply.Err, nil
		return ErrAgain
	case reply.Err != nil:
		return reply.Err
	case set.Guarded:
		w.Set = nil
		return ErrAgain
	}

	// Of many Sets of one key, one wins each round, so they need not all win: this one may count as having come just
	// before a rival. But only a rival that was still under way when this one began will do, and not one that arrives
	// after its caller has given up. The second to come between is such a rival, since it has seen the first one's record.
	set.conflicts++
	var rival Record
	rival.parse(reply.Text, "", "", reply.Clock)
	if set.conflicts > 1 && rival.setAt() != 0 && rival.Nonce != seen.Nonce && rival.Floor.Max(w.Floor) == rival.Floor {
		w.confirmed(rival.setAt(), false)
		return nil
	}
	return ErrAgain
}
