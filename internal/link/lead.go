package link

import (
	"context"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// start gives b a leader. A link that has closed has none, and sends nothing.
func (b *batch) start() {
	if b.class.reads() {
		b.server.watch.add(b)
	}
	if !b.server.link.leaders.Go(b.lead) {
		b.seal()
		fail(b.replies, errClosed)
		b.arrive()
	}
}

// lead takes b all the way, on a goroutine of the link's, so that each caller is free to give up.
func (b *batch) lead() {
	b.gather()
	b.awaitTurn()
	b.seal()
	switch s := b.server; {
	case b.queued && s.open.Load() && !s.sluggish.Load():
		fail(b.replies, errOpen) // or a long queue would take a timeout for every few batches
	case b.gone != nil && b.skipsGone():
		forSome(b.ops, b.replies, func(i int) bool { return i >= len(b.gone) || !b.gone[i] }, b.send)
	default:
		b.send(b.ops, b.replies)
	}
	b.arrive()
}

// gather gives the batch ahead time to finish, while callers join b.
func (b *batch) gather() {
	if b.ahead == nil {
		return
	}
	// One that has its replies waits only for its callers to run, and a timer would cost more than that takes.
	var due <-chan time.Time
	if b.lane.unfinished.Load() > 1 {
		timer := time.NewTimer(min(headway<<b.doublings, b.server.link.opts.Timeout/4))
		defer timer.Stop()
		due = timer.C
	}
	select {
	case <-b.ahead:
	case <-b.crowded:
	case <-b.deserted:
	case <-due:
	}
}

// awaitTurn returns without one once nobody waits for b.
func (b *batch) awaitTurn() {
	ln := b.lane
	select {
	case ln.turns <- struct{}{}:
		b.hasTurn.Store(true)
		return
	default:
	}
	ln.mu.Lock()
	b.queued = true
	if !b.class.reads() { // the last reader to leave has seen to that
		b.desertIfUnwanted()
	}
	ln.mu.Unlock()
	select {
	case ln.turns <- struct{}{}:
		b.hasTurn.Store(true)
	case <-b.deserted:
	}
}

// endTurn reports whether b had one. Both its leader and the watch may call it.
func (b *batch) endTurn() bool {
	had := b.hasTurn.CompareAndSwap(true, false)
	if had {
		<-b.lane.turns
	}
	return had
}

// seal must come before anything of b is sent, or a newcomer could get a reply from before its call.
func (b *batch) seal() {
	ln := b.lane
	ln.mu.Lock()
	ln.withdraw(b)
	b.sealed, ln.lastOps = true, len(b.ops)
	b.Context = ln.batched.after(b.allowed(), mono.Now())
	ln.mu.Unlock()
	b.replies = make([]Reply, len(b.ops))
}

// allowed is how long a small batch may keep its connection. A read's is far longer than its callers wait in silence.
func (b *batch) allowed() time.Duration {
	if b.class == Read {
		return b.server.link.timeouts[Write]
	}
	return b.server.link.timeouts[b.class]
}

func (b *batch) send(ops []Op, out []Reply) {
	s, allowed := b.server, b.allowed()+transfer(b.bytes)
	b.progressAt.Store(int64(mono.Now()))
	var err error
	if b.bytes <= bulkyBytes {
		err = s.exchange(&b.errand, ops, out)
	} else {
		err = b.sendWithin(allowed, ops, out)
	}
	// A reply that was still coming when time ran out was larger than expected. A deadline cannot be moved.
	for b.class.reads() && b.ranOut(err) && !b.givenUp.Load() && b.awaitedStill() && s.admits(b.class) == nil {
		allowed *= 4
		err = b.sendWithin(allowed, ops, out)
	}
	s.report(&b.errand, err)
}

func (b *batch) sendWithin(allowed time.Duration, ops []Op, out []Reply) error {
	ctx, cancel := context.WithTimeout(context.Background(), allowed)
	defer cancel()
	b.Context = ctx
	return b.server.exchange(&b.errand, ops, out)
}

// arrive hands out the replies.
func (b *batch) arrive() {
	// Before its callers come back, or the batch that they open would count this one as on the wire, and wait longer.
	b.lane.unfinished.Add(-1)
	b.answered.Store(true)
	b.endTurn()
	b.server.watch.end(b)
	if !b.class.reads() {
		b.server.link.backlog.Add(-int64(b.bytes))
	}
	b.letGo()
}
