package counter_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/nearcache/nearcache/counter"
	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

func TestMain(m *testing.M) {
	logging.Disable()
	leaktest.Main(m)
}

const never = time.Hour

var errDown = errors.New("the database is down")

type totals = map[string]int64

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantErr(t *testing.T, got error, want ...error) {
	t.Helper()
	for _, err := range want {
		if !errors.Is(got, err) {
			t.Fatalf("got error %v, want %v", got, err)
		}
	}
}

// database takes each batch once, as a user's Save must, and fails the test if an ID comes with other deltas.
type database[K comparable] struct {
	t *testing.T

	mu      sync.Mutex
	batches map[string]map[K]int64 // all that were offered
	applied map[string]bool
	offers  int
}

func newDatabase[K comparable](t *testing.T) *database[K] {
	return &database[K]{t: t, batches: map[string]map[K]int64{}, applied: map[string]bool{}}
}

func (d *database[K]) see(b counter.Batch[K]) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if before, seen := d.batches[b.ID]; seen && !maps.Equal(before, b.Deltas) {
		d.t.Errorf("batch %s was %v, and is now %v", b.ID, before, b.Deltas)
	}
	if len(b.ID) != 40 || len(b.Deltas) == 0 || len(b.Deltas) > 1000 {
		d.t.Errorf("batch %q has %d keys", b.ID, len(b.Deltas))
	}
	d.batches[b.ID] = maps.Clone(b.Deltas)
	d.offers++
}

func (d *database[K]) save(_ context.Context, b counter.Batch[K]) error {
	d.see(b)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.applied[b.ID] = true
	return nil
}

func (d *database[K]) fail(_ context.Context, b counter.Batch[K]) error {
	d.see(b)
	return errDown
}

func (d *database[K]) offered() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.offers
}

func (d *database[K]) totals() map[K]int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	sums := map[K]int64{}
	for id := range d.applied {
		for key, n := range d.batches[id] {
			if sums[key] += n; sums[key] == 0 {
				delete(sums, key)
			}
		}
	}
	return sums
}

func (d *database[K]) want(want map[K]int64) {
	d.t.Helper()
	if got := d.totals(); !maps.Equal(got, want) {
		if len(got) > 20 {
			d.t.Fatalf("the database's %d totals differ from the %d wanted", len(got), len(want))
		}
		d.t.Fatalf("the database has %v, want %v", got, want)
	}
}

// world is one counter's Redis and database.
type world struct {
	*testing.T
	server testbed.Redis
	client testbed.ClientOptions
	admin  redis.UniversalClient
	name   string
	db     *database[string]
}

func newWorld(t *testing.T, server testbed.Redis) *world {
	return &world{
		T: t, server: server, admin: testbed.Connect(t, server, testbed.ClientOptions{}),
		name: strings.ReplaceAll(t.Name(), "#", "-"), db: newDatabase[string](t),
	}
}

func (w *world) key() string { return "shop:#counter:" + w.name }

func onEach(t *testing.T, test func(*world)) {
	t.Parallel()
	testbed.OnEach(t, func(t *testing.T, server testbed.Redis) { test(newWorld(t, server)) })
}

// instance is a counter behind its own proxy. By default it sends often, and saves only when told.
type instance struct {
	*counter.Counter[string]
	w     *world
	proxy *testbed.Proxy
	rdb   redis.UniversalClient
	log   logBuffer
}

type setup struct {
	counter.Options[string]
	counter.Timing
	proxy *testbed.Proxy
	hook  redis.Hook
}

func saving(save func(context.Context, counter.Batch[string]) error) func(*setup) {
	return func(s *setup) { s.Options.Save = save }
}

func eagerly(s *setup) { s.SaveEvery, s.Lease = 5*time.Millisecond, 100*time.Millisecond }

func onSyncOnly(s *setup) { s.Send = never }

func (w *world) start(changes ...func(*setup)) *instance {
	in := &instance{w: w}
	s := setup{
		Options: counter.Options[string]{
			Service: "shop", Name: w.name, Save: w.db.save, SaveEvery: never, Logger: slog.New(slog.NewTextHandler(&in.log, nil)),
		},
		Timing: counter.Timing{Send: 10 * time.Millisecond, Check: never, Call: never},
		proxy:  testbed.RunProxy(w),
	}
	for _, change := range changes {
		change(&s)
	}
	client := w.client
	client.Proxy = s.proxy
	in.proxy, in.rdb = s.proxy, testbed.Connect(w, w.server, client)
	if s.hook != nil {
		in.rdb.AddHook(s.hook)
	}
	var err error
	in.Counter, err = counter.NewTimed(in.rdb, s.Options, s.Timing)
	must(w, err)
	w.Cleanup(in.Kill)
	return in
}

// patient ends a wait that would otherwise hang the test.
func patient(tb testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	tb.Cleanup(cancel)
	return ctx
}

func brief(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func (in *instance) add(key string, n int64) {
	in.w.Helper()
	must(in.w, in.Add(key, n))
}

func (in *instance) sync() {
	in.w.Helper()
	must(in.w, in.Sync(patient(in.w)))
}

func (in *instance) send(key string, n int64) {
	in.w.Helper()
	in.add(key, n)
	in.sync()
}

func (in *instance) shutdown() {
	in.w.Helper()
	must(in.w, in.Shutdown(patient(in.w)))
}

func (in *instance) wantPending(key string, want int64) {
	in.w.Helper()
	if got, err := in.Pending(patient(in.w), key); err != nil || got != want {
		in.w.Fatalf("%q has %d pending (%v), want %d", key, got, err, want)
	}
}

// saveAll returns once Redis has nothing unsaved.
func (in *instance) saveAll() {
	in.w.Helper()
	in.Hurry()
	in.w.awaitSaved()
}

func (w *world) awaitSaved() {
	w.Helper()
	testbed.Eventually(w, "Redis to hold nothing unsaved", func() bool {
		return strings.HasPrefix(w.admin.HGet(w.Context(), w.key(), "#").Val(), "nc1|0|")
	})
}

func (in *instance) wantAlarms(losses, repeats uint64) {
	in.w.Helper()
	if s := in.Stats(); s.Losses != losses || s.Repeats != repeats {
		in.w.Fatalf("got %d losses and %d repeats, want %d and %d\n%s", s.Losses, s.Repeats, losses, repeats, in.log.String())
	}
}

func await[T any](tb testing.TB, from <-chan T) T {
	tb.Helper()
	select {
	case v := <-from:
		return v
	case <-time.After(time.Minute):
		tb.Fatal("a step was never reached")
		panic("unreachable")
	}
}

type logBuffer struct {
	mu   sync.Mutex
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

// hook is a go-redis hook around single commands.
type hook func(ctx context.Context, cmd redis.Cmder, next redis.ProcessHook) error

func (hook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (hook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h hook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { return h(ctx, cmd, next) }
}
