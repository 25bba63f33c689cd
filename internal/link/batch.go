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
	// A batch takes no caller that would make it larger than this, in what it sends and what it expects back.
	fullBatchOps   = 1024
	fullBatchBytes = 1 << 20
	// A batch waits this long for the one ahead, doubled for each further batch on the wire. So a quick server gets
	// large batches, a distant one gets several at a time, and one stuck connection holds up nobody else.
	headway = time.Millisecond
	// It also leaves once it has as many callers as the last ones had, within these bounds, so that Redis works while others
	// decode. That doubles only from the third on the wire: behind two it would gather every caller, and all would wait at once.
	leastCrowd, crowd = 4, 32
	// A lane has at most so many batches on the wire. The rest queue here, where a caller that has gone costs nothing.
	onWire      = 8
	bulkyOnWire = 4
)

// lane merges the ops of concurrent callers.
type lane struct {
	turns chan struct{} // holds a token for each batch on the wire

	// In a burst thousands wait for mu, so a batch that has its replies hands them out without it.
	unfinished atomic.Int32
	lastCrowd  atomic.Int32 // the callers of the last batch; it falls slowly, or one small batch would keep the next small

	mu      sync.Mutex            // guards what follows, and each batch until it is sealed
	filling atomic.Pointer[batch] // may be read without mu
	sharing map[string]*batch     // by a large record that it reads, which its other readers get for nothing
	newest  chan struct{}         // of the last batch opened; nil once that has given way
	senders int32                 // of the unfinished, the callers that send for themselves

	alone, batched deadline
}

// lane keeps bulky calls apart, so that small ones never wait for their bytes.
func (s *shard) lane(class Class, w weight) *lane {
	if w.bulky() {
		return &s.bulkyLanes[class]
	}
	return &s.lanes[class]
}

// giveWay needs ln.mu.
func (ln *lane) giveWay(gaveWay chan struct{}) {
	if close(gaveWay); ln.newest == gaveWay {
		ln.newest = nil
	}
}

type batch struct {
	errand
	lane *lane
	*cargo

	bytes    int
	shared   string // its key in lane.sharing
	callers  int
	waiting  int
	gone     []bool        // by op, as far as any has gone: its caller left before the batch was sealed
	queued   bool          // it has found the wire full
	sealed   bool          // it takes no more callers, and is about to be sent
	awaited  int           // how many callers it leaves with, if it is not sent before
	crowded  chan struct{} // closed when they have come
	deserted chan struct{} // closed when all have gone before it was sealed
	gaveWay  chan struct{} // closed when the next need not wait for it; it has its replies by then

	hasTurn  atomic.Bool
	answered atomic.Bool
	watched
}

func (s *shard) admits(class Class) error {
	switch {
	case s.link.tasks.Context().Err() != nil:
		return errClosed
	case class.reads() && s.open.Load():
		return errOpen
	}
	return nil
}

// submit adds ops to a batch that has not been sent, and returns their place in it.
func (s *shard) submit(c *caller, ops []Op, w weight) (b *batch, at int, err error) {
	if err := s.admits(c.class); err != nil {
		return nil, 0, err
	}
	if !c.class.reads() {
		s.link.backlog.Add(int64(w.bytes))
	}
	ln := s.lane(c.class, w)
	ln.mu.Lock()
	if b, bytes := ln.room(w); b != nil {
		if at = b.add(ops, bytes); b.callers == b.awaited {
			close(b.crowded)
		}
		ln.share(b, w)
		ln.mu.Unlock()
		return b, at, nil
	}
	b = &batch{
		errand: errand{shard: s, client: s.client, class: c.class, began: mono.Now()},
		lane:   ln, cargo: newCargo(), gaveWay: make(chan struct{}), deserted: make(chan struct{}),
		watched: watched{roused: make(chan struct{}), ended: make(chan struct{}), carried: c.quiet},
	}
	b.add(ops, w.bytes)
	ahead, doublings := ln.newest, min(max(int(ln.unfinished.Add(1))-2, 0), 20)
	ln.newest = b.gaveWay
	ln.filling.Store(b)
	ln.share(b, w)
	if ahead != nil {
		b.awaited, b.crowded = min(max(int(ln.lastCrowd.Load()), leastCrowd), crowd)<<max(doublings-1, 0), make(chan struct{})
	}
	ln.mu.Unlock()

	if c.class.reads() {
		s.watch.add(b)
	}
	if opened := b; !s.link.leaders.Go(func() { opened.lead(ahead, doublings) }) {
		b.lead(ahead, doublings)
	}
	return b, 0, nil
}

