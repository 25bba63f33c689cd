package loads

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// ErrOverloaded is exported by package tiered, which says what it means.
var ErrOverloaded = errors.New("tiered: too many loads in flight")

// Batch is the loads of one loader call. It runs apart from the reads that wait for it, which may give up.
type Batch[T any] struct {
	Loads []*Load[T]
	// These two are set when it begins.
	Primary  bool // some load needs the origin's primary
	Online   bool // some load has a lease to fill under
	Created  mono.Time
	LoadedAt mono.Time

	limiter *Limiter
	waiter  waiter
	heeded  atomic.Bool
	ctx     context.Context
	cancel  context.CancelFunc

	borrowed  chan *Permit  // takes the permit of a loader that waits for this batch
	permitted chan struct{} // closed when it has a permit
	loaded    chan struct{} // closed when every load has its result
	stored    chan struct{}

	// The Group's lock guards these.
	began     mono.Time
	waiters   int
	abandoned bool
}

func newBatch[T any](ctx context.Context, opts *Options) *Batch[T] {
	b := &Batch[T]{
		Created: mono.Now(), limiter: opts.Limiter,
		borrowed: make(chan *Permit), permitted: make(chan struct{}), loaded: make(chan struct{}), stored: make(chan struct{}),
	}
	b.ctx, b.cancel = context.WithTimeout(ctx, opts.Timeout)
	return b
}

// Began follows Wait. It is when the loader was called.
func (b *Batch[T]) Began() mono.Time { return b.began }

// Heeded reports whether its loader has asked NeedsPrimary, and was told yes.
func (b *Batch[T]) Heeded() bool { return b.heeded.Load() }

func (b *Batch[T]) progress() progress {
	return progress{abandoned: b.abandoned, primary: b.Primary, heeded: b.Heeded(), began: b.began, loaded: closed(b.loaded)}
}

// awaitPermit returns nil if the batch's time runs out first.
func (b *Batch[T]) awaitPermit() (permit *Permit) {
	select {
	case b.limiter.taken <- struct{}{}:
		permit = b.limiter.permit()
	case permit = <-b.borrowed:
	case <-b.ctx.Done():
		return nil
	}
	close(b.permitted)
	return permit
}

func (b *Batch[T]) load(permit *Permit, work Work[T]) {
	defer func() {
		b.LoadedAt = mono.Now()
		close(b.loaded)
	}()
	work.Load(b.ctx, b, permit)
}

// Wait waits until the load has its result.
func (l *Load[T]) Wait(ctx context.Context) error {
	b := l.Batch
	if closed(b.loaded) {
		return nil
	}
	if loader := callOf(ctx); loader != nil && !loader.ended.Load() {
		done, err := loader.waiter.waitFor(&b.waiter, l.Key)
		if err != nil {
			return fmt.Errorf("tiered: %w", err)
		}
		defer done()
		if loader.mustLend(b.limiter) && !closed(b.permitted) {
			b.borrowFrom(ctx, loader)
		}
	}
	select {
	case <-b.loaded:
		return nil
	case <-ctx.Done():
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) && !closed(b.permitted) {
		return fmt.Errorf("%w: %w", ErrOverloaded, ctx.Err())
	}
	return ctx.Err()
}

// borrowFrom offers the batch the permit of a loader that waits for it, unless the batch gets another first.
func (b *Batch[T]) borrowFrom(ctx context.Context, lender *call) {
	permit := &Permit{limiter: b.limiter, release: func() { <-lender.lent }}
	select {
	case lender.lent <- struct{}{}:
	case <-b.permitted:
		return
	case <-b.loaded:
		return
	case <-ctx.Done():
		return
	}
	select {
	case b.borrowed <- permit:
		return
	case <-b.permitted:
	case <-b.loaded:
	case <-ctx.Done():
	}
	permit.release()
}

// WaitStored follows Wait. It waits for Work.Store, until patience has passed since the results came.
func (b *Batch[T]) WaitStored(ctx context.Context, patience time.Duration) {
	if closed(b.stored) {
		return
	}
	select {
	case <-b.stored:
	case <-ctx.Done():
	case <-time.After(mono.Until(b.LoadedAt.Add(patience))):
	}
}

func closed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
