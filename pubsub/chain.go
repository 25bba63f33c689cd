package pubsub

import (
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/nearcache/nearcache/internal/run/mono"
)

const (
	// remembered is how many messages may overtake a heartbeat's reply without wasting it.
	remembered = 1024
	maxPending = 64
	// Just after subscribing, what has not arrived was most likely sent too early, and is not waited for long.
	gapPatience = 200 * time.Millisecond
)

// beat is a position, and a time before it was read.
type beat struct {
	position
	at mono.Time
}

// trace is what is remembered of a position.
type trace struct {
	name uint64 // a hash
	at   uint64
}

func traceOf(p position) trace {
	name, at := p.batch()
	return trace{xxhash.Sum64String(name), at}
}

// chain decides when to vouch and when to give up. It does no I/O, and is not safe for concurrent use.
//
// Its invariant: for every position in heard, each write up to it has been dropped, singly or by a flush.
type chain struct {
	Events
	maxStaleness time.Duration

	head    position
	heard   [remembered]trace // by seq
	jumped  bool              // head came from a heartbeat, so earlier messages may still arrive
	pending []beat            // read, but not heard yet

	provenAt     mono.Time // of the last heartbeat that was heard
	progressAt   mono.Time
	flushedAt    mono.Time
	subscribedAt mono.Time
}

func (c *chain) has(p position) bool {
	heard, wanted := c.heard[p.seq%remembered], traceOf(p)
	return heard.name == wanted.name && heard.at >= wanted.at
}

func (c *chain) advance(p position) {
	c.head, c.heard[p.seq%remembered] = p, traceOf(p)
}

// restart gives up on what came before p.
func (c *chain) restart(p position, why string, now mono.Time) {
	if c.head.id == "" {
		why = ""
	}
	c.Flush(why)
	c.advance(p)
	c.pending, c.flushedAt = c.pending[:0], now
}

func (c *chain) vouch(b beat) {
	c.provenAt = max(c.provenAt, b.at)
	c.Vouch(c.provenAt.Add(c.maxStaleness))
}

// hear takes a message whose marks have been dropped.
func (c *chain) hear(m message, now mono.Time) {
	c.progressAt = now
	switch {
	case c.head.id != "" && m.previous == c.head.id:
		c.advance(m.position)
	case c.head.held() && traceOf(m.position).name == traceOf(c.head).name: // it had jumped into this message's batch
		c.advance(m.position)
	case c.jumped && m.sameEpoch(c.head) && m.seq <= c.head.seq:
		return
	default:
		c.restart(m.position, "a message was lost", now)
	}
	c.jumped = false
	for i, b := range slices.Backward(c.pending) {
		if c.has(b.position) {
			c.vouch(b)
			c.pending = slices.Delete(c.pending, 0, i+1)
			break
		}
	}
}

// read takes a heartbeat, and reports whether the subscription seems deaf.
func (c *chain) read(b beat, now mono.Time) (deaf bool) {
	switch {
	case c.has(b.position):
	case c.flushedAt > b.at:
		return false // the flush has covered it, and it may be older than head
	case !b.sameEpoch(c.head):
		c.restart(b.position, "Redis lost the bus position", now)
		c.jumped = true
	case c.stuck(now):
		deaf = !c.justSubscribed()
		c.restart(b.position, "messages did not arrive", now)
		c.jumped = true
	default:
		if len(c.pending) < maxPending {
			c.pending = append(c.pending, b)
		}
		return false
	}
	c.pending = c.pending[:0]
	c.vouch(b)
	return deaf
}

func (c *chain) justSubscribed() bool { return c.subscribedAt > max(c.provenAt, c.progressAt) }

func (c *chain) stuck(now mono.Time) bool {
	if len(c.pending) == 0 {
		return false
	}
	since := max(c.pending[0].at, c.progressAt)
	return now.Sub(since) >= c.maxStaleness || c.justSubscribed() && now.Sub(since) >= gapPatience
}

// caughtUp reports whether every write up to p, which was read before a given time, has been dropped.
func (c *chain) caughtUp(p position, readBy mono.Time) bool {
	return c.has(p) || c.flushedAt > readBy || c.provenAt > readBy
}
