package main

import (
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func TestMain(m *testing.M) {
	logging.Disable()
	for _, name := range []string{"REDIS", "SERVICE", "USER", "PASSWORD", "SENTINEL", "SENTINEL_PASSWORD"} {
		os.Unsetenv("NEARCACHE_" + name)
	}
	leaktest.Main(m)
}

type offer struct {
	Item   int
	Region string
}

type tenantKey struct{}

// shop is one instance of a service, and the flags that lead to it.
type shop struct {
	t      *testing.T
	flags  []string
	rdb    redis.UniversalClient
	client *tiered.Client
	loads  atomic.Int64

	products *tiered.Cache[int, int64] // with versions
	pages    *tiered.Cache[string, int64]
	offers   *tiered.Cache[offer, int64]
	lists    *tiered.Cache[string, int64] // each in the namespace of its own name
	carts    *tiered.Cache[int, int64]    // a tenant's, in the namespace "open"
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// cacheOf makes a cache whose values count the loads, and whose copies go only when a write is heard.
func cacheOf[K comparable](s *shop, o tiered.CacheOptions[K, int64]) *tiered.Cache[K, int64] {
	if o.Load == nil {
		o.Load = func(context.Context, K) (int64, error) { return s.loads.Add(1), nil }
	}
	if o.TTL == 0 {
		o.TTL = time.Hour
	}
	o.Scope, o.Admit, o.LocalTTL, o.FenceTTL = max(o.Scope, tiered.ScopeGlobal), tiered.AdmitAll, time.Hour, time.Hour
	defer s.settle()
	return must(tiered.NewCache(s.client, o))
}

func bareShop(t *testing.T, rdb redis.UniversalClient, flags ...string) *shop {
	s := &shop{t: t, rdb: rdb, flags: append([]string{"--service", "shop", "--timeout", "30s"}, flags...)}
	s.client = must(tiered.New(rdb, tiered.Options{
		Service: "shop", LocalBytes: 1 << 20, MaxStaleness: 10 * time.Minute, RedisTimeout: 30 * time.Second, Logger: slog.New(slog.DiscardHandler),
		Tenant: func(ctx context.Context) string { tenant, _ := ctx.Value(tenantKey{}).(string); return tenant },
	}))
	t.Cleanup(func() { s.client.Close() })
	return s
}

func newShop(t *testing.T, rdb redis.UniversalClient, flags ...string) *shop {
	s := bareShop(t, rdb, flags...)
	s.products = cacheOf(s, tiered.CacheOptions[int, int64]{Name: "product", Version: func(n int64) int64 { return n }})
	s.pages = cacheOf(s, tiered.CacheOptions[string, int64]{Name: "page"})
	s.offers = cacheOf(s, tiered.CacheOptions[offer, int64]{Name: "offer"})
	s.lists = cacheOf(s, tiered.CacheOptions[string, int64]{Name: "list", Namespaces: func(key string) []string { return []string{key} }})
	s.carts = cacheOf(s, tiered.CacheOptions[int, int64]{Name: "cart", Scope: tiered.ScopeTenant, Namespaces: func(int) []string { return []string{"open"} }})
	return s
}

func shopOn(t *testing.T, r testbed.Redis) *shop {
	return newShop(t, testbed.Connect(t, r, testbed.ClientOptions{}), "--redis", "redis://"+r.Addrs()[0])
}

func (s *shop) settle() {
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	defer cancel()
	check(s.t, s.client.WaitConnected(ctx))
}

// reader reads one key, as tenant "acme".
func reader[K comparable](s *shop, cache *tiered.Cache[K, int64], key K) func() int64 {
	return func() int64 { return must(cache.Get(context.WithValue(s.t.Context(), tenantKey{}, "acme"), key)) }
}

// reloads reports whether do makes the instance give up the value that read has put in both tiers.
func (s *shop) reloads(read func() int64, do func()) bool {
	before := read()
	do()
	s.settle()
	return read() != before
}

// text is a buffer that a running command may write to.
type text struct {
	mu sync.Mutex // guards b
	b  strings.Builder
}

func (t *text) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.b.Write(p)
}

func (t *text) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.b.String()
}

// outcome is a run of the command.
type outcome struct {
	t        *testing.T
	args     []string
	out, err text
	code     chan int
}

func (s *shop) start(stdin string, terminal bool, args ...string) *outcome {
	o := &outcome{t: s.t, args: args, code: make(chan int, 1)}
	go func() {
		o.code <- run(s.t.Context(), append(s.flags[:len(s.flags):len(s.flags)], args...), console{strings.NewReader(stdin), &o.out, &o.err, terminal})
	}()
	return o
}

func (s *shop) run(args ...string) *outcome { return s.start("", false, args...) }

// want waits for the exit code, and looks for words in all that was printed.
func (o *outcome) want(code int, words ...string) *outcome {
	o.t.Helper()
	got := <-o.code
	all := o.out.String() + o.err.String()
	for _, word := range words {
		if !strings.Contains(all, word) {
			o.t.Errorf("%q did not print %q:\n%s", o.args, word, all)
		}
	}
	if got != code {
		o.t.Fatalf("%q exited with %d, want %d:\n%s", o.args, got, code, all)
	}
	if printable(strings.ReplaceAll(all, "\n", "")) != strings.ReplaceAll(all, "\n", "") {
		o.t.Errorf("%q printed a control code: %q", o.args, all)
	}
	return o
}

func (o *outcome) without(word string) {
	o.t.Helper()
	if all := o.out.String() + o.err.String(); strings.Contains(all, word) {
		o.t.Errorf("%q printed %q:\n%s", o.args, word, all)
	}
}

func decode[T any](o *outcome) (result T) {
	o.t.Helper()
	check(o.t, json.Unmarshal([]byte(o.want(0).out.String()), &result))
	return result
}

// leastACL is the rules of the docs' nth ACL SETUSER, whose password is "secret".
func leastACL(n int) []string {
	docs := must(os.ReadFile("../../docs/operating/servers.md"))
	return strings.Fields(string(regexp.MustCompile(`(?m)^ACL SETUSER shop (.*)$`).FindAllSubmatch(docs, -1)[n][1]))
}
