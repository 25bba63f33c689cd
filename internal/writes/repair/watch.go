// Package repair finds the writes that a failover or restore of Redis has undone, and has them repeated. Where they
// cannot be known, it clears the service's caches. internal/writes/README.md describes the rules.
//
// Invariants:
//   - A server whose witness has a trip's number has that trip's writes, since replication keeps order.
//   - A confirmed write stays in the journal until a later trip has shown it to be there for the whole horizon, or the
//     journal is full. The loss of one that has left it clears the caches.
//   - Eviction alone proves no loss, so it never clears a cache.
package repair

import (
	"context"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/logs"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/remote"
)

const (
	// journalBytes bounds the journals of all shards together.
	journalBytes = 16 << 20
	// shallow is how far back a shard may go and still be repaired, besides the gaps between heartbeats.
	shallow = 30 * time.Second

	longestGap = time.Minute
	worriedGap = 250 * time.Millisecond // after a heartbeat has failed
	// maxDoubts stops a slot that never finishes moving, or a witness that is evicted again and again, from having a
	// write repeated for ever.
	maxDoubts = 4

	closePatience = 2 * time.Second
)

// Options is what a Watch works with.
type Options struct {
	Link         *link.Link
	Log          *logs.Logger
	Keys         keys.Service
	MaxStaleness time.Duration
	// Repeat hands writes to the outbox. It must not wait for Redis.
	Repeat func([]remote.Write)
}

// Stats counts a Watch's work.
type Stats struct {
	Repaired, Clears uint64
	JournalBytes     int64
}

// Watch keeps the witnesses of one sender, which is a Client or a Writer. It is safe for concurrent use.
type Watch struct {
	opts      Options
	id        string
	tasks     *tasks.Group
	caches    *caches
	addCaches func()
	listDue   chan struct{}
	farewell  keys.Mark
	idleGap   time.Duration
	busyGap   time.Duration // while there are writes to lose
	horizon   time.Duration

	shards     atomic.Pointer[map[link.ShardID]*shard] // replaced, never changed
	surveying  sync.Mutex                              // guards surveyedAt, and orders changes of shards
	surveyedAt mono.Time

	heard            atomic.Uint64 // marks
	farewellAt       atomic.Int64  // a mono.Time
	repaired, clears atomic.Uint64
	toldOfHindrance  sync.Once
}

// New returns a Watch, which must be started and then stopped.
func New(opts Options) *Watch {
	w := &Watch{opts: opts, id: random(), tasks: tasks.NewGroup(), listDue: make(chan struct{}, 1), addCaches: func() {}}
	w.caches = newCaches(&w.opts)
	w.idleGap, w.busyGap = min(opts.MaxStaleness, longestGap), min(opts.MaxStaleness/3, longestGap)
	w.horizon = shallow + 2*w.idleGap
	// The mark of a record that cannot exist, so that a listener finds nothing to drop.
	own := opts.Keys.Own("pulse")
	w.farewell = keys.KeyMark(keys.CacheMark(own), own)
	w.shards.Store(new(map[link.ShardID]*shard))
	return w
}

func random() string { return strconv.FormatUint(rand.Uint64(), 36) }

// Start begins the heartbeats. addCaches, if not nil, is called now and then to call AddCache.
func (w *Watch) Start(addCaches func()) {
	if addCaches != nil {
		w.addCaches = addCaches
	}
	w.tasks.Go(func(ctx context.Context) {
		w.opts.Link.AwaitRouting(ctx, link.Write, w.opts.Link.Timeout(link.Write))
		w.survey(0)
		for w.opts.Link.Sharded() {
			gap := w.busyGap
			if len(w.current()) == 0 {
				gap = min(gap, worriedGap)
			}
			if !tasks.Sleep(ctx, gap) {
				return
			}
			w.survey(0)
		}
	})
	w.tasks.Go(func(ctx context.Context) {
		for {
			select {
			case <-ctx.Done():
				return
			case <-w.listDue:
				w.listCaches(ctx)
			}
		}
	})
}

func (w *Watch) current() map[link.ShardID]*shard { return *w.shards.Load() }

// doubt repeats writes that may or may not have been lost. Redis skips those that it still has.
func (w *Watch) doubt(writes []remote.Write) (repeated int) {
	writes = slices.DeleteFunc(writes, func(write remote.Write) bool { return write.Doubts >= maxDoubts })
	for i := range writes {
		writes[i].Repeat()
		writes[i].Doubts++
	}
	if len(writes) > 0 {
		w.opts.Repeat(writes)
	}
	return len(writes)
}

