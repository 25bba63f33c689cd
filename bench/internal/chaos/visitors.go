package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/tiered"
)

const (
	diedAfterCommit = "writer killed after an announced commit"
	visitorWorkers  = 2
	// shutdownTime is the longest that a visitor takes to shut down.
	shutdownTime = 8 * maxStaleness
)

// visitors is the lane of instances that start, work for a moment and end, as in a deploy.
func (r *round) visitors() lane {
	id := r.Instances
	visit := func(name string, end func(context.Context, *rand.Rand, *instance, func()) error) fault {
		return fault{name, func(ctx context.Context, rng *rand.Rand) error {
			in, err := r.newInstance(id)
			if id++; err != nil {
				return err
			}
			defer in.close()
			defer r.checker.record(in.addStats)
			working, stop := context.WithCancel(ctx)
			var workers sync.WaitGroup
			for i := range visitorWorkers {
				w := r.newWorker(in, rand.New(rand.NewPCG(rng.Uint64(), 0)), i == 0)
				workers.Go(func() { w.run(working) })
			}
			sessions := r.newSessionWorker(in, rand.New(rand.NewPCG(rng.Uint64(), 0)))
			workers.Go(func() { sessions.run(working) })
			workers.Go(func() { in.watchOutbox(working) })
			linger(ctx, rng)
			return end(ctx, rng, in, func() { stop(); workers.Wait() })
		}}
	}
	return lane{"a passing instance", 2 * time.Second, []fault{
		visit("Shutdown", func(ctx context.Context, _ *rand.Rand, in *instance, stopWork func()) error {
			stopWork()
			return in.shutdown(ctx, shutdownTime)
		}),
		visit("Shutdown with deferred writes", func(ctx context.Context, rng *rand.Rand, in *instance, stopWork func()) error {
			heal := in.proxy.Refuse()
			linger(ctx, rng)
			stopWork()
			defer time.AfterFunc(between(rng, 0, 4*maxStaleness), heal).Stop()
			return in.shutdown(ctx, 4*maxStaleness)
		}),
		visit(diedAfterCommit, r.dieAfterCommit),
		visit("killed instance", func(ctx context.Context, _ *rand.Rand, in *instance, stopWork func()) error {
			in.reach.ended.set(mono.Now())
			in.proxy.Close()
			stopWork()
			return in.shutdown(ctx, 0)
		}),
	}}
}

// shutdown takes Shutdown at its word: if that returns nil, the deferred writes bind from then on.
func (in *instance) shutdown(ctx context.Context, grace time.Duration) error {
	in.reach.ended.set(min(in.reach.ended.get(), mono.Now()))
	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	err := in.client.Shutdown(ctx)
	in.confirmDeferred(func() bool { return err == nil })
	if errors.Is(err, tiered.ErrDropped) {
		return nil
	}
	return err
}
