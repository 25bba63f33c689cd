// Package counts shows what counting views costs three ways: in the database, in Redis, and with a write-behind counter.
package counts

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nearcache/nearcache/bench/internal/server"
)

const (
	zipfSkew = 1.1
	// Keys are drawn beforehand, since a draw takes longer than a counter's add.
	draws = 1 << 12
	// patience is how long a way may take to end, also after an interrupt.
	patience = time.Minute
)

// Config describes a run. Its fields are named after the flags that set them.
type Config struct {
	Duration      time.Duration // of each way
	Seed          uint64
	Instances     int
	Workers       int // on each instance
	Keys          int
	OriginLatency time.Duration
	SaveEvery     time.Duration
}

// Check names the flag that is out of range.
func (c *Config) Check() error {
	switch {
	case c.Duration <= 0 || c.Duration > time.Hour:
		return errors.New("-duration must be above 0 and at most 1h")
	case c.Instances < 1 || c.Instances > 64:
		return errors.New("-instances must be from 1 to 64")
	case c.Workers < 1 || c.Workers > 128:
		return errors.New("-workers must be from 1 to 128")
	case c.Keys < 1 || c.Keys > 100_000:
		return errors.New("-keys must be from 1 to 100000")
	case c.OriginLatency < 0 || c.OriginLatency > 100*time.Millisecond:
		return errors.New("-origin-latency must be from 0 to 100ms")
	case c.SaveEvery < time.Millisecond:
		return errors.New("-save-every must be at least 1ms")
	}
	return nil
}

// Run measures each way in turn. A wrong total is not an error here: see Report.Err.
func Run(ctx context.Context, cfg Config, srv *server.Server) (*Report, error) {
	report := &Report{Server: srv.String(), Seed: cfg.Seed, Instances: cfg.Instances, Workers: cfg.Workers, Keys: cfg.Keys}
	for _, w := range ways {
		result, err := measure(ctx, cfg, srv, w)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", w.name, err)
		}
		report.Results = append(report.Results, result)
	}
	return report, nil
}

func measure(ctx context.Context, cfg Config, srv *server.Server, w way) (Result, error) {
	var meter server.Meter
	f := &fleet{Config: cfg, prefix: srv.Prefix, db: newDatabase(cfg)}
	for range cfg.Instances {
		rdb := srv.Client(&meter, cfg.Workers)
		defer rdb.Close()
		f.clients = append(f.clients, rdb)
	}
	adds, end, err := w.start(f)
	if err != nil {
		return Result{}, err
	}

	running, stop := context.WithCancel(ctx)
	defer stop()
	group, running := errgroup.WithContext(running)
	begin, made := make(chan struct{}), make([]map[int]int64, cfg.Instances*cfg.Workers)
	for i := range made {
		zipf := rand.NewZipf(rand.New(rand.NewPCG(cfg.Seed, uint64(i))), zipfSkew, 1, uint64(cfg.Keys-1))
		keys := make([]int, draws)
		for at := range keys {
			keys[at] = int(zipf.Uint64())
		}
		group.Go(func() (err error) {
			<-begin
			made[i], err = work(running, adds[i%cfg.Instances], keys)
			return err
		})
	}
	began := time.Now()
	close(begin)
	defer time.AfterFunc(cfg.Duration, stop).Stop()
	err = group.Wait()

	ending, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	totals, endErr := end(ending)
	if err := errors.Join(err, endErr, ctx.Err()); err != nil {
		return Result{}, err
	}
	result := Result{Way: w.name, Seconds: time.Since(began).Seconds(), RedisCommands: meter.Take().Commands, Transactions: f.db.transactions.Load()}
	for _, byKey := range made {
		for key, n := range byKey {
			result.Adds, totals[key] = result.Adds+n, totals[key]-n
		}
	}
	result.WrongTotals = len(slices.DeleteFunc(totals, func(n int64) bool { return n == 0 }))
	return result, nil
}

// work adds 1 to each of keys in turn, over and over, and returns the sums.
func work(ctx context.Context, add func(key int) error, keys []int) (map[int]int64, error) {
	done := 0
	for ; done == 0 || ctx.Err() == nil; done++ {
		if err := add(keys[done%draws]); err != nil {
			return nil, err
		}
	}
	sums := map[int]int64{}
	for at, key := range keys[:min(done, draws)] {
		sums[key] += int64((done - at + draws - 1) / draws)
	}
	return sums, nil
}
