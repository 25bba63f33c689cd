package chaos

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/semaphore"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

const outboxPoll = 20 * time.Millisecond

var options = tiered.Options{
	Service: service, Tenant: tenantOf, MaxStaleness: maxStaleness, RedisTimeout: redisTimeout, Logger: slog.New(slog.DiscardHandler),
}

// invalidator is what a Cache and a CacheWriter have in common.
type invalidator interface {
	Invalidate(context.Context, string, int64) error
	InvalidateMany(context.Context, map[string]int64) error
	Delete(context.Context, string) error
	DeleteMany(context.Context, []string) error
	MarkDeleted(context.Context, string, int64) error
	Bump(context.Context, ...string) error
	Clear(context.Context) error
}

// sender is an instance or the write-only handle, behind its own proxy.
type sender struct {
	id             int
	checker        *checker
	proxy          *testbed.Proxy
	reach          *reach
	rdb            redis.UniversalClient
	handles        []invalidator // by table
	sessionHandles []invalidator // likewise
	dropTenant     func(context.Context, string) error

	mu       sync.Mutex // guards deferred
	deferred []*write
}

func (r *round) newSender(id int) *sender {
	s := &sender{id: id, checker: r.checker, proxy: testbed.NewProxy(), reach: r.checker.newReach(id)}
	s.rdb = r.servers.Client(testbed.ClientOptions{Proxy: s.proxy, Protocol: 3 - id/2%2})
	s.reach.watch(s.rdb, s.proxy, r.servers.Addrs())
	if r.hook != nil {
		s.rdb.AddHook(r.hook)
	}
	return s
}

func (s *sender) disconnect() {
	s.rdb.Close()
	s.proxy.Close()
}

// returned notes how a write has just ended, and returns the time.
func (s *sender) returned(w *write, key string, err error) mono.Time {
	now := mono.Now()
	switch {
	case err == nil:
		w.acknowledge(now)
	case errors.Is(err, tiered.ErrDeferred):
		w.returned.set(now)
		s.postpone(w)
		s.checker.record(func(f *Findings) { f.DeferredCalls++ })
	case !errors.Is(err, tiered.ErrDropped): // which promises nothing, and binds nobody
		s.checker.wrong("%s of %s failed: %v", w.name, key, err)
	}
	return now
}

func (s *sender) postpone(w *write) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deferred = append(s.deferred, w)
}

// confirmDeferred takes the writes deferred so far as acknowledged if emptied then says so, and reports whether any are left.
func (s *sender) confirmDeferred(emptied func() bool) (left bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.deferred) == 0 || !emptied() {
		return len(s.deferred) > 0
	}
	now := mono.Now()
	for _, w := range s.deferred {
		w.confirmed.set(now)
	}
	s.deferred = slices.Delete(s.deferred, 0, len(s.deferred))
	return false
}

// writer is the write-only handle. It shows nothing of its outbox, so its deferred writes bind once it has closed.
type writer struct {
	*sender
	close func()
}

func (r *round) newWriter() (*writer, error) {
	s := r.newSender(noInstance)
	handle, err := tiered.NewWriter(s.rdb, options)
	if err != nil {
		s.disconnect()
		return nil, err
	}
	s.dropTenant = handle.DropTenant
	for _, t := range r.origin.tables {
		cache, bad := tiered.NewCacheWriter(handle, t.writerOptions())
		s.handles, err = append(s.handles, cache), errors.Join(err, bad)
	}
	for _, t := range r.sessions.tables {
		cache, bad := tiered.NewCacheWriter(handle, t.writerOptions())
		s.sessionHandles, err = append(s.sessionHandles, cache), errors.Join(err, bad)
	}
	return &writer{s, sync.OnceFunc(func() {
		flushed := handle.Close() == nil
		s.confirmDeferred(func() bool { return flushed })
		s.disconnect()
	})}, err
}

// instance is one process of the service. Neighbours differ in schema, as in a rolling deploy.
type instance struct {
	*sender
	blunders
	client   *tiered.Client
	schema   int
	caches   []*tiered.Cache[string, value] // by table
	loaders  []loader
	sessions []*tiered.Cache[string, value] // by their table
	carts    *tiered.Cache[string, []int64]

	waiters *semaphore.Weighted // workers in a write that may wait out a lease

	copiesContexts bool        // with LoadContext
	replicas       *replicaWay // nil if it reads only the primary
}

func (r *round) newInstance(id int) (_ *instance, err error) {
	in := &instance{sender: r.newSender(id), blunders: r.blunders, schema: 1 + id%2, copiesContexts: id%3 == 1}
	in.waiters = semaphore.NewWeighted(int64(r.Workers+2) / 3)
	opts := options
	if in.copiesContexts {
		opts.LoadContext = copyContext
	}
	if id%4 == 3 {
		opts.LocalBytes = 256 << 10 // so that copies are evicted
	}
	if in.replicas = r.newReplicaWay(id); in.replicas != nil {
		opts.Replicas = in.replicas.rdb
	}
	if in.client, err = tiered.New(in.rdb, opts); err != nil {
		in.replicas.close()
		in.disconnect()
		return nil, err
	}
	in.dropTenant = in.client.DropTenant
	in.client.Observe(tiered.Hooks{Start: traceRedis})
	for _, t := range r.origin.tables {
		l := loader{r.origin, t, id, in.schema, in}
		cache, err := tiered.NewCache(in.client, t.options(l))
		if err != nil {
			in.close()
			return nil, err
		}
		in.caches, in.handles, in.loaders = append(in.caches, cache), append(in.handles, cache), append(in.loaders, l)
	}
	for _, t := range r.sessions.tables {
		cache, err := tiered.NewCache(in.client, t.sessionOptions())
		if err != nil {
			in.close()
			return nil, err
		}
		in.sessions, in.sessionHandles = append(in.sessions, cache), append(in.sessionHandles, cache)
	}
	if in.carts, err = tiered.NewCache(in.client, cartOptions); err != nil {
		in.close()
		return nil, err
	}
	return in, nil
}

func (in *instance) outboxEmpty() bool { return in.client.Stats().Outbox == 0 }

func (in *instance) watchOutbox(ctx context.Context) {
	for tasks.Sleep(ctx, outboxPoll) {
		in.confirmDeferred(in.outboxEmpty)
	}
}

func (in *instance) drain(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for in.confirmDeferred(in.outboxEmpty) {
		if !tasks.Sleep(ctx, outboxPoll) {
			return fmt.Errorf("%s still has deferred writes after the last fault: %w", instanceName(in.id), ctx.Err())
		}
	}
	return nil
}

func (in *instance) addStats(f *Findings) {
	for _, stats := range in.client.Stats().Caches {
		f.LocalHits += stats.LocalHits
		f.RedisHits += stats.RedisHits
		f.ReplicaHits += stats.ReplicaHits
		f.Misses += stats.Misses
	}
	f.Strict.add(in.strictStats())
}

func (in *instance) close() {
	_ = in.client.Close() // a round that ends well has closed it already, and looked at the error
	in.replicas.close()
	in.disconnect()
}
