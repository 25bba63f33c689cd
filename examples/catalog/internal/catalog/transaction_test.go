package catalog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/counter"
	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/internal/test/pgtest"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const oldPrice, newPrice = 9900, 7777777

var errRollBack = errors.New("roll back")

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// shop is a tenant with one product, and two instances.
type shop struct {
	*testing.T
	ctx         context.Context
	rdb         redis.UniversalClient
	here, there *store
	id          int64
}

func newShop(t *testing.T, pool *pgxpool.Pool, loadContext func(context.Context) context.Context) *shop {
	s := &shop{
		T: t, ctx: context.WithValue(t.Context(), tenantKey{}, t.Name()),
		rdb: testbed.Connect(t, testbed.RunServer(t), testbed.ClientOptions{}),
	}
	for _, instance := range []**store{&s.here, &s.there} {
		client, err := tiered.New(s.rdb, tiered.Options{
			Service: service, Tenant: tenantOf, LoadContext: loadContext, RedisTimeout: 10 * time.Second,
			Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
		})
		check(t, err)
		t.Cleanup(func() { check(t, client.Shutdown(context.Background())) })
		check(t, client.WaitConnected(s.ctx))
		*instance, err = newStore(client, pool, pool)
		check(t, err)
	}
	check(t, pool.QueryRow(s.ctx, `INSERT INTO products (tenant, name, category, price_cents) VALUES ($1, 'Anvil', 'tools', $2) RETURNING id`,
		t.Name(), oldPrice).Scan(&s.id))
	return s
}

// want reads often enough to make the key hot, so that a price would be kept if it could be.
func (s *shop) want(ctx context.Context, on *store, price int64) {
	s.Helper()
	for range 20 {
		if p, err := on.products.Get(ctx, s.id); err != nil || p.PriceCents != price {
			s.Fatalf("got %+v and %v, want the price %d", p, err, price)
		}
	}
}

// setPrice goes behind the cache, so that the next read is a plain miss.
func (s *shop) setPrice(ctx context.Context) {
	_, err := s.here.queryProduct(ctx, `UPDATE products SET price_cents = $2 WHERE id = $1 RETURNING `+columns, s.id, newPrice)
	check(s.T, err)
}

func (s *shop) record() string {
	return s.rdb.Get(s.ctx, fmt.Sprintf("%s:tenant:%s:product:%d", service, s.Name(), s.id)).Val()
}

func (s *shop) rollBack(transact func(context.Context, func(context.Context) error) error, work func(context.Context)) {
	if err := transact(s.ctx, func(ctx context.Context) error { work(ctx); return errRollBack }); !errors.Is(err, errRollBack) {
		s.Fatal(err)
	}
}

// withoutTransaction is a LoadContext, for a service that cannot call Begin.
func withoutTransaction(ctx context.Context) context.Context {
	return context.WithValue(ctx, txKey{}, nil)
}

// withoutBegin is a transaction that the cache is not told of.
func (s *shop) withoutBegin(ctx context.Context, work func(context.Context) error) error {
	return pgx.BeginFunc(ctx, s.here.primary, func(tx pgx.Tx) error { return work(context.WithValue(ctx, txKey{}, tx)) })
}

func TestOnPostgres(t *testing.T) {
	testbed.RequireServer(t)
	pg := pgtest.Run(t, "wal_level = logical")
	_, err := pg.Psql(Schema)
	check(t, err)
	pool, err := pgxpool.New(t.Context(), pg.URL())
	check(t, err)
	defer pool.Close()

	for name, loadContext := range map[string]func(context.Context) context.Context{"Begin alone": nil, "Begin and LoadContext": withoutTransaction} {
		t.Run(name, func(t *testing.T) {
			t.Run("a rolled-back miss leaves no trace", func(t *testing.T) { rolledBackMiss(newShop(t, pool, loadContext)) })
			t.Run("a rolled-back write is forgotten", func(t *testing.T) { rolledBackWrite(newShop(t, pool, loadContext)) })
			t.Run("readers see the price only after Commit", func(t *testing.T) { concurrentReaders(newShop(t, pool, loadContext)) })
		})
	}
	t.Run("LoadContext alone keeps a rolled-back price out", func(t *testing.T) {
		s := newShop(t, pool, withoutTransaction)
		s.rollBack(s.withoutBegin, func(ctx context.Context) {
			s.setPrice(ctx)
			s.want(ctx, s.here, oldPrice) // the price of this way: a transaction does not read its own writes
		})
		if record := s.record(); !strings.Contains(record, fmt.Sprintf(`"price_cents":%d`, oldPrice)) {
			t.Fatalf("Redis has %q", record)
		}
		s.want(s.ctx, s.here, oldPrice)
		s.want(s.ctx, s.there, oldPrice)
	})
	t.Run("with neither, the load is private", func(t *testing.T) {
		s := newShop(t, pool, nil)
		s.rollBack(s.withoutBegin, func(ctx context.Context) {
			s.setPrice(ctx)
			s.want(ctx, s.here, newPrice)
		})
		s.want(s.ctx, s.here, oldPrice)
		s.want(s.ctx, s.there, oldPrice)
	})
	t.Run("a batch of views counts once", func(t *testing.T) { saveTwice(newShop(t, pool, nil)) })
}

