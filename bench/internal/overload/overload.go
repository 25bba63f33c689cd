// Package overload offers one instance up to ten times what it can serve, with nearcache and then with plain
// cache-aside. Redis is healthy and holds every key. bench/CHAOS.md describes the method.
package overload

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/nearcache/nearcache/bench/internal/rivals"
)

// Config describes a run. Its fields are named after the flags that set them.
type Config struct {
	Server        string // "embedded" or "real"
	Seed          uint64
	Step          time.Duration // how long each rate is offered
	InFlight      int           // reads that the instance admits at once
	Keys          int
	Deadline      time.Duration
	OriginLatency time.Duration
}

func (c *Config) check() error {
	switch {
	case c.Step < 10*time.Millisecond || c.Step > time.Minute:
		return errors.New("-step must be from 10ms to 1m")
	case c.InFlight < 1 || c.InFlight > 200_000:
		return errors.New("-in-flight must be from 1 to 200000")
	case c.Keys < 1 || c.Keys > 1_000_000:
		return errors.New("-keys must be from 1 to 1000000")
	case c.Deadline <= 0 || c.Deadline > time.Minute:
		return errors.New("-deadline must be above 0 and at most 1m")
	case c.OriginLatency < 0:
		return errors.New("-origin-latency must not be negative")
	}
	return nil
}

// Run measures the subjects one after the other, since each takes all the processors. A missed target is not an
// error here: see Report.Err.
func Run(ctx context.Context, cfg Config) (_ *Report, err error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	report := &Report{Server: cfg.Server, Seed: cfg.Seed, InFlight: cfg.InFlight, DeadlineMS: millis(cfg.Deadline)}
	if report.Nearcache, err = measure(ctx, cfg, (*rivals.Fleet).Nearcache); err != nil {
		return nil, fmt.Errorf("nearcache: %w", err)
	}
	if report.CacheAside, err = measure(ctx, cfg, (*rivals.Fleet).CacheAside); err != nil {
		return nil, fmt.Errorf("cache-aside: %w", err)
	}
	return report, nil
}

func measure(ctx context.Context, cfg Config, way rivals.Way) (s Subject, err error) {
	server, err := rivals.StartServer(cfg.Server)
	if err != nil {
		return s, err
	}
	defer server.Close()
	in, fleet := newInstance(cfg), &rivals.Fleet{Server: server, Keys: cfg.Keys, ValueOf: valueOf}
	defer fleet.Close()
	instances, err := way(fleet, ctx, in.load)
	if err != nil {
		return s, err
	}
	in.get = instances[0]
	if s.Capacity, err = in.capacity(ctx); err != nil {
		return s, err
	}
	runtime.GC() // what set-up left is not the subject's
	s.Steps = in.ramp(ctx, s.Capacity)
	return s, ctx.Err()
}
