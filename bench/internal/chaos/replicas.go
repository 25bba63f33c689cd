package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

const laggingReplica = "lagging Redis replica"

// replicaWay is an instance's way to Redis's replicas. It has its own proxy, so an instance can lose the primary and
// keep the replicas, and a replica that is about to be promoted does not count as reached.
type replicaWay struct {
	proxy *testbed.Proxy
	rdb   redis.UniversalClient
}

// newReplicaWay returns nil where there are no replicas, and for every third instance.
func (r *round) newReplicaWay(id int) *replicaWay {
	replicated, ok := r.servers.Redis.(testbed.Replicated)
	if !ok || id%3 == 2 {
		return nil
	}
	w := &replicaWay{proxy: testbed.NewProxy()}
	w.rdb = replicated.ReplicaClient(testbed.ClientOptions{Proxy: w.proxy, Protocol: 3 - id%2})
	if r.hook != nil {
		w.rdb.AddHook(r.hook)
	}
	return w
}

func (w *replicaWay) faults() []fault {
	if w == nil {
		return nil
	}
	return []fault{
		lasting("slow way to replicas", func(rng *rand.Rand) func() { return w.proxy.Delay(between(rng, 0, redisTimeout*3/2)) }),
		lasting("late replies of replicas", func(*rand.Rand) func() { return w.proxy.HoldReplies(testbed.Is("mget")).Release }),
	}
}

func (w *replicaWay) close() {
	if w != nil {
		w.rdb.Close()
		w.proxy.Close()
	}
}

// awaitReplicaHit reads until a replica has answered, or for patience. On a busy machine none may have been in time
// between the faults.
func (r *round) awaitReplicaHit(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	in, tables := r.instances[0], r.origin.tables
	cold := tables[slices.IndexFunc(tables, func(t *table) bool { return t.cold })]
	w := r.newWorker(in, r.random(), false)
	defer r.checker.record(w.addCounts)
	answered := func() bool {
		var f Findings
		for _, in := range r.instances {
			in.addStats(&f)
		}
		return f.ReplicaHits > 0
	}
	for in.replicas != nil && !answered() && tasks.Sleep(ctx, outboxPoll) {
		w.readEntries(cold.rows[0])
	}
}

// replicaFaults lose nothing, so they excuse nothing.
func (s *servers) replicaFaults(settle step) []fault {
	return []fault{
		s.on(laggingReplica, func(ctx context.Context, rng *rand.Rand, sh shard) error {
			if err := sh.replica.Lag(ctx); err != nil {
				return err
			}
			linger(ctx, rng)
			return errors.Join(sh.replica.EndLag(ctx), settle(ctx, sh))
		}),
		s.on("stalled Redis replica", func(ctx context.Context, rng *rand.Rand, sh shard) error {
			err := sh.replica.Pause()
			linger(ctx, rng)
			return errors.Join(err, sh.replica.Resume())
		}),
		// It comes back with the snapshot of its last full sync, and then syncs again.
		s.on("killed Redis replica", func(ctx context.Context, rng *rand.Rand, sh shard) error {
			sh.replica.Kill()
			linger(ctx, rng)
			if err := sh.replica.Restart(); err != nil {
				return err
			}
			return settle(ctx, sh)
		}),
	}
}
