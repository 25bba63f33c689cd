package load

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/nearcache/nearcache/bench/internal/origin"
	"github.com/nearcache/nearcache/bench/internal/server"
	"github.com/nearcache/nearcache/bench/internal/way"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
)

// Run is one way doing one scenario's work.
type Run struct {
	Config    Config
	Setup     way.Setup
	Instances []way.Instance
	Clients   []*redis.Client // one for each instance
	Workers   []*Worker

	writers  []*Worker // one on each instance, for Config.WriteRate
	plan     Plan
	judge    *origin.Judge
	turns    *turns
	meter    server.Meter
	warnings warnings
	current  atomic.Pointer[schedule] // of the measured phase

	writes, errors atomic.Int64
}

// Measure runs the planned work one way. progress is told, now and then, what part of it is done.
func Measure(ctx context.Context, srv *server.Server, w way.Way, cfg Config, planner Planner, progress func(float64)) (*Result, error) {
	o := origin.New(ctx, cfg.OriginLatency, cfg.ValueSize)
	promise := w.Promise(cfg.Tuning)
	// Requests are not cancelled one by one, which would cost each of them. Closing the clients ends them.
	r := &Run{Config: cfg, plan: planner(context.WithoutCancel(ctx), cfg, o), judge: origin.NewJudge(o, promise)}
	r.Setup = way.Setup{Tuning: cfg.Tuning, Shape: r.plan.Shape, Service: srv.Prefix + "-" + w.Name, Origin: o, Logger: r.warnings.logger()}
	var err error
	if r.turns, err = newTurns(); err != nil {
		return nil, err
	}
	defer r.turns.close()
	for range cfg.Instances {
		r.Clients = append(r.Clients, srv.Client(&r.meter, cfg.Workers))
	}
	defer srv.Release()
	defer r.close()
	defer context.AfterFunc(ctx, r.disconnect)()

	result := &Result{Way: w.Name, Title: w.Title, Promised: promise.Made, Bound: promise.Bound}
	if err = r.prepare(ctx, w); err == nil {
		err = r.measure(ctx, result, progress)
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		return nil, fmt.Errorf("%s: %w", w.Title, errors.Join(err, r.warnings.first()))
	}
	return result, nil
}

func (r *Run) prepare(ctx context.Context, w way.Way) error {
	r.Instances = make([]way.Instance, len(r.Clients))
	var opening errgroup.Group
	opening.SetLimit(16)
	for i, rdb := range r.Clients {
		opening.Go(func() (err error) {
			r.Instances[i], err = w.Open(ctx, rdb, r.Setup)
			return err
		})
	}
	if err := opening.Wait(); err != nil || r.Config.Cold {
		return err
	}
	if r.plan.Fill != nil {
		if err := r.plan.Fill(r); err != nil {
			return fmt.Errorf("filling Redis: %w", err)
		}
	}
	runtime.GC() // so that no way pays for the one before it
	if r.Config.Warmup > 0 {
		r.phase(ctx, r.Config.Warmup, 0, false)
	}
	return nil
}

func (r *Run) measure(ctx context.Context, result *Result, progress func(float64)) error {
	r.meter.Take()
	r.writes.Store(0)
	r.errors.Store(0)
	line := r.startTimeline(progress)
	if r.plan.Begin != nil {
		if err := r.plan.Begin(r); err != nil {
			line.stop()
			return err
		}
	}
	r.phase(ctx, r.Config.Duration, r.Config.Requests, true)
	r.total(result, line.stop())
	var err error
	if r.plan.Figures != nil {
		result.Figures, err = r.plan.Figures(r, result)
	}
	return err
}

// phase runs new workers until the time is up or the requests are made.
func (r *Run) phase(ctx context.Context, duration time.Duration, requests int64, measured bool) {
	cfg, stream := &r.Config, uint64(0)
	if measured {
		stream = 1 << 32 // not the warm-up's keys over again
	}
	all := make([]*Worker, cfg.Instances*(cfg.Workers+1))
	for i := range all {
		all[i] = newWorker(r, i%cfg.Instances, stream+uint64(i))
	}
	r.writers, r.Workers = all[:cfg.Instances], all[cfg.Instances:]

	ctx, end := context.WithCancel(ctx)
	defer end()
	if duration > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, duration)
		defer cancel()
	}
	s := &schedule{ctx: ctx, began: mono.Now(), rate: cfg.Rate, limit: requests, turns: r.turns}
	context.AfterFunc(ctx, func() { s.over.Store(true) })
	if measured {
		r.current.Store(s)
	}

	var working, writing sync.WaitGroup
	for i, w := range r.Workers {
		if i == 0 || !r.plan.Solo {
			working.Go(func() { w.work(s, &r.plan) })
		}
	}
	for i, w := range r.writers {
		writing.Go(func() {
			for n := i + 1; cfg.WriteRate > 0 && ctx.Err() == nil; n += len(r.writers) {
				if tasks.Sleep(ctx, s.dueAt(int64(n), cfg.WriteRate).Sub(mono.Now())) {
					r.plan.Write(w)
				}
			}
		})
	}
	working.Wait()
	end()
	writing.Wait()
}

func (r *Run) failed(what string, err error) {
	r.errors.Add(1)
	r.Setup.Logger.Warn(what, slog.Any("error", err))
}

func (r *Run) disconnect() {
	for _, rdb := range r.Clients {
		rdb.Close()
	}
}

func (r *Run) close() {
	var closing sync.WaitGroup
	for _, instance := range r.Instances {
		if instance != nil {
			closing.Go(instance.Close)
		}
	}
	closing.Wait()
	r.disconnect()
}
