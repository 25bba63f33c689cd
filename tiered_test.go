// Package nearcache_test is a tour of the library: instances of a shop share one Redis and one database.
// The whole suite is in internal/test/integration.
package nearcache_test

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/internal/test/piped"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func TestReadsComeFromTheNearestTier(t *testing.T) {
	onEachRedis(t, func(t *testing.T, s *shop) {
		a, b := s.start(), s.start()
		s.db.commit(1, 4900)

		a.want(1, 4900, tiered.SourceOrigin)
		a.want(1, 4900, tiered.SourceLocal)
		b.want(1, 4900, tiered.SourceRedis)
		b.want(1, 4900, tiered.SourceLocal)
	})
}

func TestAWriteReachesEveryInstance(t *testing.T) {
	onEachRedis(t, func(t *testing.T, s *shop) {
		a, b := s.start(), s.start()
		s.db.commit(1, 4900)
		a.want(1, 4900, tiered.SourceOrigin)
		b.want(1, 4900, tiered.SourceRedis)

		version := s.db.commit(1, 5900)
		check(t, a.products.Invalidate(t.Context(), 1, version))

		a.want(1, 5900, tiered.SourceOrigin) // the writer sees it at once
		b.catchUp()
		b.want(1, 5900, tiered.SourceRedis)
	})
}

func TestAMissingRowIsCachedUntilItIsMade(t *testing.T) {
	onEachRedis(t, func(t *testing.T, s *shop) {
		a := s.start()
		for range 3 {
			if _, err := a.products.Get(t.Context(), 1); !errors.Is(err, tiered.ErrNotFound) {
				t.Fatalf("got %v, want ErrNotFound", err)
			}
		}
		s.wantLoads(1)

		check(t, a.products.Invalidate(t.Context(), 1, s.db.commit(1, 4900)))
		a.want(1, 4900, tiered.SourceOrigin)
	})
}

func TestManyReadersCostOneLoad(t *testing.T) {
	onEachRedis(t, func(t *testing.T, s *shop) {
		fleet := []*instance{s.start(), s.start(), s.start()}
		s.db.commit(1, 4900)

		var readers sync.WaitGroup
		for n := range 90 {
			readers.Go(func() {
				if p, err := fleet[n%3].products.Get(t.Context(), 1); err != nil || p.Price != 4900 {
					t.Errorf("got %+v, %v", p, err)
				}
			})
		}
		readers.Wait()
		s.wantLoads(1)
	})
}

func TestASlowReaderCannotPutTheOldPriceBack(t *testing.T) {
	onEachRedis(t, func(t *testing.T, s *shop) {
		a, b := s.start(), s.start()
		s.db.commit(1, 4900)

		// A's write comes after B has read the row, and before B stores it.
		_, err := b.products.GetOrLoad(t.Context(), 1, func(ctx context.Context, id int) (product, error) {
			old, err := s.db.load(ctx, id)
			if old.Price == 4900 {
				err = a.products.Invalidate(ctx, id, s.db.commit(id, 5900))
			}
			return old, err
		})
		check(t, err)

		// B's read began before the write, so it may have the old price. Redis refused that, so nobody else gets it.
		a.want(1, 5900, tiered.SourceOrigin)
		b.want(1, 5900, tiered.SourceRedis)
		s.wantLoads(2)
	})
}

func TestABumpDropsAWholeNamespace(t *testing.T) {
	onEachRedis(t, func(t *testing.T, s *shop) {
		a := s.start()
		for id := range 3 {
			s.db.commit(id, 4900)
			a.want(id, 4900, tiered.SourceOrigin)
		}

		s.db.commit(0, 3900)
		s.db.commit(2, 3900)
		check(t, a.products.Bump(t.Context(), "even"))

		a.want(0, 3900, tiered.SourceOrigin)
		a.want(1, 4900, tiered.SourceLocal)
		a.want(2, 3900, tiered.SourceOrigin)
	})
}

