package link

import "sync/atomic"

// batch is the ops of the callers that share a round trip. It gathers callers, waits for a turn on the wire, is sealed
// and sent, and arrives; lead.go takes it through those steps.
type batch struct {
	errand
	watched
	lane *lane

	// These are fixed when it is opened.
	ahead     <-chan struct{} // the gaveWay of the batch before it, if it has to wait for that
	doublings int             // of its headway
	awaited   int             // how many callers it leaves with, if it is not sent before
	crowded   chan struct{}   // closed when they have come
	deserted  chan struct{}   // closed when all have gone before it was sealed

	// lane.mu guards these. Once it is sealed, only waiting changes.
	ops     []Op
	bytes   int
	shared  string // its key in lane.sharing
	callers int    // that have joined
	waiting int    // those of them that have not given up
	gone    []bool // by op, as far as any has gone: its caller left before the batch was sealed
	queued  bool   // it has found the wire full
	sealed  bool   // it takes no more callers, and is about to be sent

	hasTurn  atomic.Bool
	replies  []Reply // by op; the leader's until answered is set
	answered atomic.Bool

	// Those just answered often come straight back, so the next batch waits until each has had its turn to run. In a
	// process that is short of CPU, that spares both it and Redis a string of tiny batches.
	holders atomic.Int32  // its leader, and the callers that wait for it alone
	gaveWay chan struct{} // closed when none is left; it has its replies by then
}

func (b *batch) hasRoom(bytes int) bool {
	return b != nil && len(b.ops) < fullBatchOps && b.bytes+bytes <= fullBatchBytes && !b.givenUp.Load()
}

// add needs lane.mu.
func (b *batch) add(c *caller, ops []Op, bytes int) share {
	added := share{batch: b, at: len(b.ops), n: len(ops)}
	b.ops, b.bytes = append(b.ops, ops...), b.bytes+bytes
	b.waiting++
	b.callers++
	if b.callers == b.awaited {
		close(b.crowded)
	}
	if c.whole {
		b.holders.Add(1)
	}
	return added
}

// letGo is for each holder, once.
func (b *batch) letGo() {
	if b.holders.Add(-1) == 0 {
		close(b.gaveWay)
	}
}

// leave is for a caller that gives up, and reports whether its ops had been sealed in.
func (b *batch) leave(at, n int) (sealed bool) {
	b.lane.mu.Lock()
	defer b.lane.mu.Unlock()
	b.waiting--
	if b.sealed {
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

// desertIfUnwanted needs lane.mu.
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
