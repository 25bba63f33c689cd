package writes

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/pubsub"
	"github.com/nearcache/nearcache/remote"
)

// attempt is what became of some writes that were sent.
type attempt struct {
	cause       error // of the last tombstone that failed
	confirmed   []remote.Write
	unconfirmed []remote.Write
	applied     []uint64       // the marks of those that Redis has, or has in part
	published   error          // on one server, which runs the publish after the tombstones
	receipt     pubsub.Receipt // of the last such publish
}

// send is one attempt at the first two steps of a write, tombstone and drop, and on one server at the third, publish.
// That is one round trip, unless a write has a value or meets another in its record. It overwrites writes.
func (p *Path) send(ctx context.Context, patience func() time.Duration, writes []remote.Write) (a attempt) {
	a.confirmed = make([]remote.Write, 0, len(writes))
	for len(writes) > 0 {
		if slices.ContainsFunc(writes, func(w remote.Write) bool { return w.Set != nil }) {
			p.awaitBumps(patience, writes)
			p.opts.Store.Prepare(ctx, patience(), writes)
		}
		writes = p.trip(ctx, patience(), writes, &a)
		if len(writes) > 0 && patience() <= 0 {
			a.cause, a.unconfirmed = remote.ErrAgain, append(a.unconfirmed, writes...)
			break
		}
	}
	return a
}

// trip is one round trip of send. It returns the writes that need another.
func (p *Path) trip(ctx context.Context, patience time.Duration, writes []remote.Write, a *attempt) (again []remote.Write) {
	until, sharded := mono.Now().Add(patience), p.opts.Link.Sharded()
	round, also := p.Watch.Begin(writes, make([]link.Op, 0, 2))
	witnesses := len(also)
	if !sharded {
		marks := make([]uint64, len(writes))
		for i := range writes {
			marks[i] = uint64(writes[i].Mark)
		}
		also = append(also, p.opts.Bus.Op(slices.Compact(marks)))
	}
	errs, replies := p.opts.Store.Write(ctx, patience, writes, also...)
	if !sharded {
		receipt, err := p.opts.Bus.Confirm(replies[witnesses])
		a.receipt, a.published = receipt, cmp.Or(err, a.published)
	}

	journal := make([]remote.Write, 0, len(writes))
	for i, w := range writes {
		switch err := errs[i]; {
		case err == nil:
			p.opts.Drop(w.Mark)
			a.confirmed = append(a.confirmed, w)
			w.Defer() // the journal keeps no value
			journal = append(journal, w)
		case errors.Is(err, remote.ErrAgain):
			again = append(again, w)
			continue
		default:
			a.cause, a.unconfirmed = err, append(a.unconfirmed, w)
		}
		if errs[i] == nil || w.Begun() {
			a.applied = append(a.applied, uint64(w.Mark))
		}
	}
	round.End(ctx, until, replies[:witnesses], journal)
	return again
}

// awaitBumps holds a value that has no other copy back while the outbox has a bump of its namespaces, which would undo
// it. A value that it cannot wait for is not stored.
func (p *Path) awaitBumps(patience func() time.Duration, writes []remote.Write) {
	if p.outbox.size.Load() == 0 {
		return
	}
	for i := range writes {
		w := &writes[i]
		if w.Set == nil || w.Set.Guarded {
			continue
		}
		tokens := &remote.Ref{Tokens: p.opts.Store.Place(w.Key, w.Set.Namespaces)}
		for {
			if _, covered := p.outbox.covers(tokens, w.Set.Namespaces); !covered {
				break
			}
			if patience() <= 0 || !p.opts.Link.Up(w.Key) {
				w.Set.Err, w.Set = errBumpDeferred, nil
				break
			}
			time.Sleep(time.Millisecond)
		}
	}
}

var errBumpDeferred = errors.New("an earlier Bump, Clear or DropTenant that covers it is still deferred")

// patienceFor returns what tells the round trips for a chunk of so many bytes how long they may still wait.
type patienceFor func(bytes int) (left func() time.Duration)

// patience has a chunk wait for a silent Redis once, however many round trips it takes.
// Those that were brief do not count: with less than a whole timeout, a caller cannot send for itself.
func (p *Path) patience(bytes int) func() time.Duration {
	whole, began := p.opts.Link.Patience(link.Write, bytes), mono.Now()
	return func() time.Duration {
		if spent := mono.Since(began); spent > whole/16 {
			return whole - spent
		}
		return whole
	}
}
