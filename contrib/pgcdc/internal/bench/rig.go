package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/nearcache/nearcache/contrib/pgcdc"
	"github.com/nearcache/nearcache/internal/test/pgtest"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

const longestWait = 5 * time.Minute

var errGaveUp = errors.New("gave up after waiting five minutes")

// rig is the servers, a follower, and one instance that holds local copies.
type rig struct {
	settings
	pg       *pgtest.Server
	pool     *pgxpool.Pool
	follower *pgcdc.Follower
	cache    *tiered.Cache[int, bool]
	heard    atomic.Pointer[chan struct{}] // closed at the instance's next message
	lastRow  int                           // each probe takes a row of its own
	closers  []func()
}

func (r *rig) later(closer func()) { r.closers = append(r.closers, closer) }

func (r *rig) close() {
	for _, closer := range slices.Backward(r.closers) {
		closer()
	}
}

func (r *rig) start(ctx context.Context) (err error) {
	if r.pg, err = pgtest.Start("wal_level = logical", "max_slot_wal_keep_size = 10GB", fmt.Sprint("fsync = ", r.fsync)); err != nil {
		return err
	}
	r.later(r.pg.Close)
	r.lastRow = r.rows
	if _, err = r.pg.Psql(fmt.Sprintf(`
		CREATE TABLE products (id int PRIMARY KEY, price int DEFAULT 0, version bigint DEFAULT 1);
		INSERT INTO products SELECT generate_series(1, %d);
		ALTER TABLE products REPLICA IDENTITY FULL;
		CREATE PUBLICATION nearcache FOR TABLE products;
		VACUUM ANALYZE products`, r.rows+2*r.probes())); err != nil {
		return err
	}
	if r.pool, err = pgxpool.New(ctx, r.pg.URL()); err != nil {
		return err
	}
	r.later(r.pool.Close)
	redis, err := testbed.StartServer()
	if err != nil {
		return err
	}
	r.later(redis.Close)
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	if err := r.startFollower(ctx, redis, log); err != nil {
		return err
	}
	return r.startInstance(ctx, redis, log)
}

func (r *rig) startFollower(ctx context.Context, redis *testbed.Server, log *slog.Logger) (err error) {
	rdb := redis.Client(testbed.ClientOptions{})
	r.later(func() { rdb.Close() })
	if r.follower, err = pgcdc.New(rdb, pgcdc.Options{Postgres: r.pg.URL(), Logger: log, Rules: []pgcdc.Rule{
		{Table: "products", Service: "bench", Cache: "product", Key: []string{"id"}, Version: "version"},
	}}); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		cancel(r.follower.Run(ctx))
	}()
	r.later(func() {
		cancel(nil)
		<-done
	})
	return await(ctx, func() (bool, error) { return r.follower.Stats().Active, nil })
}

func (r *rig) startInstance(ctx context.Context, redis *testbed.Server, log *slog.Logger) error {
	rdb := redis.Client(testbed.ClientOptions{})
	r.later(func() { rdb.Close() })
	client, err := tiered.New(rdb, tiered.Options{Service: "bench", Logger: log})
	if err != nil {
		return err
	}
	r.later(func() { client.Close() })
	if r.cache, err = tiered.NewCache(client, tiered.CacheOptions[int, bool]{
		Name: "product", Admit: tiered.AdmitAll, TTL: time.Hour, LocalTTL: time.Hour,
		Load: func(context.Context, int) (bool, error) { return true, nil },
	}); err != nil {
		return err
	}
	r.heard.Store(new(make(chan struct{})))
	client.Observe(tiered.Hooks{Heard: func(time.Duration) { close(*r.heard.Swap(new(make(chan struct{})))) }})
	return client.WaitConnected(ctx)
}

// await polls each millisecond.
func await(ctx context.Context, holds func() (bool, error)) error {
	ctx, cancel := context.WithTimeoutCause(ctx, longestWait, errGaveUp)
	defer cancel()
	for ctx.Err() == nil {
		if ok, err := holds(); ok || err != nil {
			return err
		}
		time.Sleep(time.Millisecond)
	}
	return context.Cause(ctx)
}
