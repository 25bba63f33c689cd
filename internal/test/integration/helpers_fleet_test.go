package integration_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/internal/test/piped"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func TestMain(m *testing.M) {
	logging.Disable()
	testbed.Overlap(8)
	leaktest.Main(m)
}

// patience is how long a test waits for what must happen. It is long because test machines are busy.
const patience = time.Minute

// config is everything that one instance is made from.
type config struct {
	Index   int // of the instance in its fleet
	Options tiered.Options
	Client  testbed.ClientOptions
	Hook    redis.Hook
	Cache   tiered.CacheOptions[int, product]
}

// A tweak changes an instance's config. Those of newFleet apply to every instance, and those of add come after.
type tweak = func(*config)

func maxStaleness(d time.Duration) tweak { return func(c *config) { c.Options.MaxStaleness = d } }
func redisTimeout(d time.Duration) tweak { return func(c *config) { c.Options.RedisTimeout = d } }
func maxWait(d time.Duration) tweak      { return func(c *config) { c.Cache.MaxWait = d } }
func admit(a tiered.Admission) tweak     { return func(c *config) { c.Cache.Admit = a } }
func unversioned(c *config)              { c.Cache.Version = nil }
func noLoader(c *config)                 { c.Cache.Load, c.Cache.LoadMany = nil, nil }

func tenanted(c *config) { c.Options.Tenant, c.Cache.Scope = tenantOf, tiered.ScopeTenant }

// fleet is several instances of the service "shop", on one Redis and one origin.
type fleet struct {
	t         *testing.T
	redis     testbed.Redis
	admin     redis.UniversalClient // goes through no proxy
	origin    *origin
	instances []*instance
	tweaks    []tweak
}

// instance is one process of the service, with the cache "product", behind a proxy of its own.
type instance struct {
	t      *testing.T
	ctx    context.Context // what the helpers below pass to the cache
	client *tiered.Client
	cache  *tiered.Cache[int, product]
	rdb    redis.UniversalClient
	proxy  *testbed.Proxy
	logs   *logBuffer
}

// newFleet starts n connected instances. Unless tweaked, they admit every key and nothing times out or expires within
// a test, so a local copy goes only because a write was heard, and heartbeats are too rare to disturb a count.
func newFleet(t *testing.T, r testbed.Redis, n int, tweaks ...tweak) *fleet {
	t.Helper()
	f := &fleet{t: t, redis: r, admin: testbed.Connect(t, r, testbed.ClientOptions{}), origin: newOrigin(t), tweaks: tweaks}
	for range n {
		f.add()
	}
	return f
}

// onEach runs test in parallel with others, on miniredis and on a real server, with a fleet of n. On miniredis the
// clock is fake: see testbed.InBubble for what that rules out.
func onEach(t *testing.T, n int, test func(*testing.T, *fleet), tweaks ...tweak) {
	t.Helper()
	t.Parallel()
	testbed.OnEachBubbled(t, func(t *testing.T, r testbed.Redis) { test(t, newFleet(t, r, n, tweaks...)) })
}

// inBubble is onEach without the real server.
func inBubble(t *testing.T, n int, test func(*testing.T, *fleet), tweaks ...tweak) {
	t.Helper()
	t.Parallel()
	testbed.InBubble(t, func(t *testing.T, r testbed.Redis) { test(t, newFleet(t, r, n, tweaks...)) })
}

// onEachInRealTime is onEach for a test that a fake clock rules out.
func onEachInRealTime(t *testing.T, n int, test func(*testing.T, *fleet), tweaks ...tweak) {
	t.Helper()
	t.Parallel()
	testbed.OnEach(t, func(t *testing.T, r testbed.Redis) { test(t, newFleet(t, r, n, tweaks...)) })
}

// add starts one more instance, and waits until it is connected.
func (f *fleet) add(tweaks ...tweak) *instance {
	f.t.Helper()
	in := f.start(tweaks...)
	in.settle()
	return in
}

// start is add without the wait. A tweak may put a fault on c.Client.Proxy, which then precedes New.
func (f *fleet) start(tweaks ...tweak) *instance {
	f.t.Helper()
	logs := new(logBuffer)
	c := config{
		Index:  len(f.instances),
		Client: testbed.ClientOptions{Proxy: testbed.RunProxy(f.t)},
		Options: tiered.Options{
			Service: "shop", LocalBytes: 8 << 20, MaxStaleness: 10 * time.Minute, RedisTimeout: 20 * time.Second,
			Logger: slog.New(slog.NewTextHandler(logs, &slog.HandlerOptions{Level: slog.LevelDebug})),
		},
		Cache: tiered.CacheOptions[int, product]{
			Name: "product", Load: f.origin.load, LoadMany: f.origin.loadMany, Version: func(p product) int64 { return p.Version },
			Admit: tiered.AdmitAll, TTL: time.Hour, LocalTTL: time.Hour, NotFoundTTL: time.Hour, FenceTTL: time.Hour,
			LoadTimeout: 2 * patience,
		},
	}
	for _, change := range slices.Concat(f.tweaks, tweaks) {
		change(&c)
	}
	in := &instance{t: f.t, ctx: f.t.Context(), rdb: testbed.Connect(f.t, f.redis, c.Client), proxy: c.Client.Proxy, logs: logs}
	if c.Hook != nil {
		in.rdb.AddHook(c.Hook)
	}
	var err error
	in.client, err = tiered.New(in.rdb, c.Options)
	check(f.t, err)
	f.t.Cleanup(func() {
		if in.proxy != nil {
			in.proxy.Heal()
		}
		if f.t.Failed() {
			f.t.Logf("instance %d: %+v\n%s", c.Index, in.client.Stats(), logs)
		}
		_ = in.client.Close() // a test that cares about what Close reports calls it itself
	})
	in.cache = newCache(in, c.Cache)
	f.instances = append(f.instances, in)
	return in
}

