package writes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/remote"
)

const (
	// maxConflicts is reached by a change that itself writes its key. Rivals get through long before, since they back off.
	maxConflicts = 100
	// placeholderLife is the least time that a change may take, on a key with no record, without being run again.
	placeholderLife = 10 * time.Second
)

var (
	// ErrUnread is in the error of a Modify or a Touch that could not read its record, and so changed nothing.
	ErrUnread = errors.New("the value could not be read, and is unchanged")
	// ErrUnconfirmed is in the error of one whose outcome is unknown.
	ErrUnconfirmed = errors.New("the change may or may not have been made, and is not retried")

	errEarlierDeferred = errors.New("an earlier write that covers it is still deferred")
)

// Target is a record whose value has no other copy.
type Target struct {
	Cache      string
	Ref        remote.Ref // without its tokens
	Namespaces []string
	Life       time.Duration // of most of its cache's values
}

// Modify stores the write that change makes of a record, if the record is still the same then. If not, it starts again.
// The write goes to the journal like any other, but never to the outbox, which would make a deletion of it.
func (p *Path) Modify(ctx context.Context, t *Target, change func(*remote.Query) (remote.Write, error)) error {
	return p.untilNoConflict(ctx, t, func(ctx context.Context, spent time.Duration) error {
		seen, err := p.examine(ctx, t, max(placeholderLife, 2*spent))
		if err != nil {
			return err
		}
		w, err := change(seen)
		if err != nil {
			return stop{err}
		}
		if err := cmp.Or(ctx.Err(), p.opts.Store.Outlast(ctx, p.waitFor(ctx, 0), seen, &w.Change.Payload)); err != nil {
			return fmt.Errorf("the value is unchanged: %w", err)
		}
		return p.swap(ctx, t, w)
	})
}

// Touch gives a value the life that renew chooses for it. Other instances need not hear of that: their copies only end
// sooner than they might.
func (p *Path) Touch(ctx context.Context, t *Target, renew func(*remote.Query) (remote.Payload, error)) error {
	return p.untilNoConflict(ctx, t, func(ctx context.Context, _ time.Duration) error {
		seen, err := p.examine(ctx, t, 0)
		if err != nil {
			return err
		}
		life, err := renew(seen)
		if err != nil {
			return stop{err}
		}
		err = p.opts.Store.Touch(ctx, p.waitFor(ctx, len(seen.Value.Bytes)), seen, &life)
		if err != nil && !remote.NotStored(err) {
			return fmt.Errorf("%w: %w", ErrUnconfirmed, err)
		}
		return err
	})
}

// stop carries an error of the caller's own, which goes back to it as it is.
type stop struct{ error }

// untilNoConflict is one call of Modify or Touch.
func (p *Path) untilNoConflict(ctx context.Context, t *Target, try func(ctx context.Context, spent time.Duration) error) (err error) {
	if p.stopped.Load() {
		return ErrClosed
	}
	p.underWay.Add(1)
	defer p.underWay.Add(-1)
	if p.stopped.Load() {
		return ErrClosed
	}
	ctx, end := p.opts.Observe(ctx, t.Cache, 1)
	var failure error // what the caller's own function returns is no fault of the cache
	defer func() { end(failure) }()

	first := mono.Now()
	for conflicts := 1; ; conflicts++ {
		began := mono.Now()
		err = try(ctx, began.Sub(first))
		if own, ok := errors.AsType[stop](err); ok {
			return own.error
		}
		if !errors.Is(err, remote.ErrConflict) {
			break
		}
		// Rivals spread out over as many tries as there may be of them.
		spread := min(max(mono.Since(began), 200*time.Microsecond)<<min(conflicts, 6), time.Second)
		if conflicts == maxConflicts || !tasks.Sleep(ctx, rand.N(spread)) {
			err = fmt.Errorf("the value is unchanged after %d tries: %w", conflicts, cmp.Or(ctx.Err(), err))
			break
		}
	}
	if failure = err; err != nil && !errors.Is(err, ErrDeferred) {
		failure = fmt.Errorf("tiered: cache %q: %w", t.Cache, err)
	}
	return failure
}

// waitFor is how long one round trip may take, within the caller's deadline.
func (p *Path) waitFor(ctx context.Context, bytes int) time.Duration {
	patience := p.opts.Link.Patience(link.Write, bytes)
	if deadline, ok := ctx.Deadline(); ok {
		return min(patience, time.Until(deadline))
	}
	return patience
}

// owes reports whether the outbox has a write that covers t. Any copy of a token counts, since the value may have moved.
func (p *Path) owes(t *Target) bool {
	_, covered := p.outbox.covers(&remote.Ref{Key: t.Ref.Key, Tokens: t.Namespaces}, t.Namespaces)
	return covered
}

// examine reads the record, once Redis has this instance's earlier writes to it.
func (p *Path) examine(ctx context.Context, t *Target, hold time.Duration) (*remote.Query, error) {
	l, key := p.opts.Link, t.Ref.Key
	err := cmp.Or(ctx.Err(), l.AwaitFirstDial(ctx, keysOf([]remote.Write{{Key: key}})))
	for giveUp := mono.Now().Add(p.waitFor(ctx, 0)); err == nil && p.owes(t); {
		if mono.Now() >= giveUp || !l.Up(key) || !tasks.Sleep(ctx, time.Millisecond) {
			err = errEarlierDeferred
		}
	}
	seen := &remote.Query{Ref: t.Ref}
	if err == nil {
		l.AwaitRouting(ctx, link.Write, p.waitFor(ctx, 0))
		seen.Tokens = p.opts.Store.Place(key, t.Namespaces)
		p.opts.Store.Examine(ctx, p.waitFor(ctx, chunkBytes), t.Life, hold, seen)
		err = seen.Err
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnread, err)
	}
	return seen, nil
}

// swap takes a Change through the three steps of a write.
func (p *Path) swap(ctx context.Context, t *Target, w remote.Write) error {
	c := call{path: p, ctx: context.WithoutCancel(ctx), began: mono.Now()}
	if deadline, ok := ctx.Deadline(); ok {
		c.deadline = c.began.Add(min(time.Until(deadline), 24*time.Hour))
	}
	w.Begin(c.began, true)
	a := c.send(c.patience, len(w.Change.Bytes), []remote.Write{w})
	switch {
	case len(a.confirmed) > 0:
	case remote.NotStored(a.cause):
		return a.cause
	default:
		p.opts.Drop(w.Mark)
		p.outbox.announce([]uint64{uint64(w.Mark)})
		return fmt.Errorf("%w: %w", ErrUnconfirmed, a.cause)
	}
	// This trip may have shown that Redis has lost an earlier write, whose repeat will remove what was built without it.
	undone := p.owes(t)

	c.postpone(a.unconfirmed) // the sequels; a key copy that finds no room ends within MaxStaleness
	c.cause = cmp.Or(a.cause, a.published)
	if a.published != nil {
		p.outbox.announce(a.applied)
	}
	c.publish()
	c.awaitStrict([]remote.Write{w})
	switch {
	case undone:
		return fmt.Errorf("%w: %w", ErrUnconfirmed, errEarlierDeferred)
	case c.cause != nil:
		return fmt.Errorf("%w: the value is stored, but other instances may not have heard: %w", ErrDeferred, c.cause)
	}
	return nil
}
