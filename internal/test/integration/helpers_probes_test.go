package integration_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

const (
	viaLocal  = tiered.SourceLocal
	viaRedis  = tiered.SourceRedis
	viaOrigin = tiered.SourceOrigin
)

// busKey is where Redis holds the position of the bus.
const busKey = "shop:#bus:0"

var errOriginDown = errors.New("the origin is down")

// recordKey is where Redis holds a product of no tenant.
func recordKey(id int) string { return "shop:product:" + strconv.Itoa(id) }

// inspect describes a product as this instance, and its tenant, see it.
func (in *instance) inspect(id int) tiered.KeyInfo {
	in.t.Helper()
	info, err := in.client.Inspect(in.ctx, "product", tenantOf(in.ctx), strconv.Itoa(id))
	check(in.t, err)
	return info
}

// wantAll settles the fleet, and checks a price on every instance.
func (f *fleet) wantAll(id, price int) {
	f.t.Helper()
	f.settle()
	for _, in := range f.instances {
		in.want(id, price)
	}
}

// share commits a row and gives every instance a local copy of it.
func (f *fleet) share(id, price int) {
	f.t.Helper()
	f.origin.commit(id, price)
	for _, in := range f.instances {
		in.want(id, price)
		in.want(id, price, viaLocal)
	}
}

// redisKeys lists the keys of a single server that match a pattern.
func (f *fleet) redisKeys(pattern string) []string {
	f.t.Helper()
	keys, err := f.admin.Keys(f.t.Context(), pattern).Result()
	check(f.t, err)
	slices.Sort(keys)
	return keys
}

// evict takes keys out of Redis, as its eviction would. They must exist.
func (f *fleet) evict(keys ...string) {
	f.t.Helper()
	removed, err := f.admin.Del(f.t.Context(), keys...).Result()
	check(f.t, err)
	equal(f.t, "keys evicted", int(removed), len(keys))
}

// traffic is what an instance sent to Redis during one call.
type traffic struct {
	commands   []testbed.Command // heartbeats, witnesses, probes and handshakes left out
	roundTrips int               // at least; each command that was left out counts as one less
}

func (tr traffic) named(names ...string) []testbed.Command {
	return slices.DeleteFunc(slices.Clone(tr.commands), func(c testbed.Command) bool { return !testbed.Is(names...)(c) })
}

func (in *instance) trafficOf(call func()) (tr traffic) {
	var mu sync.Mutex
	var commands []testbed.Command
	var others int
	stop := in.proxy.Watch(func(c testbed.Command) {
		mu.Lock()
		defer mu.Unlock()
		if testbed.Is("getex", "position", "del", "time", "hello", "client", "ping", "pulse", "caches", "witness")(c) {
			others++
		} else {
			commands = append(commands, c)
		}
	})
	before := in.proxy.Counts().RoundTrips
	call()
	trips := in.proxy.Counts().RoundTrips - before
	stop()
	mu.Lock()
	defer mu.Unlock()
	return traffic{slices.Clone(commands), int(trips) - others}
}

// loseMessage keeps from in the one message that write publishes.
func (in *instance) loseMessage(write func()) {
	in.t.Helper()
	hold := in.proxy.HoldMessages()
	hear := in.proxy.Deafen()
	write()
	await(in.t, "the message", hold.Reached)
	hear()
	hold.Release()
}

// waiter is a context that tells when its read has been to Redis and now waits for something else, such as a load.
type waiter struct {
	context.Context
	answered atomic.Bool
	waits    func()
}

func (w *waiter) Done() <-chan struct{} {
	if w.answered.Load() {
		w.waits()
	}
	return w.Context.Done()
}

// join starts a read of a key that is being loaded, and returns once that read waits too.
func join[T any](in *instance, read func(context.Context) (T, error)) *future[T] {
	in.t.Helper()
	waiting := make(chan struct{})
	w := &waiter{Context: in.ctx, waits: sync.OnceFunc(func() { close(waiting) })}
	defer in.client.Observe(tiered.Hooks{Start: func(ctx context.Context, op tiered.Operation) (context.Context, func(error)) {
		if ctx != context.Context(w) || op.Kind != tiered.OperationRead {
			return ctx, nil
		}
		w.answered.Store(false)
		return ctx, func(error) { w.answered.Store(true) }
	}})()
	result := later(in.t, func() (T, error) { return read(w) })
	await(in.t, "a read to wait", waiting)
	return result
}

// joinGet is join for one product.
func (in *instance) joinGet(id int) *future[tiered.Entry[product]] {
	in.t.Helper()
	return join(in, func(ctx context.Context) (tiered.Entry[product], error) { return in.cache.GetEntry(ctx, id) })
}

