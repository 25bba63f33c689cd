package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/nearcache/nearcache/examples/catalog/internal/catalog"
	"github.com/nearcache/nearcache/internal/test/pgtest"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

const seed = `
	INSERT INTO products (tenant, name, category, price_cents) VALUES
		('acme', 'Anvil', 'tools', 9900), ('acme', 'Mallet', 'tools', 1500), ('acme', 'Rocket skates', 'travel', 24900),
		('globex', 'Hammock', 'garden', 7900);`

// stack is the servers, and two instances that share nothing else.
type stack struct {
	primary, replica *pgtest.Server
	redis            *testbed.Server
	a, b             *instance
}

// start fills in the addresses of c. Close the stack even if it fails.
func (s *stack) start(ctx context.Context, replicaDelay time.Duration, c catalog.Config) (err error) {
	if s.primary, err = pgtest.Start("wal_level = logical", "max_slot_wal_keep_size = 1GB"); err != nil {
		return err
	}
	if _, err = s.primary.Psql(catalog.Schema + seed); err != nil {
		return err
	}
	if s.replica, err = s.primary.StartReplica(fmt.Sprintf("recovery_min_apply_delay = %d", replicaDelay.Milliseconds())); err != nil {
		return err
	}
	if s.redis, err = testbed.StartServer(); err != nil {
		return err
	}
	c.Primary, c.Replica, c.Redis = s.primary.URL(), s.replica.URL(), "redis://"+s.redis.Addr()
	if s.a, err = startInstance(c, "A"); err != nil {
		return err
	}
	if s.b, err = startInstance(c, "B"); err != nil || !c.FollowLog {
		return err
	}
	return s.awaitFollower(ctx)
}

func (s *stack) awaitFollower(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for ctx.Err() == nil {
		if active, err := s.primary.Psql("SELECT active FROM pg_replication_slots WHERE slot_name = 'nearcache'"); active == "t" || err != nil {
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
	return fmt.Errorf("waiting for pgcdc: %w", ctx.Err())
}

func (s *stack) close() (err error) {
	for _, i := range []*instance{s.a, s.b} {
		if i != nil {
			err = errors.Join(err, i.stop())
		}
	}
	if s.redis != nil {
		s.redis.Close()
	}
	for _, pg := range []*pgtest.Server{s.replica, s.primary} {
		if pg != nil {
			pg.Close()
		}
	}
	return err
}

type instance struct {
	api, admin string // URLs
	stop       func() error
}

func startInstance(c catalog.Config, name string) (*instance, error) {
	api, apiErr := net.Listen("tcp", "127.0.0.1:0")
	admin, adminErr := net.Listen("tcp", "127.0.0.1:0")
	if err := errors.Join(apiErr, adminErr); err != nil {
		return nil, err
	}
	c.Logger = c.Logger.With(slog.String("instance", name))
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- catalog.Serve(ctx, c, api, admin) }()
	return &instance{"http://" + api.Addr().String(), "http://" + admin.Addr().String(), sync.OnceValue(func() error {
		cancel()
		return <-done
	})}, nil
}
