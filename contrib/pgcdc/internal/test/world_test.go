package pgcdc_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/nearcache/nearcache/contrib/pgcdc"
	"github.com/nearcache/nearcache/contrib/pgcdc/internal/pace"
	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/internal/test/pgtest"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const (
	service  = "shop"
	products = `
		CREATE TABLE products (id bigint PRIMARY KEY, price int NOT NULL DEFAULT 0, category text DEFAULT 'toys', version bigint DEFAULT 1);
		INSERT INTO products (id) SELECT generate_series(1, 5);`
	raise = `UPDATE products SET price = price + 1, version = version + 1 `
)

var (
	productRule = pgcdc.Rule{Table: "products", Cache: "product", Key: []string{"id"}, Version: "version", FenceTTL: time.Hour}
	listRule    = pgcdc.Rule{Table: "products", Cache: "list", Namespaces: []string{"category:{category}"}}
	five        = []int{1, 2, 3, 4, 5}
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// world is PostgreSQL, Redis and one instance of a service. Followers reach Redis through proxy.
type world struct {
	t          *testing.T
	pg         *pgtest.Server
	redis      testbed.Redis
	proxy      *testbed.Proxy
	login      testbed.ClientOptions // of followers
	client     *tiered.Client
	watchEvery time.Duration // by default never, so that only the log can pass a test
	holdBack   time.Duration // by default none, so that the slot soon shows what is done
	stallAfter time.Duration
}

type tenantKey struct{}

func newWorld(t *testing.T, schema string, settings ...string) *world {
	t.Helper()
	t.Parallel()
	return newWorldOn(t, testbed.RunServer(t), schema, settings...)
}

func newWorldOn(t *testing.T, redis testbed.Redis, schema string, settings ...string) *world {
	t.Helper()
	pg := pgtest.Run(t, append([]string{"wal_level = logical", "autovacuum = off"}, settings...)...)
	w := &world{t: t, pg: pg, redis: redis, proxy: testbed.RunProxy(t), watchEvery: time.Hour, stallAfter: time.Hour}
	w.sql(schema)
	w.connect()
	return w
}

// connect starts an instance, which takes the place of any earlier one.
func (w *world) connect() {
	w.t.Helper()
	t := w.t
	client, err := tiered.New(testbed.Connect(t, w.redis, testbed.ClientOptions{}), tiered.Options{
		Service: service, RedisTimeout: 10 * time.Second, Logger: w.logger(),
		Tenant: func(ctx context.Context) string {
			tenant, _ := ctx.Value(tenantKey{}).(string)
			return tenant
		},
	})
	check(t, err)
	t.Cleanup(func() { client.Close() })
	w.client = client
}

// since18 reports whether the server has virtual columns, and can publish stored ones.
func (w *world) since18() bool {
	return w.sql("SELECT current_setting('server_version_num')::int >= 180000") == "t"
}

// logged collects what a follower logs.
type logged struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logged) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (w *world) logOf(opts *pgcdc.Options) (count func(text string) int) {
	l := &logged{}
	opts.Logger = slog.New(slog.NewTextHandler(io.MultiWriter(l, w.t.Output()), nil))
	return func(text string) int {
		l.mu.Lock()
		defer l.mu.Unlock()
		return strings.Count(l.text.String(), text)
	}
}

func (w *world) logger() *slog.Logger { return slog.New(slog.NewTextHandler(w.t.Output(), nil)) }

func (w *world) sql(script string) string {
	w.t.Helper()
	rows, err := w.pg.Psql(script)
	check(w.t, err)
	return rows
}

// await waits until a query returns true.
func (w *world) await(query string) {
	w.t.Helper()
	conn, err := pgx.Connect(w.t.Context(), w.pg.URL())
	check(w.t, err)
	defer conn.Close(w.t.Context())
	testbed.Eventually(w.t, query, func() (holds bool) {
		check(w.t, conn.QueryRow(w.t.Context(), "SELECT coalesce(("+query+"), false)").Scan(&holds))
		return holds
	})
}

func slotPassed(position string) string {
	return "SELECT confirmed_flush_lsn >= '" + position + "' FROM pg_replication_slots WHERE slot_name = 'nearcache'"
}

// commit runs a script, and returns a position of the log after it.
func (w *world) commit(script string) string {
	w.t.Helper()
	rows := strings.Fields(w.sql(script + ";\nSELECT pg_current_wal_lsn()"))
	return rows[len(rows)-1]
}

// change runs a script, and waits until the slot has passed it. By then Redis must have every write.
func (w *world) change(script string) {
	w.t.Helper()
	w.await(slotPassed(w.commit(script)))
	check(w.t, w.client.WaitConnected(w.t.Context()))
}

func (w *world) options(rules ...pgcdc.Rule) pgcdc.Options {
	rules = slices.Clone(rules)
	for i := range rules {
		rules[i].Service = service
	}
	return pgcdc.Options{Postgres: w.pg.URL(), Rules: rules, RedisTimeout: 5 * time.Second, Logger: w.logger()}
}