// room needs ln.mu. It finds a batch that takes a call, and the bytes that the call adds to it.
func (ln *lane) room(w weight) (*batch, int) {
	if b, rest := ln.sharing[w.key], w.bytes-w.keyBytes; b.hasRoom(rest - w.keyBytes) {
		return b, rest
	}
	if b := ln.filling.Load(); b.hasRoom(w.bytes) {
		return b, w.bytes
	}
	return nil, 0
}

func (b *batch) hasRoom(bytes int) bool {
	return b != nil && len(b.ops) < fullBatchOps && b.bytes+bytes <= fullBatchBytes && !b.givenUp.Load()
}

// share needs ln.mu.
func (ln *lane) share(b *batch, w weight) {
	if w.key != "" && b.shared == "" {
		if ln.sharing == nil {
			ln.sharing = map[string]*batch{}
		}
		b.shared, ln.sharing[w.key] = w.key, b
	}
}

// withdraw needs ln.mu. It keeps newcomers out of b.
func (ln *lane) withdraw(b *batch) {
	ln.filling.CompareAndSwap(b, nil)
	if b.shared != "" && ln.sharing[b.shared] == b {
		delete(ln.sharing, b.shared)
	}
}

func (b *batch) add(ops []Op, bytes int) (at int) {
	at = len(b.ops)
	b.callers++
	b.waiting++
	b.users.Add(1)
	b.ops, b.bytes = append(b.ops, ops...), b.bytes+bytes
	return at
}

// leave is for a caller that gives up, and reports whether its ops had been sealed in.
func (b *batch) leave(at, n int) (sealed bool) {
	b.lane.mu.Lock()
	defer b.lane.mu.Unlock()
	if b.waiting--; b.sealed {
		return true
	}
	b.gone = append(b.gone, make([]bool, len(b.ops)-len(b.gone))...)
	for i := range n {
		b.gone[at+i] = true
	}
	b.desertIfUnwanted()
	return false
}

// skipsGone says whether ops go unsent once their caller has gone. A write's still help, unless others queue for the wire.
func (b *batch) skipsGone() bool { return b.queued || b.class.reads() }

// desertIfUnwanted needs ln.mu.
func (b *batch) desertIfUnwanted() {
	if b.waiting == 0 && b.skipsGone() {
		b.lane.withdraw(b)
		close(b.deserted)
	}
}

func (b *batch) awaitedStill() bool {
	b.lane.mu.Lock()
	defer b.lane.mu.Unlock()
	return b.waiting > 0
}

// lead gives the batch ahead time to finish, waits for a turn, then seals b and sends it.
func (b *batch) lead(ahead <-chan struct{}, doublings int) {
	s, ln := b.shard, b.lane
	if ahead != nil {
		select {
		case <-ahead:
		case <-b.crowded:
		case <-b.deserted:
		case <-time.After(min(headway<<doublings, s.link.opts.Timeout/4)):
		}
	}
	b.awaitTurn()

	ln.mu.Lock()
	ln.withdraw(b)
	b.sealed = true
	b.Context = ln.batched.after(b.allowed(), mono.Now())
	ln.mu.Unlock()

	b.replies = zeroed(b.replies, len(b.ops))
	switch {
	case b.queued && s.open.Load() && !s.sluggish.Load():
		fail(b.replies, errOpen) // or a long queue would take a timeout for every few batches
	case b.gone != nil && b.skipsGone():
		b.sendAwaited()
	default:
		b.send(b.ops, b.replies)
	}
	// Before its callers come back, or the batch that they open would count this one as on the wire, and wait longer.
	ln.lastCrowd.Store(max(int32(min(b.callers, crowd)), ln.lastCrowd.Load()-1))
	ln.unfinished.Add(-1)
	b.answered.Store(true)
	b.endTurn()
	s.watch.end(b)
	b.release()
	if !b.class.reads() {
		s.link.backlog.Add(-int64(b.bytes))
	}
	if b.callers > 1 {
		// Those just answered often come straight back. Letting them run first spares Redis a string of tiny batches.
		runtime.Gosched()
	}
	ln.mu.Lock()
	defer ln.mu.Unlock()
	ln.giveWay(b.gaveWay)
}

// awaitTurn returns without one once nobody waits for b.
func (b *batch) awaitTurn() {
	ln := b.lane
	select {
	case ln.turns <- struct{}{}:
	default:
		ln.mu.Lock()
		if b.queued = true; !b.class.reads() {
			b.desertIfUnwanted()
		}
		ln.mu.Unlock()
		select {
		case ln.turns <- struct{}{}:
		case <-b.deserted:
			return
		}
	}
	b.hasTurn.Store(true)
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
