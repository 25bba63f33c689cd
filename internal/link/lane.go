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
	// A larger call is sent in parts of so many keys, each of which takes Redis some milliseconds.
	fullPartOps = 4 * fullBatchOps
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

// lane merges the ops of concurrent callers, for one server and class.
type lane struct {
	turns chan struct{} // holds a token for each batch on the wire

	// In a burst thousands wait for mu, so a batch that has its replies hands them out without it.
	unfinished atomic.Int32 // the batches that have been opened and have not arrived, and the senders
	senders    atomic.Int32 // the callers that are sending for themselves

	mu      sync.Mutex            // guards what follows, and each batch until it is sealed
	filling atomic.Pointer[batch] // takes newcomers; may be read without mu
	sharing map[string]*batch     // by a large record that it reads, which its other readers get for nothing
	newest  chan struct{}         // closed when the last batch opened has given way
	lastOps int                   // in the last batch sealed; the next is likely to have as many

	alone, batched deadline
}

// lane keeps bulky calls apart, so that small ones never wait for their bytes.
func (s *server) lane(class Class, w weight) *lane {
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

// admits says why no new call of this class may be sent, if so.
func (s *server) admits(class Class) error {
	switch {
	case s.link.tasks.Context().Err() != nil:
		return errClosed
	case class.reads() && s.open.Load():
		return errOpen
	}
	return nil
}

// submit adds ops to a batch that has not been sealed. If it has to open one, it starts it.
func (s *server) submit(c *caller, ops []Op, w weight) share {
	if err := s.admits(c.class); err != nil {
		return share{err: err, n: len(ops)}
	}
	if !c.class.reads() {
		s.link.backlog.Add(int64(w.bytes))
	}
	ln := s.lane(c.class, w)
	ln.mu.Lock()
	b, bytes := ln.room(w)
	opens := b == nil
	if opens {
		b = ln.open(s, c)
	}
	added := b.add(c, ops, bytes)
	ln.offer(b, w)
	ln.mu.Unlock()
	if opens {
		b.start()
	}
	return added
}

// open needs ln.mu.
func (ln *lane) open(s *server, c *caller) *batch {
	b := &batch{
		errand: errand{server: s, class: c.class, began: mono.Now()},
		lane:   ln, ops: make([]Op, 0, min(ln.lastOps, fullBatchOps)), gaveWay: make(chan struct{}), deserted: make(chan struct{}),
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

// room needs ln.mu. It finds a batch that takes a call, or nil, and the bytes that the call adds to it.
func (ln *lane) room(w weight) (*batch, int) {
	if b, rest := ln.sharing[w.key], w.bytes-w.keyBytes; b.hasRoom(rest - w.keyBytes) {
		return b, rest
	}
	if b := ln.filling.Load(); b.hasRoom(w.bytes) {
		return b, w.bytes
	}
	return nil, w.bytes
}

// offer needs ln.mu. It lets later readers of a large record find the batch that reads it.
func (ln *lane) offer(b *batch, w weight) {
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
