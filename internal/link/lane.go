package link

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

const (
	// A batch takes no caller that would make it larger than this, in what it sends and what it expects back.
	fullBatchOps   = 1024
	fullBatchBytes = 1 << 20
	// A batch waits this long for one ahead that is on the wire, doubled for each further one. So a quick server gets
	// large batches, a distant one gets several at a time, and one stuck connection holds up nobody else.
	headway = time.Millisecond
	// It also leaves once it has this many callers, so that Redis works while others decode. That doubles only from the
	// third on the wire: behind two it would gather every caller, and all would wait at once. It is a little under a
	// power of two, which pools of workers often are: a batch that needs exactly half of them is late if one is.
	crowd = 30
	// A lane has at most so many batches on the wire. The rest queue here, where a caller that has gone costs nothing.
	onWire      = 8
	bulkyOnWire = 4
)

// lane merges the ops of concurrent callers.
type lane struct {
	turns chan struct{} // holds a token for each batch on the wire

	// In a burst thousands wait for mu, so a batch that has its replies hands them out without it.
	unfinished atomic.Int32
	senders    atomic.Int32 // of the unfinished, the callers that send for themselves
	alarm      alarm

	mu      sync.Mutex            // guards what follows, and each batch until it is sealed
	filling atomic.Pointer[batch] // may be read without mu
	sharing map[string]*batch     // by a large record that it reads, which its other readers get for nothing
	newest  chan struct{}         // closed when the last batch opened has given way

	alone, batched deadline
}

// lane keeps bulky calls apart, so that small ones never wait for their bytes.
func (s *shard) lane(class Class, w weight) *lane {
	if w.bulky() {
		return &s.bulkyLanes[class]
	}
	return &s.lanes[class]
}

// ahead needs ln.mu. It is what a new batch has to wait for, or nil.
func (ln *lane) ahead() <-chan struct{} {
	select {
	case <-ln.newest:
		ln.newest = nil
	default:
	}
	return ln.newest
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

// submit adds ops to a batch that has not been sent, and returns their place in it. If it opens one, it sees it sent.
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
		if at = b.add(c, ops, bytes); b.callers == b.awaited {
			close(b.crowded)
		}
		ln.share(b, w)
		ln.mu.Unlock()
		return b, at, nil
	}
	b = ln.open(s, c)
	b.add(c, ops, w.bytes)
	ln.share(b, w)
	ln.mu.Unlock()

	if c.class.reads() {
		s.watch.add(b)
	}
	// A caller that leads cannot notice a cancellation while it gathers, so it leads no batch whose headway is long.
	if c.class == Read && b.doublings <= 1 && c.maySend(s, w) {
		b.leadAsCaller()
		c.hasSent = true
	} else {
		b.handOver(b.lead)
	}
	return b, 0, nil
}

// open needs ln.mu.
func (ln *lane) open(s *shard, c *caller) *batch {
	b := &batch{
		errand: errand{shard: s, pipelines: s.patient, class: c.class, began: mono.Now()},
		lane:   ln, cargo: newCargo(), gaveWay: make(chan struct{}), deserted: make(chan struct{}),
		ahead: ln.ahead(), doublings: min(max(int(ln.unfinished.Add(1))-2, 0), 20),
		watched: watched{roused: make(chan struct{}), ended: make(chan struct{}), carried: c.quiet},
	}
	b.holders.Store(1)
	if b.ahead != nil {
		b.awaited, b.crowded = crowd<<max(b.doublings-1, 0), make(chan struct{})
	}
	ln.newest = b.gaveWay
	ln.filling.Store(b)
	return b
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
