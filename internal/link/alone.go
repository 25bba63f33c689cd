package link

import (
	"context"
	"time"

	"github.com/nearcache/nearcache/internal/mono"
)

const (
	// A caller that sends for itself cannot notice a cancellation until Redis answers or times out.
	maxUncancellable = 250 * time.Millisecond
	// A shard is near if its last round trip took this share of Timeout, so that a whole handshake fits in one.
	nearShare = 10
	// Errands that start within this fraction of a timeout share one deadline. Setting a timer can wake a thread, which
	// would cost a lone read more than all else here.
	deadlineSteps = 32
	// So few readers gain less from sharing a round trip than they lose by waiting for each other's.
	fewReaders = 2
)

// deadline hands out contexts that end after a timeout, or a little sooner.
type deadline struct {
	ctx     context.Context
	cancel  context.CancelFunc // never called: errands may be using ctx until it ends
	renewAt mono.Time
}

func (d *deadline) after(timeout time.Duration, now mono.Time) context.Context {
	if now >= d.renewAt {
		d.ctx, d.cancel = context.WithTimeout(context.Background(), timeout)
		d.renewAt = now.Add(timeout / deadlineSteps)
	}
	return d.ctx
}

// sendAlone has a caller that finds its lane all but idle send for itself, which spares it a handoff, and reports whether
// that settled the call. Only the socket's deadline can end such a wait, and that ends the connection too. So this is for
// small commands to a near shard, and a read that runs out of time although the shard was not silent goes on in a batch.
func (c *caller) sendAlone(s *shard, w weight, ops []Op, out []Reply) bool {
	timeout := s.link.timeouts[c.class]
	if c.class == Lease || w.bulky() || c.patience < timeout || timeout > maxUncancellable && c.ctx.Done() != nil ||
		!s.near.Load() || s.admits(c.class) != nil {
		return false
	}
	ln := s.lane(c.class, w)
	if ln.filling.Load() != nil {
		return false
	}
	ln.mu.Lock()
	few := c.class == Read && ln.unfinished.Load() == ln.senders && ln.senders < fewReaders && ln.lastCrowd.Load() <= fewReaders
	if ln.newest != nil && !few {
		ln.mu.Unlock()
		return false
	}
	ctx, gaveWay := ln.alone.after(timeout, c.began), make(chan struct{})
	ln.newest = gaveWay
	ln.unfinished.Add(1)
	ln.senders++
	ln.mu.Unlock()

	e := s.newErrand(ctx, c.class)
	err := s.exchange(e, ops, out)

	ln.mu.Lock()
	ln.unfinished.Add(-1)
	ln.senders--
	ln.giveWay(gaveWay)
	ln.mu.Unlock()
	if c.class != Read || !unreachable(err) || !e.over() {
		s.report(e, err)
		return true
	}

	c.quiet = mono.Since(max(e.began, s.lastHeard()))
	if end, _ := ctx.Deadline(); time.Since(end) > timeout/watchSteps {
		c.quiet = min(c.quiet, timeout/2) // this goroutine was kept waiting, perhaps with the reply at hand
	}
	if c.quiet >= timeout-timeout/watchSteps {
		s.failed(ErrTimeout)
		fail(out, ErrTimeout)
		return true
	}
	s.near.Store(false)
	for i := range ops {
		s.link.sizes.note(ops[i].Key, e.received/len(ops))
	}
	return false
}
