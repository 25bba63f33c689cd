// Package catalog is a small product service that reads through nearcache. store.go has the caches and their loaders,
// home.go and slug.go the values that are built from those, transaction.go and write.go the invalidations, views.go the
// counting of views, and serve.go the wiring and the shutdown.
package catalog

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/nearcache/nearcache/contrib/pgcdc"
	pgcdcprom "github.com/nearcache/nearcache/contrib/pgcdc/prometheus"
	nearcacheprom "github.com/nearcache/nearcache/contrib/prometheus"
	"github.com/nearcache/nearcache/counter"
	"github.com/nearcache/nearcache/debugpage"
	"github.com/nearcache/nearcache/tiered"
)

// Schema makes the tables, and the publication for pgcdc.
//
//go:embed schema.sql
var Schema string

const (
	// graceTime is how long each step of a shutdown gets: the requests under way, the views, and the invalidations.
	graceTime      = 30 * time.Second
	saveViewsEvery = time.Second
)

// Config is what one instance needs.
type Config struct {
	Primary, Replica string        // PostgreSQL connection strings
	Redis            string        // a redis:// URL
	RedisTimeout     time.Duration // zero for the cache's default
	FollowLog        bool          // run pgcdc too; of all instances, one follows and the rest stand by
	Logger           *slog.Logger
}

// Serve answers on api, with metrics and the debug page on admin, until ctx ends. Then it lets requests finish before
// it shuts down the counter and the cache, so that their views and invalidations go out.
func Serve(ctx context.Context, c Config, api, admin net.Listener) (err error) {
	primary, err := pgxpool.New(ctx, c.Primary)
	if err != nil {
		return fmt.Errorf("the primary: %w", err)
	}
	defer primary.Close()
	replica, err := pgxpool.New(ctx, c.Replica)
	if err != nil {
		return fmt.Errorf("the replica: %w", err)
	}
	defer replica.Close()
	redisOptions, err := redis.ParseURL(c.Redis)
	if err != nil {
		return err
	}
	rdb := redis.NewClient(redisOptions)
	defer rdb.Close()

	client, err := tiered.New(rdb, tiered.Options{
		Service: service, Tenant: tenantOf, RedisTimeout: c.RedisTimeout, Logger: c.Logger,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, gracefully(client.Shutdown)) }()
	s, err := newStore(client, primary, replica)
	if err != nil {
		return err
	}
	if s.views, err = counter.New(rdb, counter.Options[viewKey]{
		Service: service, Name: "views", Save: s.saveViews, SaveEvery: saveViewsEvery, Logger: c.Logger,
	}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, gracefully(s.views.Shutdown)) }()
	registry := prometheus.NewRegistry()
	registry.MustRegister(nearcacheprom.NewCollector(client), nearcacheprom.NewCounterCollector(s.views))
	operators := http.NewServeMux()
	operators.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	operators.Handle("GET /debug/nearcache", debugpage.Handler(client))

	group, ctx := errgroup.WithContext(ctx)
	if c.FollowLog {
		follower, err := pgcdc.New(rdb, pgcdc.Options{Postgres: c.Primary, Rules: rules, RedisTimeout: c.RedisTimeout, Logger: c.Logger})
		if err != nil {
			return err
		}
		registry.MustRegister(pgcdcprom.NewCollector(follower))
		group.Go(func() error { return follower.Run(ctx) })
	}
	group.Go(func() error { return serveHTTP(ctx, api, s.routes()) })
	group.Go(func() error { return serveHTTP(ctx, admin, operators) })
	return group.Wait()
}

func serveHTTP(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadTimeout: time.Minute}
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	return gracefully(server.Shutdown)
}

func gracefully(shutdown func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), graceTime)
	defer cancel()
	return shutdown(ctx)
}
