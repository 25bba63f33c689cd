package writes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
)

var errBusSilent = errors.New("the shard that holds the bus does not answer")

// call is one call of Path.Write. However large, it waits for a silent shard once, and for the bus once.
type call struct {
	path     *Path
	ctx      context.Context
	deadline mono.Time // the caller's, if it has one

	cause       error    // why it is deferred
	unpublished []uint64 // on Cluster the bus comes last, so that it holds up no tombstone
	healthy     bool     // Redis has taken a whole chunk
	dropped     bool
}

func (c *call) run(writes []Write) error {
	var overflow []Write
	for len(writes) > 0 && c.cause == nil {
		var chunk []Write
		var bytes int
		chunk, bytes, writes = cut(writes)
		a := c.send(c.prepare(c.patience(bytes), chunk), func() time.Duration { return c.patience(0) }, chunk)
		overflow = c.postpone(a.unconfirmed)
		if c.cause = a.cause; a.published != nil {
			c.path.outbox.announce(a.applied)
			c.cause = cmp.Or(c.cause, a.published)
		}
	}
	c.press(append(overflow, c.postpone(writes)...))
	c.publish()
	switch {
	case c.dropped:
		return fmt.Errorf("%w: %w", ErrDropped, c.cause)
	case c.cause != nil:
		return fmt.Errorf("%w: %w", ErrDeferred, c.cause)
	}
	return nil
}

// cut returns the first chunk of writes, the bytes of its values, and the rest.
func cut(writes []Write) (chunk []Write, bytes int, rest []Write) {
	n := 0
	for ; n < len(writes) && n < chunkWrites && bytes < chunkBytes; n++ {
		if v := writes[n].Value; v != nil {
			bytes += len(v.Bytes)
		}
	}
	return writes[:n], bytes, writes[n:]
}

func (c *call) patience(bytes int) time.Duration {
	patience := c.path.opts.Link.Patience(link.Write, bytes)
	if c.deadline != 0 {
		patience = min(patience, mono.Until(c.deadline))
	}
	return patience
}

// prepare gets what writes need from Redis before they are sent, and returns the patience that is left.
func (c *call) prepare(patience time.Duration, writes []Write) time.Duration {
	opts := &c.path.opts
	storing := slices.ContainsFunc(writes, func(w Write) bool { return w.Value != nil })
	if !storing && !opts.Link.Sharded() {
		return patience
	}
	until := mono.Now().Add(patience)
	opts.Link.AwaitRouting(c.ctx, link.Write, patience)
	if storing {
		stamp(c.ctx, opts.Store, until, writes)
	}
	return mono.Until(until)
}

func (c *call) send(patience time.Duration, later func() time.Duration, chunk []Write) attempt {
	a := c.path.sendAll(c.ctx, patience, later, chunk)
	c.healthy = c.healthy || a.cause == nil
	if c.path.opts.Link.Sharded() {
		c.unpublished = append(c.unpublished, a.applied...)
	}
	return a
}

// postpone hands writes to the outbox, and returns those that did not fit. The drop comes second: a read whose ticket
// survives it must find that Redis is not to be trusted.
func (c *call) postpone(writes []Write) (overflow []Write) {
	room := outboxEntries
	if c.healthy {
		room = drainingEntries
	}
	for chunk := range slices.Chunk(writes, chunkWrites) { // readers need the outbox's lock too
		overflow = append(overflow, c.path.outbox.add(chunk, room)...)
		for _, w := range chunk {
			c.path.opts.Drop(w.Mark)
		}
	}
	return overflow
}

// press is the back-pressure. The caller itself sends what the outbox has no room for, whatever its deadline, so a
// write is dropped only if its own shard does not take it.
func (c *call) press(overflow []Write) {
	p := c.path
	patience := func() time.Duration { return p.opts.Link.Timeout(link.Write) }
	var lost []uint64
	silent := map[link.ShardID]bool{}
	hopeless := func(w Write) bool {
		if p.opts.Store.Reachable(w.Write) && !silent[p.shardOf(w)] {
			return false
		}
		lost = append(lost, uint64(w.Mark))
		return true
	}
	for len(overflow) > 0 {
		n, wasHealthy := min(len(overflow), chunkWrites), c.healthy
		chunk := slices.DeleteFunc(overflow[:n], hopeless)
		if overflow = overflow[n:]; len(chunk) == 0 {
			continue
		}
		a := c.send(patience(), patience, chunk)
		if a.published != nil {
			p.outbox.announce(a.applied)
		}
		for _, w := range c.postpone(a.unconfirmed) {
			silent[p.shardOf(w)], lost = true, append(lost, uint64(w.Mark))
		}
		if c.healthy && !wasHealthy {
			overflow = c.postpone(overflow)
		}
	}
	if c.dropped = len(lost) > 0; c.dropped {
		p.outbox.announce(lost) // their tombstones may have reached Redis
		p.opts.Log.Log(slog.LevelError, "the outbox is full; what dropped writes cover is stale until its TTL", slog.Attr{})
	}
}

// publish sends what send has left to it. A call that is deferred anyway leaves that to the outbox.
func (c *call) publish() {
	p := c.path
	for marks := c.unpublished; len(marks) > 0; {
		n, err := min(len(marks), chunkMarks), cmp.Or(c.cause, errBusSilent)
		if c.cause == nil && !p.busSilent.Load() {
			err = p.publish(c.ctx, c.patience(0), marks[:n])
		}
		if err != nil {
			c.cause = err
			p.outbox.announce(marks)
			return
		}
		marks = marks[n:]
	}
}
