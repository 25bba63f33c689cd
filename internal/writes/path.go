// Package writes carries a service's writes to Redis and the bus, and retries those that Redis has not confirmed.
package writes

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/logs"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/internal/writes/repair"
	"github.com/nearcache/nearcache/local"
	"github.com/nearcache/nearcache/pubsub"
	"github.com/nearcache/nearcache/remote"
)

// Package tiered exports these, and says what they mean.
var (
	ErrDeferred = errors.New("tiered: invalidation deferred")
	ErrDropped  = errors.New("tiered: invalidation dropped")
	ErrClosed   = errors.New("tiered: client closed")
)

const (
	// A chunk is what one attempt sends. It ends with the write that fills it.
	chunkWrites = 256
	chunkBytes  = 1 << 20
	chunkMarks  = 1024
	// A bump cannot know every cache that shares its namespace, so Redis remembers it for at least this long.
	minBumpHold = time.Minute
)

// Write is a change to Redis, and the local copies that it covers.
type Write struct {
	remote.Write
	Mark  local.Mark
	Value *Value // nil if it only invalidates

	doubts uint8 // as in repair.Write
	final  bool
	sequel bool // it follows a write that Redis has confirmed, for the sake of key copies
}

// Options is what a Path works with.
type Options struct {
	Link   *link.Link
	Store  *remote.Store
	Bus    *pubsub.Bus
	Log    *logs.Logger
	Copies Copies
	// Repair needs no Link, Log or Repeat.
	Repair repair.Options
	// Drop applies a write to what this instance holds.
	Drop func(local.Mark)
	// Observe is called as a call of Write begins; the function that it returns, as that ends.
	Observe func(ctx context.Context, cache string, writes int) (context.Context, func(error))
}

// Path is the way that all writes of one Client or Writer take. It is safe for concurrent use.
type Path struct {
	// Watch has Path repeat what a failover undoes. Its owner starts it, once Drop may be called.
	Watch *repair.Watch

	opts        Options
	outbox      *outbox
	stopped     atomic.Bool
	underWay    atomic.Int64 // calls of Write
	retrying    *tasks.Group
	busSilent   atomic.Bool  // the last publish waited in vain, so callers leave theirs to the outbox
	longestHold atomic.Int64 // of the caches known here
}

// New returns a Path, which must be shut down.
func New(opts Options) *Path {
	p := &Path{opts: opts, outbox: newOutbox(), retrying: tasks.NewGroup()}
	opts.Repair.Link, opts.Repair.Log, opts.Repair.Repeat = opts.Link, opts.Log, p.repeat
	p.Watch = repair.New(opts.Repair)
	p.NoteHold(minBumpHold)
	p.retrying.Go(p.retryTombstones)
	p.retrying.Go(p.retryPublishes)
	return p
}

// NoteHold has Redis remember later bumps for at least this long.
func (p *Path) NoteHold(hold time.Duration) {
	for {
		if known := p.longestHold.Load(); known >= int64(hold) || p.longestHold.CompareAndSwap(known, int64(hold)) {
			return
		}
	}
}

// Bump makes the write that replaces a token.
func (p *Path) Bump(token string, mark local.Mark) Write {
	return Write{Write: remote.Write{Key: token, Bump: true, Hold: time.Duration(p.longestHold.Load())}, Mark: mark}
}

// Covers reports whether a deferred write makes Redis untrustworthy for a record, and with what floor.
func (p *Path) Covers(ref *remote.Ref, namespaces []string) (remote.Floor, bool) {
	return p.outbox.covers(ref, namespaces)
}

// Deferred is how many writes Redis has yet to confirm.
func (p *Path) Deferred() int { return p.outbox.depth() }

// Write applies writes, in chunks, and may change them.
func (p *Path) Write(ctx context.Context, cache string, writes []Write) (err error) {
	if p.stopped.Load() { // so that calls which are refused cannot keep Shutdown waiting
		return ErrClosed
	}
	p.underWay.Add(1)
	defer p.underWay.Add(-1)
	if p.stopped.Load() {
		return ErrClosed
	}
	ctx, end := p.opts.Observe(ctx, cache, len(writes))
	defer func() { end(err) }()

	// The commit has happened, so a context that is already over does not hold the write back.
	c := call{path: p, ctx: context.WithoutCancel(ctx)}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) > 0 {
		c.deadline = mono.Now().Add(min(time.Until(deadline), 24*time.Hour))
	} else if ok && len(writes) > chunkWrites { // the caller waits as long as for one write, not for them all
		c.deadline = mono.Now().Add(p.opts.Link.Timeout(link.Write))
	}
	return c.run(writes)
}

// repeat takes writes that Redis has lost. They need no room: they come out of the journal, which has its own bound.
func (p *Path) repeat(lost []repair.Write) {
	writes := make([]Write, len(lost))
	for i, w := range lost {
		if writes[i] = (Write{Write: w.Write, Mark: w.Mark, doubts: w.Doubts, final: w.Final}); w.Bump {
			writes[i].Hold = max(w.Hold, time.Duration(p.longestHold.Load()))
		}
	}
	p.outbox.add(writes, repeatEntries)
	for _, w := range writes {
		if w.doubts == 0 {
			p.opts.Drop(w.Mark)
		}
	}
}

// attempt is what became of the writes of one round trip.
type attempt struct {
	cause       error   // of the last tombstone that failed
	confirmed   []Write // in the memory of the writes that were sent
	unconfirmed []Write
	applied     []uint64 // the marks of those that Redis has, or has in part
	published   error    // on one server, which runs the publish after the tombstones
}

// send is one attempt at the first two steps of a write, tombstone and drop, and on one server at the third, publish.
// It overwrites writes.
func (p *Path) send(ctx context.Context, patience time.Duration, writes []Write) (a attempt) {
	until, sharded := mono.Now().Add(patience), p.opts.Link.Sharded()
	tombstones, marks := make([]remote.Write, len(writes)), make([]uint64, len(writes))
	for i := range writes {
		tombstones[i], marks[i] = writes[i].Write, uint64(writes[i].Mark)
	}
	round, also := p.Watch.Begin(tombstones, make([]link.Op, 0, 2))
	witnesses := len(also)
	if !sharded {
		also = append(also, p.opts.Bus.Op(slices.Compact(marks)))
	}
	errs, replies := p.opts.Store.Write(ctx, patience, tombstones, also...)
	if !sharded {
		a.published = p.opts.Bus.Confirm(replies[witnesses])
	}

	confirmed := make([]repair.Write, 0, len(writes))
	a.applied, a.confirmed = marks[:0], writes[:0]
	for i := range writes {
		w, sent := writes[i], &tombstones[i]
		final := w.final || sent.Set != nil && !sent.Set.Guarded
		if sent.Set = nil; errs[i] == nil {
			p.opts.Drop(w.Mark)
			confirmed = append(confirmed, repair.Write{Write: *sent, Mark: w.Mark, Doubts: w.doubts, Final: final})
			a.confirmed = append(a.confirmed, w)
		} else {
			a.cause, a.unconfirmed = errs[i], append(a.unconfirmed, Write{Write: *sent, Mark: w.Mark, doubts: w.doubts, final: w.final, sequel: w.sequel})
		}
		if errs[i] == nil || sent.Begun() {
			a.applied = append(a.applied, uint64(w.Mark))
		}
	}
	round.End(ctx, until, replies[:witnesses], confirmed)
	return a
}
