// Package outage shows what callers and the origin go through while Redis is dark, with nearcache and with plain
// cache-aside side by side.
package outage

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/nearcache/nearcache/bench/internal/rivals"
	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

const zipfSkew = 1.1

// Config describes a run. Its fields are named after the flags that set them.
type Config struct {
	Server        string        // "embedded" or "real"
	Duration      time.Duration // in whole seconds; Redis is dark for the middle third
	Seed          uint64
	Instances     int
	Workers       int // reads that an instance serves at once
	Keys          int
	Rate          int // reads a second, over all instances
	Deadline      time.Duration
	OriginLatency time.Duration
	MaxLoads      int
}

func (c *Config) check() error {
	switch {
	case c.Duration < 3*time.Second || c.Duration > time.Hour:
		return errors.New("-duration must be from 3s to 1h: a third each for before, during and after the outage")
	case c.Instances < 1 || c.Instances > 64:
		return errors.New("-instances must be from 1 to 64")
	case c.Workers < 1 || c.Workers > 10_000:
		return errors.New("-workers must be from 1 to 10000")
	case c.Keys < 1 || c.Keys > 1_000_000:
		return errors.New("-keys must be from 1 to 1000000")
	case c.Rate < 1 || c.Rate > 1_000_000:
		return errors.New("-rate must be from 1 to 1000000")
	case c.Deadline <= 0:
		return errors.New("-deadline must be above 0")
	case c.OriginLatency < 0:
		return errors.New("-origin-latency must not be negative")
	case c.MaxLoads < 1:
		return errors.New("-max-loads must be at least 1")
	}
	return nil
}

// Run fills Redis, and then offers both subjects the same reads while a proxy swallows all traffic for a time.
// A broken promise is not an error here: see Report.Err.
func Run(ctx context.Context, cfg Config) (*Report, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	server, err := rivals.StartServer(cfg.Server)
	if err != nil {
		return nil, err
	}
	defer server.Close()
	proxy := testbed.NewProxy()
	defer proxy.Close()

	seconds := int(cfg.Duration / time.Second)
	fleet := &rivals.Fleet{Server: server, Proxy: proxy, Keys: cfg.Keys, ValueOf: valueOf, MaxLoads: cfg.MaxLoads}
	defer fleet.Close()
	near, aside := &subject{Config: cfg, meter: newMeter(seconds)}, &subject{Config: cfg, meter: newMeter(seconds)}
	if near.instances, err = fleet.Nearcache(ctx, near.origins()...); err != nil {
		return nil, fmt.Errorf("set up nearcache: %w", err)
	}
	if aside.instances, err = fleet.CacheAside(ctx, aside.origins()...); err != nil {
		return nil, fmt.Errorf("set up cache-aside: %w", err)
	}

	start, darkFrom, darkUntil := time.Now(), seconds/3, 2*seconds/3
	var running sync.WaitGroup
	for _, s := range []*subject{near, aside} {
		s.meter.start = start
		running.Go(func() { s.offer(ctx) })
	}
	tasks.Sleep(ctx, time.Duration(darkFrom)*time.Second-time.Since(start))
	heal := proxy.Blackhole()
	tasks.Sleep(ctx, time.Duration(darkUntil)*time.Second-time.Since(start))
	heal()
	running.Wait()
	if err := ctx.Err(); err != nil {
		return nil, err
	}

	report := &Report{
		Server: cfg.Server, Seed: cfg.Seed, Instances: cfg.Instances, Rate: cfg.Rate, MaxLoads: cfg.MaxLoads,
		DeadlineMS: millis(cfg.Deadline), Nearcache: near.meter.total(), CacheAside: aside.meter.total(),
	}
	for i := range seconds {
		report.Seconds = append(report.Seconds, Second{i, darkFrom <= i && i < darkUntil, near.meter.second(i), aside.meter.second(i)})
	}
	return report, nil
}

// request is a read, and when it should begin.
type request struct {
	key int
	due time.Time
}

// offer makes reads at a fixed rate, however slowly they are answered. Latency counts from when each was due.
func (s *subject) offer(ctx context.Context) {
	var working sync.WaitGroup
	defer working.Wait()
	queues := make([]chan request, len(s.instances))
	for i, get := range s.instances {
		queues[i] = make(chan request)
		defer close(queues[i])
		for range s.Workers {
			working.Go(func() {
				for r := range queues[i] {
					s.meter.read(r.due, s.read(ctx, get, r.key))
				}
			})
		}
	}
	keys := rand.NewZipf(rand.New(rand.NewPCG(s.Seed, 0)), zipfSkew, 1, uint64(s.Keys-1))
	for n := 0; n < len(s.meter.seconds)*s.Rate && ctx.Err() == nil; n++ {
		due := s.meter.start.Add(time.Duration(n) * time.Second / time.Duration(s.Rate))
		time.Sleep(time.Until(due))
		queues[n%len(queues)] <- request{int(keys.Uint64()), due}
	}
}

func (s *subject) read(ctx context.Context, get rivals.Getter, key int) error {
	ctx, cancel := context.WithTimeout(ctx, s.Deadline)
	defer cancel()
	value, err := get(ctx, key)
	if err == nil && value != valueOf(key) {
		return fmt.Errorf("key %d read as %q", key, value)
	}
	return err
}
