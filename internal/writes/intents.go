package writes

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

// renewEvery lets an intent outlast a renewal that is lost.
const renewEvery = remote.IntentLife / 3

// Intents announces writes ahead of their commits. It is safe for concurrent use.
type Intents struct {
	path     *Path
	open     atomic.Int64
	renewals atomic.Uint64
}

// NewIntents returns an Intents that writes through p.
func NewIntents(p *Path) *Intents { return &Intents{path: p} }

// Open is how many keys and namespaces have been announced here, and still wait for their commits.
func (in *Intents) Open() int { return int(in.open.Load()) }

// Renewals is how often an announcement has had to be renewed, because its commit took so long.
func (in *Intents) Renewals() uint64 { return in.renewals.Load() }

// Announcement is the intents of one commit. They are renewed until it is given to Commit or Abandon, and a Shutdown
// waits for that.
type Announcement struct {
	ctx     context.Context
	cache   string
	writes  []remote.Write // one for each key, with no value and no version
	intents []*remote.Intent

	mu      sync.Mutex  // guards renewal
	renewal *time.Timer // nil once it has ended
}

// Announce drops what writes cover, and leaves an intent on each. Its errors are those of Path.Write, and only after
// ErrClosed is there no Announcement.
func (in *Intents) Announce(ctx context.Context, cache string, writes []remote.Write) (*Announcement, error) {
	p := in.path
	p.underWay.Add(1)
	if p.stopped.Load() {
		p.underWay.Add(-1)
		return nil, ErrClosed
	}
	a := &Announcement{ctx: context.WithoutCancel(ctx), cache: cache}
	for _, i := range slices.Sorted(maps.Values(lastOfEach(writes))) {
		w := writes[i]
		w.Set, w.Floor, w.Unversioned, w.Yields = nil, remote.Floor{}, false, false
		a.writes, a.intents = append(a.writes, w), append(a.intents, remote.NewIntent())
	}
	in.open.Add(int64(len(a.intents)))
	a.mu.Lock()
	a.renewal = time.AfterFunc(renewEvery, func() { in.renew(a) })
	a.mu.Unlock()

	// A silent Redis must leave the commit some of its caller's time.
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	return a, in.write(ctx, cache, a.announcing())
}

// lastOfEach gives, for each key, the place of the last write to it.
func lastOfEach(writes []remote.Write) map[string]int {
	last := make(map[string]int, len(writes))
	for i := range writes {
		last[writes[i].Key] = i
	}
	return last
}

func (a *Announcement) announcing() []remote.Write {
	writes, now := slices.Clone(a.writes), mono.Now()
	for i := range writes {
		writes[i].Announce(a.intents[i], now)
	}
	return writes
}

// renew is a whole announcement, since Redis may have evicted the last one.
func (in *Intents) renew(a *Announcement) {
	a.mu.Lock()
	open := a.renewal != nil && !in.path.outbox.isClosed()
	if open {
		a.renewal.Reset(renewEvery)
	}
	a.mu.Unlock()
	if !open {
		return
	}
	in.renewals.Add(1)
	if err := in.write(a.ctx, a.cache, a.announcing()); err != nil {
		in.path.opts.Log.Warn("Redis has not confirmed the renewal of an intent", slog.String("cache", a.cache), err)
	}
}

// Commit is Path.Write for the writes that follow a successful commit. They must include one to each key that was
// announced, the last of which clears its intent.
func (in *Intents) Commit(ctx context.Context, cache string, writes []remote.Write, announced ...*Announcement) error {
	if len(announced) == 0 {
		return in.path.Write(ctx, cache, writes)
	}
	last := lastOfEach(writes)
	for _, a := range announced {
		defer in.end(a)()
		for i := range a.writes {
			writes[last[a.writes[i].Key]].Conclude(a.intents[i], 0)
		}
	}
	return in.write(ctx, cache, writes)
}

// Abandon follows a commit that has failed, and so may still land. It invalidates what was announced, with no version, and
// leaves each intent for its write's Fence. also is sent along. It returns how many writes that made.
func (in *Intents) Abandon(cache string, also []remote.Write, announced ...*Announcement) (int, error) {
	writes, now := also, mono.Now()
	for _, a := range announced {
		defer in.end(a)()
		for i, w := range a.writes {
			w.Unversioned = !w.Bump
			w.Conclude(a.intents[i], now.Add(w.Fence))
			writes = append(writes, w)
		}
	}
	return len(writes), in.write(announced[0].ctx, cache, writes)
}

// end stops the renewals. What it returns lets a Shutdown go on.
func (in *Intents) end(a *Announcement) (done func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.renewal.Stop()
	a.renewal = nil
	in.open.Add(-int64(len(a.intents)))
	return func() { in.path.underWay.Add(-1) }
}

// write is Path.Write, also during a Shutdown that waits for an Announcement. The outbox then sends the writes.
func (in *Intents) write(ctx context.Context, cache string, writes []remote.Write) error {
	p := in.path
	if err := p.Write(ctx, cache, writes); !errors.Is(err, ErrClosed) {
		return err
	}
	now := mono.Now()
	for i := range writes {
		writes[i].Begin(now, false)
	}
	if refused := (&call{path: p, healthy: true}).postpone(writes); len(refused) > 0 {
		return fmt.Errorf("%w: the client has shut down", ErrDropped)
	}
	return fmt.Errorf("%w: the client is shutting down", ErrDeferred)
}