// repair repeats what a shard has lost.
func (w *Watch) repair(l loss[remote.Write]) {
	n := len(l.writes)
	if n == 0 {
		return
	}
	if l.gone {
		// Most likely it was evicted. A repeat that found nothing to mend is not repeated again: its tombstones would cause
		// more evictions, and those more repeats.
		l.writes = slices.DeleteFunc(l.writes, func(write remote.Write) bool { return write.Checked && !write.Changed() })
		for i := range l.writes {
			l.writes[i].Checked = true
		}
		n = w.doubt(l.writes)
		w.opts.Log.Log(slog.LevelInfo, "Redis has evicted or flushed this sender's witness; checking its latest writes", slog.Attr{}, slog.Int("writes", n))
	} else {
		for i := range l.writes {
			l.writes[i].Repeat()
			l.writes[i].Doubts, l.writes[i].Checked = 0, false
		}
		w.opts.Repeat(l.writes)
		w.opts.Log.Log(slog.LevelWarn, "Redis has lost writes that it had confirmed; repeating them", slog.Attr{}, slog.Int("writes", n))
	}
	w.repaired.Add(uint64(n))
}

func (w *Watch) clear(why string, since redisTime) {
	w.addCaches()
	w.caches.clear(func(bump *remote.Write) { bump.BeginAt(int64(since)) })
	w.clears.Add(1)
	w.opts.Log.Log(slog.LevelWarn, "clearing the service's caches, unless another instance just has", slog.String("because", why))
}

// ClearAll has every cache of the service cleared of what it holds now.
func (w *Watch) ClearAll() {
	now := mono.Now()
	w.addCaches()
	w.caches.clear(func(bump *remote.Write) { bump.Begin(now, false) })
}

// AddCache notes a cache that a clear must reach, and how long its values may live.
func (w *Watch) AddCache(name string, life time.Duration) {
	w.caches.add(w.opts.Keys.Cache(name).Token, life)
}

func (w *Watch) listCaches(ctx context.Context) {
	w.addCaches()
	w.caches.exchange(ctx, w.opts.Link.Timeout(link.Beat))
}

// Heard takes each mark that comes over the bus.
func (w *Watch) Heard(mark keys.Mark) {
	w.heard.Add(1)
	if mark != w.farewell {
		return
	}
	// From now on only those who live on can tell that this writer's last moments were lost.
	w.farewellAt.Store(int64(mono.Now()))
	for _, s := range w.current() {
		s.beatNow()
	}
}

// Sync waits until each shard has been tried once, and this sender's caches have been listed.
func (w *Watch) Sync(ctx context.Context) {
	if len(w.current()) == 0 {
		w.survey(0)
	}
	for _, s := range w.current() {
		select {
		case <-s.tried:
		case <-ctx.Done():
		case <-w.tasks.Context().Done():
		}
	}
	w.listCaches(ctx)
}

// Check has a heartbeat on each shard that answers, so that whatever is lost by now is in the outbox.
func (w *Watch) Check(ctx context.Context) {
	w.onEach(func(s *shard) {
		if s.hasWrites() {
			s.beat(ctx, beating)
		}
	})
}

// Stop ends the heartbeats with one that says so. If others should hear of that, it returns the mark to publish.
func (w *Watch) Stop(ctx context.Context) (farewell []uint64) {
	w.tasks.Stop(closePatience)
	var noted atomic.Int32 // shards with recent writes whose pulse now says that this sender has left
	written := 0
	for _, s := range w.current() {
		if s.hasWrites() {
			written++
		}
	}
	w.onEach(func(s *shard) {
		if !s.hasWrites() {
			s.beat(ctx, closing)
		} else if p, ok := s.beat(ctx, leaving); ok {
			noted.Add(1)
			s.awaitReplicas(ctx, p.replicas)
		}
	})
	if int(noted.Load()) < written {
		w.opts.Log.Log(slog.LevelWarn, "shutting down while Redis does not answer; if it is failing over, "+
			"nobody will repeat the last writes", slog.Attr{})
	}
	if w.caches.hasCleared() {
		w.listCaches(ctx) // nobody else may know of the loss, and the clear has reached only the caches known so far
	}
	if noted.Load() == 0 {
		return nil
	}
	return []uint64{uint64(w.farewell)}
}

func (w *Watch) onEach(do func(*shard)) {
	var all sync.WaitGroup
	for s := range maps.Values(w.current()) {
		if w.opts.Link.Up(s.pulseKey) {
			all.Go(func() { do(s) })
		}
	}
	all.Wait()
}

// Stats returns the counts since New.
func (w *Watch) Stats() Stats {
	stats := Stats{Repaired: w.repaired.Load(), Clears: w.clears.Load()}
	for _, s := range w.current() {
		stats.JournalBytes += int64(s.journalBytes())
	}
	return stats
}
