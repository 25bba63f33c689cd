package writes

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/pubsub"
	"github.com/nearcache/nearcache/remote"
)

const (
	firstRetry = 10 * time.Millisecond
	lastRetry  = 250 * time.Millisecond
)

// whenever calls try after each signal, and again after growing pauses for as long as there is more to do.
func whenever(ctx context.Context, signal <-chan struct{}, more func() bool, try func()) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-signal:
		}
		for pause := firstRetry; more(); pause = min(2*pause, lastRetry) {
			if try(); more() && !tasks.Sleep(ctx, pause) {
				return
			}
		}
	}
}

// shardOf is zero for a write that needs every shard.
func (p *Path) shardOf(w remote.Write) link.ShardID {
	if w.Bump && p.opts.Link.Sharded() {
		return 0
	}
	return p.opts.Link.ShardOf(w.Key)
}

// retryTombstones gives each shard a goroutine, so that a silent one holds up nobody else's writes.
func (p *Path) retryTombstones(ctx context.Context) {
	var busy sync.Map // the shards that have one
	whenever(ctx, p.outbox.added, func() bool { return p.outbox.size.Load() > 0 }, func() {
		if !p.opts.Link.Sharded() {
			if p.opts.Link.Up("") {
				p.retryKeys(ctx, p.outbox.keys())
			}
			return
		}
		byShard := map[link.ShardID][]string{}
		for keys := range slices.Chunk(p.outbox.keys(), chunkWrites) {
			writes, _ := p.outbox.writes(keys)
			for _, w := range writes {
				shard := p.shardOf(w)
				byShard[shard] = append(byShard[shard], w.Key)
			}
		}
		for shard, keys := range byShard {
			if _, taken := busy.LoadOrStore(shard, true); !taken {
				p.retrying.Go(func(ctx context.Context) {
					defer busy.Delete(shard)
					p.retryKeys(ctx, keys)
				})
			}
		}
	})
}

// retryKeys stops at the first chunk that gets nowhere.
func (p *Path) retryKeys(ctx context.Context, all []string) {
	for keys := range slices.Chunk(all, chunkWrites) {
		writes, sentAfter := p.outbox.writes(keys)
		writes = slices.DeleteFunc(writes, func(w remote.Write) bool { return !p.opts.Store.Reachable(&w) })
		if len(writes) == 0 {
			continue
		}
		a := p.send(ctx, p.patience(0), slices.Clone(writes))
		next := map[string]remote.Write{}
		for _, w := range writes {
			if w.Begun() && w.Doubts == 0 { // one that is only in doubt has been confirmed whole
				// It has reached its copies piecemeal, so a loader may have built on an old value and stored that under a new token.
				w.Begin(mono.Now(), false)
				next[w.Key] = w
			}
		}
		p.queue(p.sequels(ctx, p.patience, a.confirmed, false), next)
		for _, w := range a.unconfirmed {
			next[w.Key] = w
		}
		if p.opts.Link.Sharded() || a.published != nil {
			p.outbox.announce(a.applied)
		}
		p.outbox.settle(writes, next, sentAfter)
		if len(a.unconfirmed) == len(writes) {
			if ctx.Err() == nil {
				p.opts.Log.Warn("deferred writes are still unconfirmed", slog.Attr{}, a.cause)
			}
			return
		}
	}
}

// queue leaves sequels to later attempts, so that each waits only for its own shard. A bump's takes the bump's place.
func (p *Path) queue(sequels []remote.Write, next map[string]remote.Write) {
	tombstones := slices.DeleteFunc(sequels, func(w remote.Write) bool {
		if w.Bump {
			next[w.Key] = w
		}
		return w.Bump
	})
	if len(tombstones) == 0 {
		return
	}
	if overflow := p.outbox.add(tombstones, drainingEntries); len(overflow) > 0 {
		p.opts.Log.Log(slog.LevelWarn, "the outbox is full; some key copies are stale until they expire, within MaxStaleness", slog.Attr{})
	}
}

func (p *Path) retryPublishes(ctx context.Context) {
	whenever(ctx, p.outbox.announced, p.outbox.hasUnpublished, func() {
		// While the bus takes them it goes on without a pause, or those of a large call would pile up and collapse.
		for p.outbox.hasUnpublished() {
			marks, sentAfter := p.outbox.unpublished()
			for chunk := range slices.Chunk(marks, chunkMarks) {
				if _, err := p.publish(ctx, p.opts.Link.Timeout(link.Write), chunk); err != nil {
					return
				}
				p.outbox.published(chunk, sentAfter)
			}
		}
	})
}

// publish notes whether the bus is silent. A failure that came at once, or of a caller's haste, does not show that.
func (p *Path) publish(ctx context.Context, patience time.Duration, marks []uint64) (pubsub.Receipt, error) {
	began := mono.Now()
	receipt, err := p.opts.Bus.Publish(ctx, patience, marks)
	if silent := err != nil && mono.Since(began) > p.opts.Link.Timeout(link.Write)/2; silent != p.busSilent.Load() && (silent || err == nil) {
		p.busSilent.Store(silent)
	}
	return receipt, err
}
