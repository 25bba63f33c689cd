package link

import (
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

const (
	// A caller that sends for itself cannot notice a cancellation until Redis answers or times out.
	maxUncancellable = 250 * time.Millisecond
	// A server is near if its last round trip took this share of Timeout, so that a whole handshake fits in one.
	nearShare = 10
	// So few readers gain less from sharing a round trip than they lose by waiting for each other's, unless it is as brief
	// as this, and so more work than waiting.
	fewReaders = 2
	briefTrip  = 250 * time.Microsecond
)

// maySend says whether a caller may use a connection itself, which spares it two handoffs. Only the socket's deadline can
// end such a wait, and that ends the connection too. So this is for small commands to a near server.
func (c *caller) maySend(s *server, w weight) bool {
	timeout := s.link.timeouts[c.class]
	return c.late == nil && c.class != Lease && !w.bulky() && c.patience >= timeout && s.near.Load() &&
		(timeout <= maxUncancellable || c.ctx.Done() == nil) && s.admits(c.class) == nil
}

// sendAlone has a caller that finds its lane all but idle send for itself, and reports whether that settled the call.
func (c *caller) sendAlone(s *server, w weight, ops []Op, out []Reply) bool {
	ln := s.lane(c.class, w)
	if ln.filling.Load() != nil || !c.maySend(s, w) {
		return false
	}
	ln.mu.Lock()
	senders := ln.senders.Load()
	few := c.class == Read && senders > 0 && senders < fewReaders && ln.unfinished.Load() == senders && !s.adjacent.Load()
	if ln.ahead() != nil && !few {
		ln.mu.Unlock()
		return false
	}
	// To those who come meanwhile, this caller is a batch on the wire.
	ctx, gaveWay := ln.alone.after(s.link.timeouts[c.class], c.began), make(chan struct{})
	ln.newest = gaveWay
	ln.unfinished.Add(1)
	ln.senders.Add(1)
	ln.mu.Unlock()

	e := s.newErrand(ctx, c.class)
	err := s.exchange(e, ops, out)

	ln.unfinished.Add(-1)
	ln.senders.Add(-1)
	close(gaveWay)
	if c.class == Read && e.ranOut(err) {
		return c.settleOverdue(e, ops, out)
	}
	s.report(e, err)
	return true
}

// settleOverdue judges a lone read whose time has run out. Unless the server was silent, the reply was large or this
// process busy: then the read is not settled, and goes on in a batch, under the watch.
func (c *caller) settleOverdue(e *errand, ops []Op, out []Reply) bool {
	s, w := e.server, &e.server.watch
	s.near.Store(false)
	c.quiet = mono.Since(max(e.began, s.lastHeard()))
	if end, _ := e.Deadline(); time.Since(end) > w.timeout/watchSteps {
		c.quiet = min(c.quiet, w.timeout/2) // this goroutine was kept waiting, perhaps with the reply at hand
	}
	fail(out, ErrTimeout)
	if c.quiet >= w.timeout-w.timeout/watchSteps {
		s.failed(ErrTimeout)
		return true
	}
	for i := range ops {
		s.link.sizes.note(ops[i].Key, e.received/len(ops))
	}
	return s.isReplica() // which gets one Timeout in all
}
