package chaos

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

// TLS is one server, whose clients all connect over TLS.
const TLS Topology = "tls"

// servers is a round's Redis, and the faults that any topology can suffer.
type servers struct {
	testbed.Redis
	round *round
	// pick chooses a shard.
	pick           func(context.Context, *rand.Rand) (shard, error)
	own, failovers []fault // of this topology; a restore counts as a failover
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
	case Named:
		err = s.startNamed()
	case OneAddress:
		err = s.startAlone(testbed.StartOneAddress)
	case TLS:
		if err = s.startAlone(testbed.StartServer); err == nil {
			s.Redis = testbed.OverTLS{Redis: s.Redis}
		}
	case embedded:
		s.Redis, err = testbed.StartEmbedded(maxStaleness)
	default:
		err = s.startAlone(testbed.StartServer)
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
	faults := slices.Concat(slices.Repeat(s.failovers, s.round.FailoverWeight), s.own, []fault{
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
		s.on("eviction", s.evictAtRandom),
		s.on("evicted records", s.evictRecords),
		s.on("evicted tokens", s.evictTokens),
		s.on(evictedWitnesses, s.evictWitnesses),
		s.on(evictedLeases, s.evictLeases),
		s.on("out of memory", func(ctx context.Context, rng *rand.Rand, sh shard) error {
			return squeeze(ctx, rng, sh.primary.Admin(), "noeviction", 0.5)
		}),
	})
	if s.round.Floods {
		faults = append(faults, s.on(floodedWitnesses, s.flood))
	}
	return lane{"Redis", cmp.Or(s.round.serversRest, time.Second), faults}
}

func (s *servers) countFailovers(f *Findings) {
	for _, failover := range s.failovers {
		f.Failovers += f.Faults[failover.name]
	}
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

// lose notes that a shard may have lost all its keys since from. A record's tokens are on its own shard.
func (s *servers) lose(sh shard, from mono.Time) {
	s.round.checker.allow(window{limit: FenceLost, from: from, to: mono.Now(), covers: sh.holds})
}