func rolledBackMiss(s *shop) {
	s.rollBack(s.here.transact, func(ctx context.Context) {
		s.setPrice(ctx)
		s.want(ctx, s.here, newPrice)
	})
	if record := s.record(); record != "" {
		s.Fatalf("Redis has %q", record)
	}
	if entry, err := s.here.products.GetEntry(s.ctx, s.id); err != nil || entry.Source != tiered.SourceOrigin || entry.Value.PriceCents != oldPrice {
		s.Fatalf("the next read got %+v and %v", entry, err)
	}
	s.want(s.ctx, s.there, oldPrice)
}

func rolledBackWrite(s *shop) {
	s.want(s.ctx, s.here, oldPrice)
	before := s.record()
	s.rollBack(s.here.transact, func(ctx context.Context) {
		_, err := s.here.update(ctx, s.id, fields{PriceCents: new(int64(newPrice)), Category: new("sale")})
		check(s.T, err)
		s.want(ctx, s.here, newPrice) // in spite of the local copy
		if listed, err := s.here.list(ctx, page{category: "sale"}); err != nil || len(listed) != 1 {
			s.Fatalf("the transaction lists %v: %v", listed, err)
		}
	})
	if after := s.record(); after != before || before == "" {
		s.Fatalf("Redis had %q, and now has %q", before, after)
	}
	s.want(s.ctx, s.here, oldPrice)
	if listed, err := s.here.list(s.ctx, page{category: "sale"}); err != nil || len(listed) != 0 {
		s.Fatalf("after the rollback it lists %v: %v", listed, err)
	}
}

func concurrentReaders(s *shop) {
	var committing atomic.Bool
	var reading sync.WaitGroup
	defer reading.Wait()
	until, stop := context.WithCancel(s.ctx)
	defer stop()
	read := func(on *store) {
		p, err := on.products.Get(s.ctx, s.id)
		if err != nil || p.PriceCents != oldPrice && !committing.Load() {
			s.Errorf("a reader got %+v and %v", p, err)
		}
	}
	// The first reader misses on the same instance while the transaction's load is under way. It must not join it.
	var overlapped atomic.Bool
	s.here.client.Observe(tiered.Hooks{Start: func(ctx context.Context, op tiered.Operation) (context.Context, func(error)) {
		if op.Kind == tiered.OperationLoad && overlapped.CompareAndSwap(false, true) {
			read(s.here)
		}
		return ctx, nil
	}})

	check(s.T, s.here.transact(s.ctx, func(ctx context.Context) error {
		_, err := s.here.update(ctx, s.id, fields{PriceCents: new(int64(newPrice))})
		check(s.T, err)
		s.want(ctx, s.here, newPrice)
		if !overlapped.Load() {
			s.Fatal("no reader overlapped the transaction's load")
		}
		for _, on := range []*store{s.here, s.there} {
			reading.Go(func() {
				for until.Err() == nil {
					read(on)
					time.Sleep(100 * time.Microsecond)
				}
			})
			s.want(ctx, s.here, newPrice)
			s.want(s.ctx, on, oldPrice)
		}
		if record := s.record(); record == "" || strings.Contains(record, fmt.Sprintf(`"price_cents":%d`, newPrice)) {
			s.Fatalf("Redis has %q", record)
		}
		committing.Store(true)
		return nil
	}))
	s.want(s.ctx, s.here, newPrice)
	testbed.Eventually(s, "the new price on the other instance", func() bool {
		p, err := s.there.products.Get(s.ctx, s.id)
		return err == nil && p.PriceCents == newPrice
	})
}

// saveTwice offers one batch from two instances at once, as happens after a takeover, and then another.
func saveTwice(s *shop) {
	deltas := map[viewKey]int64{{s.Name(), s.id}: 5}
	var saving sync.WaitGroup
	for _, on := range []*store{s.here, s.there, s.here} {
		saving.Go(func() {
			if err := on.saveViews(s.ctx, counter.Batch[viewKey]{ID: "first", Deltas: deltas}); err != nil {
				s.Error(err)
			}
		})
	}
	saving.Wait()
	check(s.T, s.here.saveViews(s.ctx, counter.Batch[viewKey]{ID: "second", Deltas: deltas}))
	var views int64
	if check(s.T, s.here.primary.QueryRow(s.ctx, `SELECT views FROM product_views WHERE id = $1`, s.id).Scan(&views)); views != 10 {
		s.Fatalf("the database has %d views", views)
	}
}
