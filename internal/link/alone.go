package link

import (
	"context"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

const (
	// A caller that sends for itself cannot notice a cancellation until Redis answers or times out.
	maxUncancellable = 250 * time.Millisecond
	// A shard is near if its last round trip took this share of Timeout, so that a whole handshake fits in one.
	nearShare = 10
	// Errands that start within this fraction of a timeout share one deadline. Setting a timer can wake a thread, which
	// would cost a lone read more than all else here.
	deadlineSteps = 32
	// So few readers gain less from sharing a round trip than they lose by waiting for each other's, unless it is as brief
	// as this, and so more work than waiting.
	fewReaders = 2
	briefTrip  = 250 * time.Microsecond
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

// maySend says whether a caller may use a connection itself, which spares it a handoff. Only the socket's deadline can end
// such a wait, and that ends the connection too. So this is for small commands to a near shard.
func (c *caller) maySend(s *shard, w weight) bool {
	timeout := s.link.timeouts[c.class]
	return c.whole && !c.undoes && !c.hasSent && c.class != Lease && !w.bulky() && c.patience >= timeout && s.near.Load() &&
		(timeout <= maxUncancellable || c.ctx.Done() == nil)
}

// sendAlone has a caller that finds its lane all but idle send for itself, and reports whether that settled the call. A
// read that runs out of time although the shard was not silent goes on in a batch.
func (c *caller) sendAlone(s *shard, w weight, ops []Op, out []Reply) bool {
	ln, timeout := s.lane(c.class, w), s.link.timeouts[c.class]
	if ln.filling.Load() != nil || !c.maySend(s, w) || s.admits(c.class) != nil {
		return false
	}
	ln.mu.Lock()
	senders := ln.senders.Load()
	few := c.class == Read && senders > 0 && senders < fewReaders && ln.unfinished.Load() == senders && !s.adjacent.Load()
	if ln.ahead() != nil && !few {
		ln.mu.Unlock()
		return false
	}
	ctx, gaveWay := ln.alone.after(timeout, c.began), make(chan struct{})
	ln.newest = gaveWay
	ln.unfinished.Add(1)
	ln.senders.Add(1)
	ln.mu.Unlock()

	e := s.newErrand(ctx, c.class)
	err := s.exchange(e, ops, out)

	ln.unfinished.Add(-1)
	ln.senders.Add(-1)
	close(gaveWay)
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
	c.hasSent = true
	for i := range ops {
		s.link.sizes.note(ops[i].Key, e.received/len(ops))
	}
	return false
}
