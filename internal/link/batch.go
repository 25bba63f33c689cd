package link

import (
	"context"
	"runtime"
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
	newest     chan struct{} // of the last batch opened; nil once that has given way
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
		ln.renewAt = now.Add(timeout / deadlineSteps)
	}
	return ln.deadline
}

type batch struct {
	ops     []Op
	bytes   int
	replies []Reply
	callers int
	awaited int           // how many callers it leaves with, if it is not sent before
	crowded chan struct{} // closed when they have come
	gaveWay chan struct{} // closed when the next need not wait for it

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
		if b.callers == b.awaited {
			close(b.crowded)
		}
		ln.mu.Unlock()
		return b, at, nil
	}
	b = &batch{ops: make([]Op, 0, max(ln.lastSize, len(ops))), gaveWay: make(chan struct{})}
	b.ctx, b.cancel = context.WithCancel(ln.sharedDeadline(s.link.timeouts[class]))
	b.add(ops)
	ahead, doublings := ln.newest, min(max(ln.unfinished-1, 0), 20)
	ln.newest = b.gaveWay
	ln.unfinished++
	if ahead != nil {
		ln.filling, b.awaited, b.crowded = b, crowd<<doublings, make(chan struct{})
	}
	ln.mu.Unlock()

	if inline || !s.link.tasks.Go(func(context.Context) { s.lead(class, b, ahead, doublings) }) {
		s.lead(class, b, ahead, doublings)
	}
	return b, 0, nil
}

func (b *batch) add(ops []Op) (at int) {
	at = len(b.ops)
	b.callers++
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
func (s *shard) lead(class Class, b *batch, ahead <-chan struct{}, doublings int) {
	ln := &s.lanes[class]
	if ahead != nil {
		select {
		case <-ahead:
		case <-b.crowded:
		case <-time.After(min(headway<<doublings, s.link.opts.Timeout/4)):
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
	b.cancel()
	if b.callers == 1 {
		ln.giveWay(b)
		return
	}
	// Those just answered often come straight back. Letting them run first spares Redis a string of tiny batches.
	go func() {
		runtime.Gosched()
		ln.giveWay(b)
	}()
}

func (ln *lane) giveWay(b *batch) {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	if close(b.gaveWay); ln.newest == b.gaveWay {
		ln.newest = nil
	}
}

func (b *batch) wait(ctx context.Context, timeout <-chan time.Time) error {
	if done := ctx.Done(); done == nil && timeout == nil {
		<-b.ctx.Done()
	} else {
		select {
		case <-b.ctx.Done():
		case <-timeout:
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
