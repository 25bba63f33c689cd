package link

import (
	"context"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// handOver leaves the rest of b's way to a goroutine of the link's. A link that has closed has none, and sends nothing.
func (b *batch) handOver(rest func()) {
	if !b.shard.link.leaders.Go(rest) {
		b.seal(&b.lane.batched, b.allowed())
		fail(b.replies, errClosed)
		b.arrive()
	}
}

// lead takes b all the way.
func (b *batch) lead() {
	b.gather()
	b.depart()
}

// leadAsCaller is lead for the reader that has opened b, which spares it two handoffs. Like a lone caller it has only
// the socket's deadline to end its wait, so it hands over whatever may take longer than that.
func (b *batch) leadAsCaller() {
	s, ln := b.shard, b.lane
	b.gather()
	if !b.takeTurn() {
		b.handOver(b.depart)
		return
	}
	if b.seal(&ln.alone, s.link.timeouts[Read]); b.gone != nil || b.bytes > bulkyBytes || !s.near.Load() {
		b.handOver(b.carry)
		return
	}
	b.progressAt.Store(int64(mono.Now()))
	err := s.exchange(&b.errand, b.ops, b.replies)
	if unreachable(err) && b.over() {
		if s.near.Store(false); !b.givenUp.Load() {
			b.handOver(b.carry) // it is for the watch to say whether the shard is silent
			return
		}
		fail(b.replies, ErrTimeout)
	}
	s.report(&b.errand, err)
	b.arrive()
}

// gather gives the batch ahead time to finish. One that has its replies waits only for its callers to run, and a timer
// would cost more than that takes.
func (b *batch) gather() {
	if b.ahead == nil {
		return
	}
	if b.lane.unfinished.Load() <= 1 {
		b.gatheredBefore(nil)
		return
	}
	due := mono.Now().Add(min(headway<<b.doublings, b.shard.link.opts.Timeout/4))
	for !b.gatheredBefore(b.lane.alarm.by(due)) && mono.Now() < due {
	}
}

func (b *batch) gatheredBefore(rung <-chan struct{}) bool {
	select {
	case <-b.ahead:
	case <-b.crowded:
	case <-b.deserted:
	case <-rung:
		return false
	}
	return true
}

func (b *batch) depart() {
	b.awaitTurn()
	b.carry()
}

func (b *batch) seal(d *deadline, allowed time.Duration) {
	ln := b.lane
	ln.mu.Lock()
	ln.withdraw(b)
	b.sealed = true
	b.Context = d.after(allowed, mono.Now())
	ln.mu.Unlock()
	b.replies = zeroed(b.replies, len(b.ops))
}

// carry seals b, anew if a caller has done so with its own deadline, and sends it.
func (b *batch) carry() {
	b.seal(&b.lane.batched, b.allowed())
	switch s := b.shard; {
	case b.queued && s.open.Load() && !s.sluggish.Load():
		fail(b.replies, errOpen) // or a long queue would take a timeout for every few batches
	case b.gone != nil && b.skipsGone():
		b.sendAwaited()
	default:
		b.send(b.ops, b.replies)
	}
	b.arrive()
}

// arrive hands out the replies.
func (b *batch) arrive() {
	// Before its callers come back, or the batch that they open would count this one as on the wire, and wait longer.
	b.lane.unfinished.Add(-1)
	b.answered.Store(true)
	b.endTurn()
	b.shard.watch.end(b)
	b.release()
	if !b.class.reads() {
		b.shard.link.backlog.Add(-int64(b.bytes))
	}
	b.letGo()
}

func (b *batch) takeTurn() bool {
	select {
	case b.lane.turns <- struct{}{}:
		b.hasTurn.Store(true)
		return true
	default:
		return false
	}
}

// awaitTurn returns without one once nobody waits for b.
func (b *batch) awaitTurn() {
	if b.takeTurn() {
		return
	}
	ln := b.lane
	ln.mu.Lock()
	if b.queued = true; !b.class.reads() {
		b.desertIfUnwanted()
	}
	ln.mu.Unlock()
	select {
	case ln.turns <- struct{}{}:
		b.hasTurn.Store(true)
	case <-b.deserted:
	}
}

// endTurn reports whether b had one.
func (b *batch) endTurn() bool {
	had := b.hasTurn.CompareAndSwap(true, false)
	if had {
		<-b.lane.turns
	}
	return had
}

// allowed is how long a small batch may keep its connection. A read's is far longer than its callers wait in silence.
func (b *batch) allowed() time.Duration {
	if b.class == Read {
		return b.shard.link.timeouts[Write]
	}
	return b.shard.link.timeouts[b.class]
}

// sendAwaited leaves out the ops of callers that have gone.
func (b *batch) sendAwaited() {
	var ops []Op
	var places []int
	for i, op := range b.ops {
		if i >= len(b.gone) || !b.gone[i] {
			ops, places = append(ops, op), append(places, i)
		}
	}
	if len(ops) == 0 {
		return
	}
	replies := make([]Reply, len(ops))
	b.send(ops, replies)
	for i, at := range places {
		b.replies[at] = replies[i]
	}
}

func (b *batch) send(ops []Op, out []Reply) {
	s, allowed := b.shard, b.allowed()+transfer(b.bytes)
	b.progressAt.Store(int64(mono.Now()))
	var err error
	if b.bytes <= bulkyBytes {
		err = s.exchange(&b.errand, ops, out)
	} else {
		err = b.sendWithin(allowed, ops, out)
	}
	// A reply that was still coming when time ran out was larger than expected. A deadline cannot be moved.
	for b.class.reads() && unreachable(err) && b.over() && !b.givenUp.Load() && b.awaitedStill() && s.admits(b.class) == nil {
		allowed *= 4
		err = b.sendWithin(allowed, ops, out)
	}
	s.report(&b.errand, err)
}

func (b *batch) sendWithin(allowed time.Duration, ops []Op, out []Reply) error {
	ctx, cancel := context.WithTimeout(context.Background(), allowed)
	defer cancel()
	b.Context = ctx
	return b.shard.exchange(&b.errand, ops, out)
}
