// Package writes carries a service's writes to Redis and the bus, and retries those that Redis has not confirmed.
package writes

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/logs"
	"github.com/nearcache/nearcache/internal/mono"
	"github.com/nearcache/nearcache/internal/tasks"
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
	chunkSize = 256
	// A bump cannot know every cache that shares its namespace, so Redis remembers it for at least this long.
	minBumpHold = time.Minute
)

// Write is a change to Redis, and the local copies that it covers.
type Write struct {
	remote.Write
	Mark  local.Mark
	Value *Value // nil if it only invalidates
}

// Options is what a Path works with.
type Options struct {
	Link  *link.Link
	Store *remote.Store
	Bus   *pubsub.Bus
	Log   *logs.Logger
	// Drop applies a write to what this instance holds.
	Drop func(local.Mark)
	// Observe is called as a call of Write begins; the function that it returns, as that ends.
	Observe func(ctx context.Context, cache string, writes int) (context.Context, func(error))
}

// Path is the way that all writes of one Client or Writer take. It is safe for concurrent use.
type Path struct {
	opts        Options
	outbox      *outbox
	writing     *tasks.Group
	underWay    atomic.Int64 // calls of Write
	retrying    *tasks.Group
	longestHold atomic.Int64 // of the caches known here
}

// New returns a Path, which must be closed.
func New(opts Options) *Path {
	p := &Path{opts: opts, outbox: newOutbox(), writing: tasks.NewGroup(), retrying: tasks.NewGroup()}
	p.NoteHold(minBumpHold)
	p.retrying.Go(p.retry)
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
	p.underWay.Add(1)
	defer p.underWay.Add(-1)
	if !p.writing.Enter() {
		return ErrClosed
	}
	defer p.writing.Leave()
	ctx, end := p.opts.Observe(ctx, cache, len(writes))
	defer func() { end(err) }()

	// The commit has happened, so a context that is already over does not hold the write back.
	var callerUntil mono.Time
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) > 0 {
		callerUntil = mono.Now().Add(min(time.Until(deadline), 24*time.Hour))
	}
	ctx = context.WithoutCancel(ctx)

	var cause error
	dropped := false
	for chunk := range slices.Chunk(writes, chunkSize) {
		if cause != nil { // one wait is enough: the outbox takes the rest
			dropped = !p.postpone(chunk) || dropped
			continue
		}
		patience := p.opts.Link.Timeout(link.Write)
		if callerUntil != 0 {
			patience = min(patience, mono.Until(callerUntil))
		}
		cause = p.send(ctx, p.prepare(ctx, patience, chunk), chunk, func(failed []Write) { dropped = !p.postpone(failed) })
	}
	switch {
	case dropped:
		return fmt.Errorf("%w: %w", ErrDropped, cause)
	case cause != nil:
		return fmt.Errorf("%w: %w", ErrDeferred, cause)
	}
	return nil
}

// prepare gets what writes need from Redis before they are sent, and returns the patience that is left.
func (p *Path) prepare(ctx context.Context, patience time.Duration, writes []Write) time.Duration {
	storing := slices.ContainsFunc(writes, func(w Write) bool { return w.Value != nil })
	if !storing && !p.opts.Link.Sharded() {
		return patience
	}
	until := mono.Now().Add(patience)
	p.opts.Link.AwaitRouting(ctx, link.Write, patience)
	if storing {
		stamp(ctx, p.opts.Store, until, writes)
	}
	return mono.Until(until)
}

// postpone hands writes to the outbox, and reports whether all fitted. The drop comes second: a read whose ticket
// survives it must find that Redis is not to be trusted.
func (p *Path) postpone(writes []Write) bool {
	fitted := p.outbox.add(writes)
	if !fitted {
		p.opts.Log.Log(slog.LevelError, "the outbox is full; what dropped writes cover is stale until its TTL", slog.Attr{})
	}
	for _, w := range writes {
		p.opts.Drop(w.Mark)
	}
	return fitted
}

// send is one attempt at the three steps of a write: tombstone, drop, publish. Tombstones that Redis did not
// confirm go to failed, and a publish that it did not confirm goes to the outbox.
func (p *Path) send(ctx context.Context, patience time.Duration, writes []Write, failed func([]Write)) error {
	until, bus := mono.Now().Add(patience), p.opts.Bus
	tombstones, marks := make([]remote.Write, len(writes)), make([]uint64, len(writes))
	for i, w := range writes {
		tombstones[i], marks[i] = w.Write, uint64(w.Mark)
	}
	var publish []link.Op
	if !p.opts.Link.Sharded() { // one server runs both in order
		publish = append(publish, bus.Op(marks))
	}
	errs, published := p.opts.Store.Write(ctx, patience, tombstones, publish...)

	var cause error
	var unconfirmed []Write
	applied := make([]uint64, 0, len(writes))
	for i, w := range writes {
		if errs[i] == nil {
			p.opts.Drop(w.Mark)
		} else {
			cause, unconfirmed = errs[i], append(unconfirmed, Write{Write: tombstones[i], Mark: w.Mark})
		}
		if errs[i] == nil || tombstones[i].Begun() {
			applied = append(applied, marks[i])
		}
	}
	if cause != nil {
		failed(unconfirmed)
	}

	var err error
	if len(published) > 0 {
		err = bus.Confirm(published[0])
	} else {
		err = bus.Publish(ctx, mono.Until(until), marks)
	}
	if err != nil {
		p.outbox.announce(applied)
	}
	if cause == nil {
		return err
	}
	return cause
}
