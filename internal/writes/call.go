package writes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/pubsub"
	"github.com/nearcache/nearcache/remote"
)

var errBusSilent = errors.New("the shard that holds the bus does not answer")

// call is one call of Path.Write. However large, it waits for a silent shard once, and for the bus once.
type call struct {
	path     *Path
	ctx      context.Context
	began    mono.Time
	deadline mono.Time // the caller's, if it has one

	cause       error    // why it is deferred
	unpublished []uint64 // on Cluster the bus comes last, so that it holds up no tombstone
	healthy     bool     // Redis has taken a whole chunk
	dropped     bool

	// For the wait of a strict write.
	receipt pubsub.Receipt // of the last publish
	shards  []link.ShardID // of a Cluster, that have confirmed writes
}

func (c *call) run(writes []remote.Write) error {
	var onlyCopies []*remote.Set
	for i := range writes {
		writes[i].Begin(c.began, true)
		if set := writes[i].Set; set != nil && !set.Guarded {
			onlyCopies = append(onlyCopies, set)
		}
	}
	all := writes
	var overflow, failed []remote.Write
	for len(writes) > 0 && c.cause == nil {
		var chunk []remote.Write
		var bytes int
		chunk, bytes, writes = cut(writes)
		a := c.send(c.patience, bytes, chunk)
		overflow = c.postpone(a.unconfirmed)
		c.path.outbox.supersede(a.confirmed, c.began)
		c.cause, failed = a.cause, a.unconfirmed
		if a.published != nil {
			c.path.outbox.announce(a.applied)
			c.cause = cmp.Or(c.cause, a.published)
		}
	}
	c.press(append(overflow, c.postpone(writes)...), failed)
	c.publish()
	c.awaitStrict(all)
	switch {
	case c.dropped:
		return fmt.Errorf("%w: %w", ErrDropped, c.cause)
	case c.cause != nil:
		return fmt.Errorf("%w: %w", ErrDeferred, c.cause)
	}
	for _, set := range onlyCopies {
		if set.Err != nil {
			return fmt.Errorf("tiered: a value could not be stored, so its key has been deleted: %w", set.Err)
		}
	}
	return nil
}

// tokenBytes is what a namespace adds to the round trips of a value.
const tokenBytes = 128

// cut returns the first chunk of writes, the bytes of its values, and the rest. A value waits for an earlier write to its
// key or its namespaces, since it is stored on what that leaves.
func cut(writes []remote.Write) (chunk []remote.Write, bytes int, rest []remote.Write) {
	invalidated := map[string]bool{}
	follows := func(key string) bool { return invalidated[key] }
	n := 0
	for ; n < len(writes) && n < chunkWrites && bytes < chunkBytes; n++ {
		w := &writes[n]
		if w.Set == nil {
			invalidated[w.Key] = true
			continue
		}
		if follows(w.Key) || slices.ContainsFunc(w.Set.Namespaces, follows) {
			break
		}
		bytes += len(w.Set.Bytes) + tokenBytes*len(w.Set.Namespaces)
	}
	return writes[:n], bytes, writes[n:]
}

// patience is Path.patience, within the caller's deadline.
func (c *call) patience(bytes int) func() time.Duration {
	whole := c.path.patience(bytes)
	if c.deadline == 0 {
		return whole
	}
	return func() time.Duration { return min(whole(), mono.Until(c.deadline)) }
}

func (c *call) send(patience patienceFor, bytes int, chunk []remote.Write) attempt {
	a := c.path.sendAll(c.ctx, patience, bytes, chunk)
	c.healthy = c.healthy || a.cause == nil
	if c.path.opts.Link.Sharded() {
		c.unpublished = append(c.unpublished, a.applied...)
		c.noteShards(a.confirmed)
	} else {
		c.receipt = a.receipt
	}
	return a
}

// postpone hands writes to the outbox, and returns those that did not fit. The drop comes second: a read whose ticket
// survives it must find that Redis is not to be trusted.
func (c *call) postpone(writes []remote.Write) (overflow []remote.Write) {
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

// press is the back-pressure. The caller itself sends what the outbox has no room for, whatever its deadline. Only a
// write that its own shard does not take is widened into a Clear. failed is what the call has just tried in vain.
func (c *call) press(overflow, failed []remote.Write) {
	if len(overflow) == 0 {
		return
	}
	p := c.path
	var unsent []remote.Write
	silent := map[link.ShardID]bool{}
	// A deadline that came first says nothing of the shard, and a Clear costs too much to risk on that.
	if !c.healthy && mono.Since(c.began) >= p.opts.Link.Timeout(link.Write) {
		for _, w := range failed {
			silent[p.shardOf(w)] = true
		}
	}
	hopeless := func(w remote.Write) bool {
		if p.opts.Store.Reachable(&w) && !silent[p.shardOf(w)] {
			return false
		}
		unsent = append(unsent, w)
		return true
	}
	for i := range overflow {
		overflow[i].Defer()
	}
	for len(overflow) > 0 {
		n, wasHealthy := min(len(overflow), chunkWrites), c.healthy
		chunk := slices.DeleteFunc(overflow[:n], hopeless)
		overflow = overflow[n:]
		if len(chunk) == 0 {
			continue
		}
		a := c.send(p.patience, 0, chunk)
		if a.published != nil {
			p.outbox.announce(a.applied)
		}
		for _, w := range c.postpone(a.unconfirmed) {
			silent[p.shardOf(w)], unsent = true, append(unsent, w)
		}
		if c.healthy && !wasHealthy {
			overflow = c.postpone(overflow)
		}
	}
	c.dropped = len(unsent) > 0 && !p.widen(unsent)
}

// publish sends what send has left to it. A call that is deferred anyway leaves that to the outbox.
func (c *call) publish() {
	p := c.path
	for marks := c.unpublished; len(marks) > 0; {
		n, err := min(len(marks), chunkMarks), cmp.Or(c.cause, errBusSilent)
		if c.cause == nil && !p.busSilent.Load() {
			c.receipt, err = p.publish(c.ctx, c.patience(0)(), marks[:n])
		}
		if err != nil {
			c.cause = err
			p.outbox.announce(marks)
			return
		}
		marks = marks[n:]
	}
}
