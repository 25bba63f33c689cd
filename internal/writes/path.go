// Package writes carries a service's writes to Redis and the bus, and retries those that Redis has not confirmed.
//
// Its invariants:
//
//   - A write takes three steps in order: the tombstone, the drop of this instance's copy, and the publish.
//   - A write that has not been confirmed is in the outbox, or a Clear that covers it is. Until then this instance trusts
//     nothing that Redis holds for its keys. Only a shutdown can drop one.
//   - A write that has been confirmed is in the journal of package repair, which hands it back if Redis loses it.
//   - A call that may cover a strict value returns nil only once every lease has been acknowledged or has ended.
package writes

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/logs"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/internal/writes/repair"
	"github.com/nearcache/nearcache/pubsub"
	"github.com/nearcache/nearcache/remote"
)

// Package tiered exports these, and says what they mean.
var (
	ErrDeferred = errors.New("tiered: invalidation deferred")
	ErrDropped  = errors.New("tiered: invalidation dropped")
	ErrClosed   = errors.New("tiered: client closed")
)

const (
	// A chunk is what one attempt sends. It ends with the write that fills it.
	chunkWrites = 256
	chunkBytes  = 1 << 20
	chunkMarks  = 1024
	// A bump cannot know every cache that shares its namespace, so Redis remembers it for at least this long.
	minBumpHold = time.Minute
)

// Options is what a Path works with.
type Options struct {
	Link   *link.Link
	Store  *remote.Store
	Bus    *pubsub.Bus
	Log    *logs.Logger
	Copies Copies
	Peers  Peers
	// Repair needs no Link, Log or Repeat.
	Repair repair.Options
	// Drop applies a write to what this instance holds.
	Drop func(keys.Mark)
	// Observe is called as a call of Write begins; the function that it returns, as that ends.
	Observe func(ctx context.Context, cache string, writes int) (context.Context, func(error))
}

// Path is the way that all writes of one Client or Writer take. It is safe for concurrent use.
type Path struct {
	// Watch has Path repeat what a failover undoes. Its owner starts it, once Drop may be called.
	Watch *repair.Watch

	opts        Options
	outbox      *outbox
	stopped     atomic.Bool
	underWay    atomic.Int64 // calls of Write
	retrying    *tasks.Group
	busSilent   atomic.Bool  // the last publish waited in vain, so callers leave theirs to the outbox
	longestHold atomic.Int64 // of the caches known here
	repeatedAt  atomic.Int64 // a mono.Time: when Watch last handed writes back

	strict        strictCounts
	toldOfRefusal sync.Once
	replicasMu    sync.Mutex // guards replicas
	replicas      map[link.ShardID]*replication
}

// New returns a Path, which must be shut down.
func New(opts Options) *Path {
	p := &Path{opts: opts, outbox: newOutbox(), retrying: tasks.NewGroup()}
	opts.Repair.Link, opts.Repair.Log, opts.Repair.Repeat = opts.Link, opts.Log, p.repeat
	p.Watch = repair.New(opts.Repair)
	p.NoteHold(minBumpHold)
	p.retrying.Go(p.retryTombstones)
	p.retrying.Go(p.retryPublishes)
	return p
}

// NoteHold has Redis remember later bumps for at least this long.
func (p *Path) NoteHold(hold time.Duration) {
	for {
		if known := p.longestHold.Load(); known >= int64(hold) || p.longestHold.CompareAndSwap(known, int64(hold)) {
			return
		}
	}
}

// Bump makes the write that replaces a token.
func (p *Path) Bump(token string, mark keys.Mark) remote.Write {
	return remote.Write{Key: token, Mark: mark, Bump: true, Hold: time.Duration(p.longestHold.Load())}
}

// Covers reports whether a deferred write makes Redis untrustworthy for a record, and with what floor.
func (p *Path) Covers(ref *remote.Ref, namespaces []string) (remote.Floor, bool) {
	return p.outbox.covers(ref, namespaces)
}

// Deferred is how many writes Redis has yet to confirm.
func (p *Path) Deferred() int { return p.outbox.depth() }

// Write applies writes, in chunks, and may change them.
func (p *Path) Write(ctx context.Context, cache string, writes []remote.Write) (err error) {
	if p.stopped.Load() { // so that calls which are refused cannot keep Shutdown waiting
		return ErrClosed
	}
	p.underWay.Add(1)
	defer p.underWay.Add(-1)
	if p.stopped.Load() {
		return ErrClosed
	}
	ctx, end := p.opts.Observe(ctx, cache, len(writes))
	defer func() { end(err) }()

	// The commit has happened, so a context that is already over does not hold the write back.
	c := call{path: p, ctx: context.WithoutCancel(ctx), began: mono.Now()}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) > 0 {
		c.deadline = mono.Now().Add(min(time.Until(deadline), 24*time.Hour))
	} else if ok && len(writes) > chunkWrites { // the caller waits as long as for one write, not for them all
		c.deadline = mono.Now().Add(p.opts.Link.Timeout(link.Write))
	}
	c.cause = p.opts.Link.AwaitFirstDial(ctx, keysOf(writes))
	return c.run(writes)
}

// keysOf gives the empty key for a bump, which needs every shard.
func keysOf(writes []remote.Write) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := range writes {
			key := writes[i].Key
			if writes[i].Bump {
				key = ""
			}
			if !yield(key) {
				return
			}
		}
	}
}

// repeat takes writes that Redis has lost. They need no room: they come out of the journal, which has its own bound.
func (p *Path) repeat(lost []remote.Write) {
	for i := range lost {
		if lost[i].Bump {
			lost[i].Hold = max(lost[i].Hold, time.Duration(p.longestHold.Load()))
		}
	}
	p.repeatedAt.Store(int64(mono.Now()))
	p.outbox.add(lost, repeatEntries)
	for _, w := range lost {
		if w.Doubts == 0 {
			p.opts.Drop(w.Mark)
		}
	}
}

// widen defers, in place of writes that the outbox has no room for, a Clear of their caches. It reports false if the
// outbox has closed.
func (p *Path) widen(writes []remote.Write) bool {
	service, now := p.opts.Repair.Keys, mono.Now()
	clears, all := map[string]remote.Write{}, false
	for _, w := range writes {
		token := w.Key
		if !w.Bump {
			token = service.CacheTokenOf(w.Key)
		}
		if !service.IsCacheToken(token) {
			all = true // any cache may be in a namespace or a tenant
		} else if _, known := clears[token]; !known {
			bump := p.Bump(token, keys.CacheMark(token))
			bump.Begin(now, false)
			clears[token] = bump
		}
	}
	if all {
		p.Watch.ClearAll()
	}
	p.opts.Log.Log(slog.LevelWarn, "the outbox is full, so the caches of further writes will be cleared once Redis answers", slog.Attr{})
	// There are only as many of these as caches, so they need no bound.
	refused := p.outbox.add(slices.Collect(maps.Values(clears)), math.MaxInt)
	for _, bump := range clears {
		p.opts.Drop(bump.Mark) // reads have trusted Redis until now, and may have kept its old values
	}
	return len(refused) == 0 && !p.outbox.isClosed()
}