func (w *world) newFollower(opts pgcdc.Options) *pgcdc.Follower {
	w.t.Helper()
	login := w.login
	login.Proxy = w.proxy
	f, err := pgcdc.New(testbed.Connect(w.t, w.redis, login), opts)
	check(w.t, err)
	return f
}

// paced gives a follower that runs under ctx the world's waits.
func (w *world) paced(ctx context.Context) context.Context {
	return pace.With(ctx, pace.Pace{WatchEvery: w.watchEvery, ReceiptEvery: 25 * time.Millisecond, HoldBack: w.holdBack, StallAfter: w.stallAfter})
}

// prepare runs the SQL that the checks ask for, if any.
func (w *world) prepare(f *pgcdc.Follower) {
	w.t.Helper()
	if setup, ok := errors.AsType[*pgcdc.SetupError](f.Check(w.t.Context())); ok {
		w.sql(setup.SQL())
	}
	check(w.t, f.Check(w.t.Context()))
}

type follower struct {
	*pgcdc.Follower
	t    *testing.T
	stop func()
}

func (w *world) start(opts pgcdc.Options) follower {
	w.t.Helper()
	f := w.newFollower(opts)
	w.prepare(f)
	return w.run(f)
}

func (w *world) run(f *pgcdc.Follower) follower {
	ctx, cancel := context.WithCancel(w.paced(context.Background()))
	done := make(chan error, 1)
	go func() { done <- f.Run(ctx) }()
	stop := sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			w.t.Error(err)
		}
	})
	w.t.Cleanup(stop)
	return follower{f, w.t, stop}
}

// follow starts a follower, and waits until it holds the slot.
func (w *world) follow(rules ...pgcdc.Rule) follower {
	w.t.Helper()
	return w.start(w.options(rules...)).until("it is active", active)
}

func active(s pgcdc.Stats) bool { return s.Active }

func (f follower) until(what string, holds func(pgcdc.Stats) bool) follower {
	f.t.Helper()
	testbed.Eventually(f.t, what, func() bool { return holds(f.Stats()) })
	return f
}

// witness is a cache that holds some keys, and tells which of them have been dropped.
type witness[K comparable] struct {
	t      *testing.T
	cache  *tiered.Cache[K, bool]
	tenant string
	keys   []K
}

func watch[K comparable](w *world, opts tiered.CacheOptions[K, bool], keys ...K) witness[K] {
	w.t.Helper()
	c := attach(w, opts, keys...)
	return c.of(c.tenant)
}

// attach fills no key, so it sees what an earlier instance left.
func attach[K comparable](w *world, opts tiered.CacheOptions[K, bool], keys ...K) witness[K] {
	w.t.Helper()
	opts.TTL, opts.LocalTTL, opts.Admit = time.Hour, time.Hour, tiered.AdmitAll
	opts.ReplicaLag = -1 // or the follower's first Clear would make every value short-lived
	opts.Load = func(context.Context, K) (bool, error) { return true, nil }
	tenant := "a"
	if opts.Scope == 0 {
		opts.Scope, tenant = tiered.ScopeGlobal, ""
	}
	cache, err := tiered.NewCache(w.client, opts)
	check(w.t, err)
	return witness[K]{t: w.t, cache: cache, tenant: tenant, keys: keys}
}

func watchKeys[K comparable](w *world, name string, keys ...K) witness[K] {
	w.t.Helper()
	return watch(w, tiered.CacheOptions[K, bool]{Name: name}, keys...)
}

func watchLists(w *world, scope tiered.Scope, categories ...string) witness[string] {
	w.t.Helper()
	namespaces := func(category string) []string { return []string{"category:" + category} }
	return watch(w, tiered.CacheOptions[string, bool]{Name: "list", Scope: scope, Namespaces: namespaces}, categories...)
}

// of fills the same keys for a tenant.
func (c witness[K]) of(tenant string) witness[K] {
	c.t.Helper()
	c.tenant = tenant
	c.dropped()
	c.lost()
	return c
}

// dropped returns the keys that had to be loaded, which fills them again.
func (c witness[K]) dropped() (keys []K) {
	c.t.Helper()
	for _, key := range c.keys {
		entry, err := c.cache.GetEntry(context.WithValue(c.t.Context(), tenantKey{}, c.tenant), key)
		check(c.t, err)
		if entry.Source == tiered.SourceOrigin {
			keys = append(keys, key)
		}
	}
	return keys
}

// lost checks that these keys, and no others, have been dropped since the last call.
func (c witness[K]) lost(want ...K) {
	c.t.Helper()
	if got := c.dropped(); !slices.Equal(got, want) {
		c.t.Fatalf("dropped %v, want %v", got, want)
	}
}

func (w *world) wantFloor(key string, version int64, deleted bool) {
	w.t.Helper()
	info, err := w.client.Inspect(w.t.Context(), "product", "", key)
	check(w.t, err)
	if info.Floor != version || info.Deleted != deleted || info.FloorLeft < time.Minute {
		w.t.Fatalf("key %s is %+v, want floor %d, deleted %v", key, info, version, deleted)
	}
}
