package remote

import (
	"context"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// Lease is Read, but also makes missing tokens, and takes the lease of each record that has nothing new to offer. It
// goes on from what each query saw last, and takes a further round trip where that has changed.
//
// A lease that comes too late, or without its tokens, is freed, or other instances would wait for nothing.
func (s *Store) Lease(ctx context.Context, patience, life time.Duration, queries []*Query) {
	until := mono.Now().Add(patience)
	for try, open := 0, queries; len(open) > 0 && try < maxSwaps; try++ {
		open = s.tryLeases(ctx, mono.Until(until), life, open)
	}
	s.ensureTokens(ctx, link.Lease, until, life, queries)
	var useless []*Fill
	for _, q := range queries {
		if q.Granted && q.Err != nil {
			useless = append(useless, &Fill{Query: new(*q), Failed: true})
		}
	}
	if len(useless) > 0 {
		s.link.Go(func() { s.Fill(useless) })
	}
}

// tryLeases is one round trip. It returns the queries whose records have changed, and still have nothing to offer.
func (s *Store) tryLeases(ctx context.Context, patience, life time.Duration, queries []*Query) (again []*Query) {
	now := mono.Now()
	ops, claims := make([]link.Op, len(queries), len(queries)+usualOps), make([]claim, len(queries))
	var tokens tokenOps
	for i, q := range queries {
		if q.clock == 0 { // it has seen nothing yet
			q.clock, _ = s.link.Clock(q.Key)
		}
		ops[i] = link.Op{Key: q.Key} // what the query saw is too old to answer it
		if q.wantsLease(now) {
			lease := q.lease(now, life)
			ops[i] = lease.op(leaseScript, q.Key, &q.View, now)
			claims[i] = claim{q.Ref, ops[i], q.text[lease.kept.from:lease.kept.to]}
		}
		mode := ensure
		if q.Stamped {
			mode = ""
		}
		tokens.want(q.Tokens, mode, life)
	}
	ops = tokens.appendTo(ops)
	replies := make([]link.Reply, len(ops))
	s.link.DoOrLate(ctx, link.Lease, patience, ops, replies, func(late []link.Reply) { s.free(claims, late) })

	now = mono.Now()
	for i, q := range queries {
		claims[i].answer(q, replies[i])
		tokens.stamp(q, replies)
		q.TakesUp = false // the lease that is there now may be a new one
		if q.Err == nil && !q.Granted && q.wantsLease(now) {
			again = append(again, q)
		}
	}
	return again
}

// wantsLease reports whether the record that q saw has no new value, and nobody else is to load one.
func (q *Query) wantsLease(now mono.Time) bool {
	offersValue := q.Value.ID != "" && q.Value.ID != q.Rejected && now < q.Value.Ends
	free := !q.Leased(now) || q.TakesUp && now >= q.RetryAt
	return !offersValue && free && (!q.HeedsBackoff || !q.BackingOff(now))
}

// leastTakeUpGap is for a lease whose age is misjudged, since its holder has a longer LoadTimeout.
const leastTakeUpGap = 50 * time.Millisecond

func (q *Query) lease(now mono.Time, life time.Duration) swap {
	next := swap{Record: q.current(now)}
	if q.Leased(now) {
		// The lease stays as it is, and so shows how long the key has been loading. The next to take it up waits as long again.
		next.RetryAt = now.Add(max(life-q.LeaseUntil.Sub(now), leastTakeUpGap))
	} else {
		next.LeaseUntil, next.RetryAt = now.Add(life), 0
	}
	// A nonce lasts until a write or a fill, so loads that still run under it may fill. A tombstone's has nothing
	// random in it.
	if next.Nonce == "" || strings.HasPrefix(next.Nonce, tombstoneMark) {
		next.Nonce, next.mints = random(), true
	}
	next.kept = q.keep(now, 2, func(v *Value) bool { return !q.Discard || v.ID != q.Value.ID })
	return next
}

// claim is a lease that has been asked for. It stands apart from its query, which is the caller's again by the time that
// a late reply comes. The zero claim only reads the record.
type claim struct {
	ref  Ref
	op   link.Op
	kept string
}

func (c *claim) answer(q *Query, reply link.Reply) {
	granted := c.op.Verb != nil && swapped(&reply)
	if granted {
		reply.Text = stored(&c.op, reply.Text) + c.kept
	}
	q.setRecord(&reply)
	q.Granted = granted
}

// free gives back the leases that replies granted.
func (s *Store) free(claims []claim, replies []link.Reply) {
	var fills []*Fill
	for i := range claims {
		q := &Query{Ref: claims[i].ref}
		claims[i].answer(q, replies[i])
		if q.Granted {
			fills = append(fills, &Fill{Query: q, Failed: true})
		}
	}
	s.Fill(fills)
}