// This is the promise: B never hears of the write, and still stops serving the old price.
func TestAnInstanceThatIsCutOffKeepsTheBound(t *testing.T) {
	onEachRedis(t, func(t *testing.T, s *shop) {
		const bound = 300 * time.Millisecond
		a := s.start()
		b := s.start(func(o *tiered.Options) { o.MaxStaleness = bound })
		s.db.commit(1, 4900)
		testbed.Eventually(t, "a local copy", func() bool { return b.get(1).Source == tiered.SourceLocal })

		b.network.Refuse()
		check(t, a.products.Invalidate(t.Context(), 1, s.db.commit(1, 5900)))
		time.Sleep(bound)

		b.want(1, 5900, tiered.SourceOrigin)
	})
}

// The rest of this file is the shop.

type product struct {
	Price   int
	Version int64
}

type database struct {
	loads atomic.Int64

	mu   sync.Mutex // guards rows
	rows map[int]product
}

// commit sets a price, and returns the row's new version.
func (db *database) commit(id, price int) int64 {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.rows[id] = product{price, db.rows[id].Version + 1}
	return db.rows[id].Version
}

func (db *database) load(_ context.Context, id int) (product, error) {
	db.loads.Add(1)
	db.mu.Lock()
	defer db.mu.Unlock()
	if p, found := db.rows[id]; found {
		return p, nil
	}
	return product{}, tiered.ErrNotFound
}

type shop struct {
	t     *testing.T
	redis testbed.Redis
	db    *database
}

// onEachRedis runs a test on miniredis, with a fake clock, and on a real server.
func onEachRedis(t *testing.T, test func(*testing.T, *shop)) {
	t.Parallel()
	testbed.OnEachBubbled(t, func(t *testing.T, r testbed.Redis) { test(t, &shop{t, r, &database{rows: map[int]product{}}}) })
}

func (s *shop) wantLoads(want int64) {
	s.t.Helper()
	if got := s.db.loads.Load(); got != want {
		s.t.Fatalf("got %d loads, want %d", got, want)
	}
}

// instance is one process of the shop.
type instance struct {
	t        *testing.T
	client   *tiered.Client
	products *tiered.Cache[int, product]
	network  *testbed.Proxy // between it and Redis
}

// start adds an instance. Its times are far longer than the defaults, so that a busy machine changes no outcome.
func (s *shop) start(changes ...func(*tiered.Options)) *instance {
	s.t.Helper()
	opts := tiered.Options{Service: "shop", MaxStaleness: time.Minute, RedisTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler)}
	for _, change := range changes {
		change(&opts)
	}
	network := testbed.RunProxy(s.t)
	client, err := tiered.New(testbed.Connect(s.t, s.redis, testbed.ClientOptions{Proxy: network}), opts)
	check(s.t, err)
	s.t.Cleanup(func() { check(s.t, client.Close()) })

	products, err := tiered.NewCache(client, tiered.CacheOptions[int, product]{
		Name:       "product",
		Load:       s.db.load,
		Version:    func(p product) int64 { return p.Version },
		Namespaces: func(id int) []string { return []string{[]string{"even", "odd"}[id%2]} },
		Admit:      tiered.AdmitAll, // by default only hot keys get a local copy
		LocalTTL:   time.Minute, NotFoundTTL: time.Minute, MaxWait: time.Minute, LoadTimeout: time.Minute,
	})
	check(s.t, err)

	in := &instance{s.t, client, products, network}
	in.catchUp()
	return in
}

// catchUp waits until the instance has heard of every write that has returned.
func (in *instance) catchUp() {
	in.t.Helper()
	piped.Tick() // a fake clock would otherwise give those writes and this call the same time
	check(in.t, in.client.WaitConnected(in.t.Context()))
}

func (in *instance) get(id int) tiered.Entry[product] {
	in.t.Helper()
	entry, err := in.products.GetEntry(in.t.Context(), id)
	check(in.t, err)
	return entry
}

func (in *instance) want(id, price int, from tiered.Source) {
	in.t.Helper()
	if got := in.get(id); got.Value.Price != price || got.Source != from {
		in.t.Fatalf("product %d: got %d from %v, want %d from %v", id, got.Value.Price, got.Source, price, from)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestMain(m *testing.M) {
	logging.Disable()
	leaktest.Main(m)
}
