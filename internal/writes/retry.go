package writes

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/tasks"
)

const (
	firstRetry = 10 * time.Millisecond
	lastRetry  = 250 * time.Millisecond
)

// retry empties the outbox, whenever it holds anything.
func (p *Path) retry(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.outbox.changed:
		}
		for pause := firstRetry; p.outbox.depth() > 0; pause = min(2*pause, lastRetry) {
			p.retryTombstones(ctx)
			p.retryPublish(ctx)
			if p.outbox.depth() > 0 && !tasks.Sleep(ctx, pause) {
				return
			}
		}
	}
}

// retryTombstones skips shards that are down, so that they hold up nobody else's writes.
func (p *Path) retryTombstones(ctx context.Context) {
	if !p.opts.Link.Sharded() && !p.opts.Link.Up("") {
		return
	}
	for keys := range slices.Chunk(p.outbox.keys(), chunkSize) {
		writes, sentAfter := p.outbox.writes(keys)
		if writes = slices.DeleteFunc(writes, func(w Write) bool { return !p.opts.Store.Reachable(w.Write) }); len(writes) == 0 {
			continue
		}
		next := map[string]Write{}
		for _, w := range writes {
			if w.Begun() {
				// It reaches its copies piecemeal, so a loader may have built on an old value and stored that under a new token.
				next[w.Key] = p.Bump(w.Key, w.Mark)
			}
		}
		failures := 0
		err := p.send(ctx, p.opts.Link.Timeout(link.Write), writes, func(failed []Write) {
			failures = len(failed)
			for _, w := range failed {
				next[w.Key] = w
			}
		})
		p.outbox.settle(writes, next, sentAfter)
		if failures == len(writes) {
			p.opts.Log.Warn("deferred writes are still unconfirmed", slog.Attr{}, err)
			return
		}
	}
}

func (p *Path) retryPublish(ctx context.Context) {
	marks, sentAfter := p.outbox.unpublished()
	for chunk := range slices.Chunk(marks, 4*chunkSize) {
		if p.opts.Bus.Publish(ctx, p.opts.Link.Timeout(link.Write), chunk) != nil {
			return
		}
		p.outbox.published(chunk, sentAfter)
	}
}