// newCache adds a cache of any type to an instance.
func newCache[K comparable, V any](in *instance, opts tiered.CacheOptions[K, V]) *tiered.Cache[K, V] {
	in.t.Helper()
	cache, err := tiered.NewCache(in.client, opts)
	check(in.t, err)
	return cache
}

// pair returns the first two instances.
func (f *fleet) pair() (a, b *instance) { return f.instances[0], f.instances[1] }

// settle waits until every instance has heard every write that has returned.
func (f *fleet) settle() {
	f.t.Helper()
	for _, in := range f.instances {
		in.settle()
	}
}

func (in *instance) settle() {
	in.t.Helper()
	piped.Tick() // or a heartbeat from before a write would seem as new as it
	ctx, cancel := context.WithTimeout(in.ctx, patience)
	defer cancel()
	check(in.t, in.client.WaitConnected(ctx))
}

// as is the same instance, acting for a tenant.
func (in *instance) as(tenant string) *instance {
	acting := *in
	acting.ctx = withTenant(in.ctx, tenant)
	return &acting
}

// get reads a key that must exist.
func (in *instance) get(id int) tiered.Entry[product] {
	in.t.Helper()
	entry, err := in.cache.GetEntry(in.ctx, id)
	check(in.t, err)
	return entry
}

// want reads a key and checks its price, and that it came from one of the given tiers, if any are given.
func (in *instance) want(id, price int, from ...tiered.Source) {
	in.t.Helper()
	if got := in.get(id); got.Value.Price != price || len(from) > 0 && !slices.Contains(from, got.Source) {
		in.t.Fatalf("product %d: got price %d from %v, want %d from %v", id, got.Value.Price, got.Source, price, from)
	}
}

// wantNotFound is want for a key that does not exist.
func (in *instance) wantNotFound(id int, from ...tiered.Source) {
	in.t.Helper()
	got, err := in.cache.GetEntry(in.ctx, id)
	if !errors.Is(err, tiered.ErrNotFound) || len(from) > 0 && !slices.Contains(from, got.Source) {
		in.t.Fatalf("product %d: got %+v, %v; want ErrNotFound from %v", id, got, err, from)
	}
}

// getLater starts a read in the background.
func (in *instance) getLater(id int) *future[tiered.Entry[product]] {
	return later(in.t, func() (tiered.Entry[product], error) { return in.cache.GetEntry(in.ctx, id) })
}

// update commits a price to the origin and invalidates it through in, as in's tenant. It returns the new row.
func (f *fleet) update(in *instance, id, price int) product {
	f.t.Helper()
	row := f.origin.commitAs(tenantOf(in.ctx), id, price)
	check(f.t, in.cache.Invalidate(in.ctx, id, row.Version))
	return row
}

// future is a call that runs in the background.
type future[T any] struct {
	t     *testing.T
	done  chan struct{}
	value T
	err   error
}

func later[T any](t *testing.T, call func() (T, error)) *future[T] {
	f := &future[T]{t: t, done: make(chan struct{})}
	go func() {
		defer close(f.done)
		f.value, f.err = call()
	}()
	return f
}

// laterErr is later for a call that returns only an error.
func laterErr(t *testing.T, call func() error) *future[struct{}] {
	return later(t, func() (struct{}, error) { return struct{}{}, call() })
}

func (f *future[T]) result() (T, error) {
	f.t.Helper()
	await(f.t, "a call to return", f.done)
	return f.value, f.err
}

// must is result for a call that must succeed.
func (f *future[T]) must() T {
	f.t.Helper()
	value, err := f.result()
	check(f.t, err)
	return value
}

func await(t *testing.T, what string, done <-chan struct{}) {
	t.Helper()
	select {
	case <-done:
	case <-time.After(patience):
		t.Fatalf("gave up waiting for %s", what)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func wantErr(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

// logBuffer holds what an instance has logged, as text.
type logBuffer struct {
	mu   sync.Mutex // guards text
	text bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *logBuffer) contains(text string) bool { return strings.Contains(l.String(), text) }
