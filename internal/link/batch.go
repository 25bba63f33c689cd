package link

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/mono"
)

const (
	// A batch takes no more callers once it is this large. One caller's ops are never split.
	fullBatchOps   = 1024
	fullBatchBytes = 1 << 20
	// A batch waits this long for the one ahead, doubled for each further batch on the wire. So a quick server gets
	// large batches, a distant one gets several at a time, and one stuck connection holds up nobody else.
	headway = time.Millisecond
	// It also leaves once it has this many callers, doubled likewise, so that Redis works while others decode.
	crowd = 32
	// Batches opened within this fraction of a timeout share one deadline. Setting a timer can wake a thread, which
	// would cost a lone read more than all else here.
	deadlineSteps = 32
)

// lane merges the ops of concurrent callers. Whoever opens a batch sends it, so a lone caller pays for no handoff.
type lane struct {
	mu         sync.Mutex // guards the lane, and the ops and bytes of its filling batch
	filling    *batch
	newest     <-chan struct{} // done, of the last batch opened
	unfinished int
	lastSize   int

	deadline context.Context
	cancel   context.CancelFunc // never called: batches may be using it until it ends
	renewAt  mono.Time
}

// sharedDeadline needs ln.mu. It ends after timeout, or a little sooner.
func (ln *lane) sharedDeadline(timeout time.Duration) context.Context {
	if now := mono.Now(); now >= ln.renewAt {
		ln.deadline, ln.cancel = context.WithTimeout(context.Background(), timeout)
		ln.renewAt = now + timeout/deadlineSteps
	}
	return ln.deadline
}

type batch struct {
	ops     []Op
	bytes   int
	replies []Reply
	vacant  int           // how many more callers it waits for
	crowded chan struct{} // closed when they have come

	ctx      context.Context // ends at the batch's deadline, or when it is answered
	cancel   context.CancelFunc
	answered atomic.Bool
}

// submit adds ops to a batch that has not been sent, and returns their place in it.
func (s *shard) submit(class Class, ops []Op, inline bool) (b *batch, at int, err error) {
	if s.link.tasks.Context().Err() != nil {
		return nil, 0, errClosed
	}
	if (class == Read || class == Lease) && s.open.Load() {
		return nil, 0, errOpen
	}
	ln := &s.lanes[class]
	ln.mu.Lock()
	if b = ln.filling; b != nil && len(b.ops) < fullBatchOps && b.bytes < fullBatchBytes {
		at = b.add(ops)
		if b.vacant--; b.vacant == 0 {
			close(b.crowded)
		}
		ln.mu.Unlock()
		return b, at, nil
	}
	b = &batch{ops: make([]Op, 0, max(ln.lastSize, len(ops)))}
	b.ctx, b.cancel = context.WithCancel(ln.sharedDeadline(s.link.timeouts[class]))
	b.add(ops)
	ahead, queued := ln.newest, ln.unfinished
	ln.newest = b.ctx.Done()
	if ln.unfinished++; queued > 0 {
		ln.filling, b.vacant, b.crowded = b, crowd<<min(queued-1, 20)-1, make(chan struct{})
	}
	ln.mu.Unlock()

	if inline || !s.link.tasks.Go(func(context.Context) { s.lead(class, b, ahead, queued) }) {
		s.lead(class, b, ahead, queued)
	}
	return b, 0, nil
}

func (b *batch) add(ops []Op) (at int) {
	at = len(b.ops)
	b.ops = append(b.ops, ops...)
	for i := range ops {
		b.bytes += ops[i].size()
	}
	return at
}

func (op *Op) size() (n int) {
	for _, arg := range op.Args {
		n += len(arg)
	}
	return n
}

// lead gives the batch ahead time to finish, then closes b to newcomers and sends it.
func (s *shard) lead(class Class, b *batch, ahead <-chan struct{}, queued int) {
	defer b.cancel()
	ln := &s.lanes[class]
	if queued > 0 {
		select {
		case <-ahead:
		case <-b.crowded:
		case <-time.After(min(headway<<min(queued-1, 20), s.link.timeouts[class]/4)):
		}
		ln.mu.Lock()
		if ln.filling == b {
			ln.filling = nil
		}
		ln.mu.Unlock()
	}
	b.replies = s.exchange(b.ctx, class, b.ops)
	b.answered.Store(true)

	ln.mu.Lock()
	ln.unfinished--
	ln.lastSize = min(len(b.ops), fullBatchOps)
	ln.mu.Unlock()
}

func (b *batch) wait(ctx context.Context, short <-chan time.Time) error {
	if done := ctx.Done(); done == nil && short == nil {
		<-b.ctx.Done()
	} else {
		select {
		case <-b.ctx.Done():
		case <-short:
		case <-done:
		}
	}
	if b.answered.Load() {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return ErrTimeout
}
