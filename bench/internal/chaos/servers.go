package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/mono"
	"github.com/nearcache/nearcache/internal/testbed"
)

// servers is a round's Redis, and the faults that any topology can suffer.
type servers struct {
	testbed.Redis
	round *round
	// pick chooses a shard.
	pick func(context.Context, *rand.Rand) (shard, error)
	own  []fault // of this topology
}

// shard is a primary, and what it holds.
type shard struct {
	index            int
	primary, replica *testbed.Server
	holds            func(*row) bool
	holdsBus         bool
}

func wholeShard(primary, replica *testbed.Server) shard {
	return shard{primary: primary, replica: replica, holds: func(*row) bool { return true }, holdsBus: true}
}

func startServers(ctx context.Context, r *round, topology Topology) (*servers, error) {
	s := &servers{round: r}
	var err error
	switch topology {
	case Sentinel:
		err = s.startSentinel()
	case Cluster:
		err = s.startCluster(ctx)
	default:
		err = s.startSingle()
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// on makes a fault of something done to one shard.
func (s *servers) on(name string, inject func(context.Context, *rand.Rand, shard) error) fault {
	return fault{name, func(ctx context.Context, rng *rand.Rand) error {
		sh, err := s.pick(ctx, rng)
		if err != nil {
			return err
		}
		return inject(ctx, rng, sh)
	}}
}

func (s *servers) lane() lane {
	return lane{"Redis", time.Second, slices.Concat(s.own, []fault{
		s.on("paused server", func(ctx context.Context, rng *rand.Rand, sh shard) error {
			err := sh.primary.Pause()
			linger(ctx, rng)
			return errors.Join(err, sh.primary.Resume())
		}),
		s.on("FLUSHALL", func(ctx context.Context, _ *rand.Rand, sh shard) error {
			defer s.lose(sh, mono.Now())
			return sh.primary.Admin().FlushAll(ctx).Err()
		}),
		s.on("SCRIPT FLUSH", func(ctx context.Context, _ *rand.Rand, sh shard) error {
			return sh.primary.Admin().ScriptFlush(ctx).Err()
		}),
		s.on("eviction", func(ctx context.Context, rng *rand.Rand, sh shard) error {
			defer s.lose(sh, mono.Now())
			return squeeze(ctx, rng, sh.primary.Admin(), "allkeys-random", 0.95)
		}),
		s.on("out of memory", func(ctx context.Context, rng *rand.Rand, sh shard) error {
			return squeeze(ctx, rng, sh.primary.Admin(), "noeviction", 0.5)
		}),
	})}
}

// squeeze sets maxmemory to a share of what is in use, for a while.
func squeeze(ctx context.Context, rng *rand.Rand, admin *redis.Client, policy string, share float64) error {
	info := admin.InfoMap(ctx, "memory")
	used, bad := strconv.ParseFloat(info.Item("Memory", "used_memory"), 64)
	if err := errors.Join(info.Err(), bad, admin.ConfigSet(ctx, "maxmemory-policy", policy).Err()); err != nil {
		return err
	}
	err := admin.ConfigSet(ctx, "maxmemory", strconv.Itoa(int(used*share))).Err()
	linger(ctx, rng)
	return errors.Join(err, admin.ConfigSet(ctx, "maxmemory", "0").Err())
}

// lose notes that a shard may have lost keys since from. A record's tokens are on its own shard.
func (s *servers) lose(sh shard, from mono.Time) {
	s.round.checker.allow(window{limit: FenceLost, from: from, to: mono.Now(), covers: func(r *row, _ *write) bool { return sh.holds(r) }})
}

// undo notes that a shard may have forgotten what it acknowledged since from: tombstones, tokens, or the bus's position.
func (s *servers) undo(sh shard, from mono.Time) {
	s.round.checker.allow(window{limit: WriteUndone, from: from, to: mono.Now(), covers: func(r *row, _ *write) bool {
		return sh.holds(r) || sh.holdsBus
	}})
}

// killPrimary has promote replace it, and brings it back. Only what the replica had yet to get can be undone.
func (s *servers) killPrimary(ctx context.Context, sh shard, promote, settle func(context.Context) error) error {
	safe := mono.Now()
	if err := sh.replica.CatchUp(ctx, sh.primary); err != nil {
		return err
	}
	sh.primary.Kill()
	s.undo(sh, safe)
	if err := promote(ctx); err != nil {
		return err
	}
	if err := sh.primary.Restart(); err != nil {
		return err
	}
	return settle(ctx)
}

func (s *servers) startSingle() error {
	server, err := testbed.StartServer()
	if err != nil {
		return err
	}
	s.Redis = server
	s.pick = func(context.Context, *rand.Rand) (shard, error) { return wholeShard(server, nil), nil }
	restart := func(end func()) func(context.Context, *rand.Rand, shard) error {
		return func(ctx context.Context, rng *rand.Rand, sh shard) error {
			defer s.lose(sh, mono.Now())
			end()
			linger(ctx, rng)
			return errors.Join(server.DropSnapshot(), server.Restart())
		}
	}
	s.own = []fault{
		s.on("killed server", restart(server.Kill)),
		s.on("stopped server", restart(server.Stop)),
		s.on("restore from a snapshot", func(ctx context.Context, rng *rand.Rand, sh shard) error {
			safe := mono.Now()
			if err := server.Admin().Save(ctx).Err(); err != nil {
				return err
			}
			linger(ctx, rng)
			server.Kill()
			s.undo(sh, safe)
			return errors.Join(server.Restart(), server.AwaitLoaded(ctx))
		}),
	}
	return nil
}

func (s *servers) startSentinel() error {
	group, err := testbed.StartSentinel()
	if err != nil {
		return err
	}
	s.Redis = group
	s.pick = func(ctx context.Context, _ *rand.Rand) (shard, error) {
		primary, replica, err := group.Roles(ctx)
		return wholeShard(primary, replica), err
	}
	s.own = []fault{
		s.on("failover from a killed primary", func(ctx context.Context, _ *rand.Rand, sh shard) error {
			return s.killPrimary(ctx, sh, group.Failover, group.Settle)
		}),
		s.on("failover from a live primary", func(ctx context.Context, _ *rand.Rand, sh shard) error {
			defer s.undo(sh, mono.Now()) // both take writes until the old one is demoted
			if err := sh.replica.CatchUp(ctx, sh.primary); err != nil {
				return err
			}
			if err := group.Failover(ctx); err != nil {
				return err
			}
			err := group.Settle(ctx)
			for _, in := range s.round.instances {
				in.proxy.Cut(sh.primary.Addr()) // as a sentinel does to the clients of a server that it demotes
			}
			return err
		}),
	}
	return nil
}
