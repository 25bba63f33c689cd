package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
)

// patience is how long anything may take once the faults have ended.
const patience = time.Minute

// round is one seed's world.
type round struct {
	Config
	seed      uint64
	streams   uint64
	origin    *origin
	sessions  *sessions
	checker   *checker
	servers   *servers
	instances []*instance
	writer    *writer
	counters  *counters // nil without Config.Counters
}

func play(ctx context.Context, cfg Config, topology Topology, seed uint64) (Round, error) {
	r := &round{Config: cfg, seed: seed, origin: newOrigin(cfg.Keys), checker: newChecker()}
	r.sessions = newSessions(cfg.Keys, len(r.origin.rows))
	for _, t := range r.origin.tables {
		t.strict = t.strict && topology != embedded // miniredis compiles each script anew, and renewals would keep it busy
	}
	defer r.close()
	if err := r.start(ctx, topology); err != nil {
		return Round{}, err
	}
	r.checker.start = mono.Now()
	watching := tasks.NewGroup()
	defer watching.Stop(patience)
	watching.Go(r.checker.watchStalls)
	if err := r.storm(ctx); err != nil {
		return Round{}, err
	}
	seconds := mono.Since(r.checker.start).Seconds()
	if err := r.calm(ctx); err != nil {
		return Round{}, err
	}
	watching.Stop(patience)
	for _, in := range r.instances {
		r.checker.record(in.addStats)
		if err := in.client.Close(); err != nil {
			return Round{}, err
		}
	}
	r.checker.record(r.servers.countFailovers)
	r.sessions.judge(r.checker)
	return Round{seed, topology, seconds, r.checker.verdict()}, nil
}

// random returns the seed's next stream. Each worker and each source of faults has its own.
func (r *round) random() *rand.Rand {
	r.streams++
	return rand.New(rand.NewPCG(r.seed, r.streams))
}

func (r *round) start(ctx context.Context, topology Topology) (err error) {
	if r.servers, err = startServers(ctx, r, topology); err != nil {
		return err
	}
	if r.writer, err = r.newWriter(); err != nil {
		return err
	}
	for id := range r.Instances {
		in, err := r.newInstance(id)
		if err != nil {
			return err
		}
		r.instances = append(r.instances, in)
	}
	if r.Counters {
		if r.counters, err = r.newCounters(); err != nil {
			return err
		}
	}
	if err := r.awaitBus(ctx); err != nil {
		return err
	}
	return r.introduceWriter(ctx)
}

func (r *round) awaitBus(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, in := range r.instances {
		if err := in.client.WaitConnected(ctx); err != nil {
			return fmt.Errorf("%s: %w", instanceName(in.id), err)
		}
	}
	return nil
}

// storm runs the workers under faults. Faults that are under way at the end run their course.
func (r *round) storm(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	injecting, stop := context.WithCancel(ctx)
	defer stop()
	harmingServers, spareServers := context.WithCancel(injecting)
	defer spareServers()
	run := func(until context.Context, l lane) {
		if len(l.faults) > 0 {
			rng := r.random()
			group.Go(func() error { return l.run(ctx, until, rng, r.checker) })
		}
	}
	ofServers := r.servers.lane().only(r.onlyFault)
	run(harmingServers, ofServers)
	lanes := []lane{r.servers.crowds(), r.origin.lane(), r.visitors(), r.writer.lane(r.servers.Addrs())}
	for _, in := range r.instances {
		lanes = append(lanes, in.lane(r.servers.Addrs()))
	}
	for _, l := range lanes {
		run(injecting, l.only(r.onlyFault))
	}
	stopWork := r.startWork()
	if r.Counters {
		run(injecting, r.counters.lane())
		r.counters.start()
	}

	tasks.Sleep(ctx, r.Duration)
	for r.everyFault && !r.checker.hasSeen(ofServers.faults) && tasks.Sleep(ctx, 100*time.Millisecond) {
	}
	spareServers() // what is still to be seen needs a Redis that works
	for from := mono.Now(); r.everyFault && r.onlyFault == "" && !r.checker.hasSeenStaleness() && mono.Since(from) < patience &&
		tasks.Sleep(ctx, 100*time.Millisecond); {
	}
	stop()
	return errors.Join(group.Wait(), stopWork())
}

// startWork starts the workers and scanners of every instance.
func (r *round) startWork() (stop func() error) {
	working := tasks.NewGroup()
	var unfinished atomic.Int64
	start := func(run func(context.Context)) {
		unfinished.Add(1)
		working.Go(func(ctx context.Context) { run(ctx); unfinished.Add(-1) })
	}
	for _, in := range r.instances {
		for i := range r.Workers {
			start(r.newWorker(in, r.random(), i%4 == 0).run)
		}
		for range sessionWorkers {
			start(r.newSessionWorker(in, r.random()).run)
		}
		for i := 0; i < r.Scanners && r.Scan > 0; i++ {
			start(r.newWorker(in, r.random(), false).runScanner)
		}
		working.Go(in.watchOutbox)
	}
	return func() error {
		working.Stop(patience)
		if stuck := unfinished.Load(); stuck > 0 {
			return fmt.Errorf("%d calls had not returned %v after the last fault", stuck, patience)
		}
		return nil
	}
}

// calm checks that everything recovers: outboxes empty, the bus vouches, and every row reads fresh everywhere.
func (r *round) calm(ctx context.Context) error {
	for _, in := range r.instances {
		if err := in.drain(ctx); err != nil {
			return err
		}
	}
	r.writer.close()
	if err := r.awaitBus(ctx); err != nil {
		return err
	}
	tasks.Sleep(ctx, maxStaleness)
	// One at a time: a derived value's load has many round trips, which on a starved machine would outlast LoadTimeout.
	for _, in := range r.instances {
		r.newWorker(in, r.random(), false).sweep()
		r.newSessionWorker(in, r.random()).sweep()
	}
	if r.everyFault {
		r.awaitReplicaHit(ctx)
	}
	if r.Counters {
		return r.counters.calm(ctx)
	}
	return ctx.Err()
}

func (r *round) close() {
	if r.counters != nil {
		r.counters.close()
	}
	for _, in := range r.instances {
		in.close()
	}
	if r.writer != nil {
		r.writer.close()
	}
	if r.servers != nil {
		r.servers.Close()
	}
}
