package writes

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

const (
	outboxEntries = 1 << 17
	// A call that Redis is answering may leave more, since they will soon be gone.
	drainingEntries = 2 * outboxEntries
	// The journal holds fewer than outboxEntries, so what it repeats always fits.
	repeatEntries = drainingEntries + 2*outboxEntries
	outboxMarks   = 1 << 14
)

// outbox holds the writes that Redis has not confirmed. It does no I/O.
type outbox struct {
	added, announced chan struct{}
	size             atomic.Int64 // len(entries), so that reads need not lock while it is zero

	mu      sync.RWMutex // guards what follows
	entries map[string]pending
	unsent  map[uint64]uint64 // marks whose tombstones are confirmed but not their publish, to the change that added each
	changes uint64
	closed  bool
}

// pending is every deferred write to one key or namespace, merged.
type pending struct {
	write  remote.Write
	change uint64
}

func newOutbox() *outbox {
	return &outbox{added: make(chan struct{}, 1), announced: make(chan struct{}, 1)}
}

// add takes writes until it has room entries, and returns the rest. A Set becomes an invalidation.
func (o *outbox) add(writes []remote.Write, room int) (overflow []remote.Write) {
	o.change(func() {
		if o.entries == nil {
			o.entries = map[string]pending{}
		}
		for _, w := range writes {
			w.Defer()
			earlier, merging := o.entries[w.Key]
			if o.closed || !merging && len(o.entries) >= room {
				overflow = append(overflow, w)
				continue
			}
			if merging {
				w.Merge(&earlier.write)
			}
			o.entries[w.Key] = pending{w, o.changes}
		}
	})
	signal(o.added)
	return overflow
}

// supersede retires what waits for keys that have just been Set, by a call that began at a given time. Redis would skip
// it, but until then this instance would not read the new values.
func (o *outbox) supersede(confirmed []remote.Write, began mono.Time) {
	if o.size.Load() == 0 {
		return
	}
	o.change(func() {
		for i := range confirmed {
			entry, waits := o.entries[confirmed[i].Key]
			if waits && confirmed[i].Supersedes(began, &entry.write) {
				delete(o.entries, confirmed[i].Key)
			}
		}
	})
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// announce queues a publish. Too many collapse into one that drops everything.
func (o *outbox) announce(marks []uint64) {
	const everything = uint64(keys.Everything)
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
	signal(o.announced)
}

func (o *outbox) change(apply func()) {
	o.mu.Lock()
	o.changes++
	apply()
	o.size.Store(int64(len(o.entries)))
	o.mu.Unlock()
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
	covered = covered && own.write.Doubts == 0
	for i, namespace := range namespaces {
		if bump, ok := o.entries[namespace]; ok && bump.write.Doubts == 0 && bump.write.Awaits(ref.Tokens[i]) {
			covered = true
		}
	}
	return own.write.Floor, covered
}

func (o *outbox) depth() int {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return len(o.entries) + len(o.unsent)
}

func (o *outbox) keys() []string {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return slices.Collect(maps.Keys(o.entries))
}

// writes returns what waits for keys, and the last change that it includes.
func (o *outbox) writes(keys []string) (writes []remote.Write, change uint64) {
	o.mu.RLock()
	defer o.mu.RUnlock()
	for _, key := range keys {
		if entry, ok := o.entries[key]; ok {
			writes = append(writes, entry.write)
		}
	}
	return writes, o.changes
}

// settle retires the writes of an attempt, but for those that have something to do next.
func (o *outbox) settle(writes []remote.Write, next map[string]remote.Write, sentAfter uint64) {
	o.change(func() {
		for _, w := range writes {
			entry, ok := o.entries[w.Key]
			change := entry.change
			if !ok || change > sentAfter {
				continue // a write merged after the attempt was sent needs an attempt of its own
			}
			if rest, ok := next[w.Key]; ok {
				o.entries[w.Key] = pending{rest, change}
			} else {
				delete(o.entries, w.Key)
			}
		}
		if len(o.entries) == 0 {
			o.entries = nil // a map keeps its largest size
		}
	})
}

func (o *outbox) hasUnpublished() bool {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return len(o.unsent) > 0
}

// unpublished returns the marks that wait, and the last change that they include.
func (o *outbox) unpublished() (marks []uint64, change uint64) {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return slices.Collect(maps.Keys(o.unsent)), o.changes
}

func (o *outbox) published(marks []uint64, sentAfter uint64) {
	o.change(func() {
		for _, mark := range marks {
			if o.unsent[mark] <= sentAfter {
				delete(o.unsent, mark)
			}
		}
	})
}

func (o *outbox) close() { o.change(func() { o.closed = true }) }

func (o *outbox) isClosed() bool {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return o.closed
}
