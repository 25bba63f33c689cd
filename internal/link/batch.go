package link

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A batch takes no more callers once it is this large. One caller's ops are never split.
	fullBatchOps   = 1024
	fullBatchBytes = 1 << 20
	// A batch waits this long for the one ahead, doubled for each further batch on the wire. So a quick server gets
	// large batches, a distant one gets several at a time, and one stuck connection holds up nobody else.
	headway = time.Millisecond
)

// lane merges the ops of concurrent callers. Whoever opens a batch sends it, so a lone caller pays for no handoff.
type lane struct {
	mu         sync.Mutex // guards the lane, and the ops and bytes of its filling batch
	filling    *batch
	newest     <-chan struct{} // done, of the last batch opened
	unfinished int
	lastSize   int
}

type batch struct {
	ops     []Op
	bytes   int
	replies []Reply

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
		ln.mu.Unlock()
		return b, at, nil
	}
	b = &batch{ops: make([]Op, 0, max(ln.lastSize, len(ops)))}
	b.ctx, b.cancel = context.WithTimeout(context.Background(), s.link.timeouts[class])
	b.add(ops)
	ahead, queued := ln.newest, ln.unfinished
	ln.newest = b.ctx.Done()
	if ln.unfinished++; queued > 0 {
		ln.filling = b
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
