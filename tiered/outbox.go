package tiered

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/mono"
	"github.com/nearcache/nearcache/internal/tasks"
	"github.com/nearcache/nearcache/local"
	"github.com/nearcache/nearcache/remote"
)

const (
	outboxEntries = 1 << 17
	outboxMarks   = 1 << 14
	firstRetry    = 10 * time.Millisecond
	lastRetry     = 250 * time.Millisecond
)

// outbox retries writes that Redis has not confirmed.
type outbox struct {
	service *service
	tasks   *tasks.Group
	wake    chan struct{}
	size    atomic.Int64 // len(entries), so that reads need not lock while it is zero

	mu      sync.RWMutex // guards what follows
	entries map[string]pending
	unsent  map[uint64]uint64 // marks whose tombstones are confirmed but not their publish, to the change that added each
	changes uint64
	closed  bool
}

// pending is every deferred write to one key or namespace, merged.
type pending struct {
	write
	change uint64
}

func newOutbox(s *service) *outbox {
	o := &outbox{service: s, tasks: tasks.NewGroup(), wake: make(chan struct{}, 1)}
	o.tasks.Go(o.run)
	return o
}

// add reports whether there was room for all of writes.
func (o *outbox) add(writes []write) bool {
	var overflow []uint64
	o.change(func() {
		if o.entries == nil {
			o.entries = map[string]pending{}
		}
		for _, w := range writes {
			earlier, merging := o.entries[w.Key]
			if o.closed || !merging && len(o.entries) >= outboxEntries {
				overflow = append(overflow, uint64(w.mark))
				continue
			}
			if !merging {
				earlier.write = w
			}
			o.entries[w.Key] = pending{write{w.Merge(earlier.Write), w.mark}, o.changes}
		}
	})
	if len(overflow) > 0 {
		o.announce(overflow) // their tombstones may have landed
		o.service.log.log(slog.LevelError, "the outbox is full; what dropped writes cover is stale until its TTL", slog.Attr{})
	}
	return len(overflow) == 0
}

// announce queues a publish. Too many collapse into one that drops everything.
func (o *outbox) announce(marks []uint64) {
	const everything = uint64(local.Everything)
	if len(marks) == 0 {
		return
	}
	o.change(func() {
		if _, collapsed := o.unsent[everything]; collapsed || len(o.unsent)+len(marks) > outboxMarks {
			o.unsent = map[uint64]uint64{everything: o.changes}
			return
		}
		if o.unsent == nil {
			o.unsent = map[uint64]uint64{}
		}
		for _, mark := range marks {
			o.unsent[mark] = o.changes
		}
	})
}

func (o *outbox) change(apply func()) {
	o.mu.Lock()
	o.changes++
	apply()
	o.size.Store(int64(len(o.entries)))
	o.mu.Unlock()
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

// covers reports whether a deferred write makes Redis untrustworthy for a record, and with what floor. A bump
// stops doing so once it has replaced the record's own copy of the token, so a dead shard costs only its own keys.
func (o *outbox) covers(ref *remote.Ref, namespaces []string) (floor remote.Floor, covered bool) {
	if o.size.Load() == 0 {
		return floor, false
	}
	o.mu.RLock()
	defer o.mu.RUnlock()
	own, covered := o.entries[ref.Key]
	for i, namespace := range namespaces {
		if bump, ok := o.entries[namespace]; ok && bump.Awaits(ref.Tokens[i]) {
			covered = true
		}
	}
	return own.Floor, covered
}

func (o *outbox) depth() int {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return len(o.entries) + len(o.unsent)
}

func (o *outbox) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-o.wake:
		}
		for retry := firstRetry; o.depth() > 0; retry = min(2*retry, lastRetry) {
			o.retryTombstones(ctx)
			o.retryPublish(ctx)
			if o.depth() > 0 && !tasks.Sleep(ctx, retry) {
				return
			}
		}
	}
}

// retryTombstones skips shards that are down, so that they hold up nobody else's writes.
func (o *outbox) retryTombstones(ctx context.Context) {
	s := o.service
	if !s.link.Sharded() && !s.link.Up("") {
		return
	}
	o.mu.RLock()
	keys := slices.Collect(maps.Keys(o.entries))
	o.mu.RUnlock()
	for chunk := range slices.Chunk(keys, writeChunk) {
		var writes []write
		o.mu.RLock()
		sentAfter := o.changes
		for _, key := range chunk {
			if p := o.entries[key]; s.store.Reachable(p.Write) {
				writes = append(writes, p.write)
			}
		}
		o.mu.RUnlock()
		if len(writes) == 0 {
			continue
		}
		failed := map[string]write{}
		err := s.send(ctx, s.link.Timeout(link.Write), writes, func(unconfirmed []write) {
			for _, w := range unconfirmed {
				failed[w.Key] = w
			}
		})
		o.settle(writes, failed, sentAfter)
		if len(failed) == len(writes) {
			s.log.warn("deferred writes are still unconfirmed", slog.Attr{}, err)
			return
		}
	}
}

// settle retires the writes of an attempt, or for those that failed, notes how far they got.
func (o *outbox) settle(writes []write, failed map[string]write, sentAfter uint64) {
	o.change(func() {
		for _, w := range writes {
			change := o.entries[w.Key].change
			if change > sentAfter {
				continue // a write merged after the attempt was sent needs an attempt of its own
			}
			if rest, ok := failed[w.Key]; ok {
				o.entries[w.Key] = pending{rest, change}
			} else if w.Begun() {
				// It landed piecemeal, so a loader may have built on an old value and stored that under a new token.
				o.entries[w.Key] = pending{o.service.bump(w.Key, w.mark), change}
			} else {
				delete(o.entries, w.Key)
			}
		}
		if len(o.entries) == 0 {
			o.entries = nil // a map keeps its largest size
		}
	})
}

func (o *outbox) retryPublish(ctx context.Context) {
	s := o.service
	o.mu.RLock()
	marks, sentAfter := slices.Collect(maps.Keys(o.unsent)), o.changes
	o.mu.RUnlock()
	for chunk := range slices.Chunk(marks, 4*writeChunk) {
		if s.bus.Publish(ctx, s.link.Timeout(link.Write), chunk) != nil {
			return
		}
		o.change(func() {
			for _, mark := range chunk {
				if o.unsent[mark] <= sentAfter {
					delete(o.unsent, mark)
				}
			}
		})
	}
}

// close keeps retrying until the given time, and returns how many writes are left.
func (o *outbox) close(until mono.Raw) int {
	for o.depth() > 0 && mono.Now().Raw() < until {
		time.Sleep(firstRetry)
	}
	o.change(func() { o.closed = true })
	o.tasks.Stop(closePatience)
	return o.depth()
}