// slowRead starts a read whose load has read the origin, and goes on only when finish is called.
func (f *fleet) slowRead(in *instance, id int) (finish func() tiered.Entry[product]) {
	f.t.Helper()
	g := f.origin.gateNext()
	read := in.getLater(id)
	g.wait()
	return func() tiered.Entry[product] {
		f.t.Helper()
		g.open()
		entry, err := read.result()
		if !errors.Is(err, tiered.ErrNotFound) {
			check(f.t, err)
		}
		return entry
	}
}

// throughFill lets a load go on, and returns once Redis has run its fill.
func (in *instance) throughFill(open func()) {
	in.t.Helper()
	fill := in.proxy.HoldReplies(testbed.Is("fill"))
	open()
	await(in.t, "a fill", fill.Reached)
	fill.Release()
}

// keepBusy calls work with 0, 1, 2... in the background, until stop or the end of the test.
// Unless work sleeps, the test needs real time.
func keepBusy(t *testing.T, work func(n int)) (stop func()) {
	var stopped atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		for n := 0; !stopped.Load(); n++ {
			work(n)
		}
	})
	stop = func() { stopped.Store(true); running.Wait() }
	t.Cleanup(stop)
	return stop
}

// outlast sleeps through a duration that the cache promises to keep to. Redis rounds times to milliseconds, and an
// instance knows its clock only as well as a round trip allows.
func outlast(d time.Duration) { time.Sleep(d + 50*time.Millisecond) }

func wantErrNaming(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Fatalf("got error %v, want one that names %q", err, word)
		}
	}
}

func errOf[T any](_ T, err error) error { return err }

// wantEntry is instance.want for a cache of any type.
func wantEntry[K, V comparable](in *instance, cache *tiered.Cache[K, V], key K, want V, from tiered.Source) {
	in.t.Helper()
	got, err := cache.GetEntry(in.ctx, key)
	if err != nil || got.Value != want || got.Source != from {
		in.t.Fatalf("key %v: got %v from %v, %v; want %v from %v", key, got.Value, got.Source, err, want, from)
	}
}

// lasting completes the options of a test's own cache as newFleet does those of "product".
func lasting[K comparable, V any](opts tiered.CacheOptions[K, V]) tiered.CacheOptions[K, V] {
	opts.Admit, opts.TTL, opts.LocalTTL, opts.NotFoundTTL = tiered.AdmitAll, time.Hour, time.Hour, time.Hour
	return opts
}

// inGroups puts every product in the namespace "all", and in "even" or "odd".
func inGroups(c *config) {
	c.Cache.Namespaces = func(id int) []string { return []string{"all", [...]string{"even", "odd"}[id&1]} }
}

// A writeCase tells the cache of a row that has just been committed.
type writeCase struct {
	name  string
	write func(in *instance, row product) error
}

// keyWrites name the row, and groupWrites something that it is in. Bump needs inGroups.
var (
	keyWrites = []writeCase{
		{"Invalidate", func(in *instance, p product) error { return in.cache.Invalidate(in.ctx, p.ID, p.Version) }},
		{"Delete", func(in *instance, p product) error { return in.cache.Delete(in.ctx, p.ID) }},
		{"Set", func(in *instance, p product) error { return in.cache.Set(in.ctx, p.ID, p) }},
		{"InvalidateMany", func(in *instance, p product) error {
			return in.cache.InvalidateMany(in.ctx, map[int]int64{p.ID: p.Version, 999: 1})
		}},
		{"DeleteMany", func(in *instance, p product) error { return in.cache.DeleteMany(in.ctx, []int{999, p.ID}) }},
	}
	groupWrites = []writeCase{
		{"Bump", func(in *instance, _ product) error { return in.cache.Bump(in.ctx, "all") }},
		{"Clear", func(in *instance, _ product) error { return in.cache.Clear(in.ctx) }},
	}
	allWrites = slices.Concat(keyWrites, groupWrites)
)

// forWrites runs test for each kind of write, on each kind of server. change commits a price and writes it through in.
func forWrites(t *testing.T, writes []writeCase, test func(t *testing.T, f *fleet, change func(in *instance, id, price int)), tweaks ...tweak) {
	forWritesOn(t, onEach, writes, test, tweaks...)
}

// forWritesOn is forWrites with another way to run a fleet, in place of onEach.
func forWritesOn(t *testing.T, on func(*testing.T, int, func(*testing.T, *fleet), ...tweak),
	writes []writeCase, test func(*testing.T, *fleet, func(*instance, int, int)), tweaks ...tweak,
) {
	t.Parallel()
	for _, w := range writes {
		t.Run(w.name, func(t *testing.T) {
			on(t, 2, func(t *testing.T, f *fleet) {
				test(t, f, func(in *instance, id, price int) {
					t.Helper()
					check(t, w.write(in, f.origin.commitAs(tenantOf(in.ctx), id, price)))
				})
			}, append([]tweak{inGroups, maxWait(20 * time.Millisecond)}, tweaks...)...)
		})
	}
}
