package chaos

import (
	"context"
	"errors"
	"math/rand/v2"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

// step is a part of a failover that differs between topologies.
type step func(context.Context, shard) error

// undo notes that a shard may have forgotten what it acknowledged since from: tombstones, tokens, or the bus's position.
// It fills in the rest of l.
func (s *servers) undo(sh shard, from mono.Time, l loss) {
	heir := sh.primary
	if sh.replica != nil {
		heir = sh.replica
	}
	l.span, l.heir = span{from, mono.Now()}, heir.Addr()
	l.holds, l.covers = sh.holds, func(r *row) bool { return sh.holds(r) || sh.holdsBus }
	s.round.checker.lost(l)
}

// crashes returns two failovers in which the primary is killed, replaced and brought back. Only what the replica had
// yet to get can be undone, so revive must not let the old primary take writes again: a slow dial can still reach it.
func (s *servers) crashes(promote, revive, settle step) []fault {
	crash := func(behind bool) func(context.Context, *rand.Rand, shard) error {
		return func(ctx context.Context, rng *rand.Rand, sh shard) error {
			safe := mono.Now()
			if err := sh.replica.CatchUp(ctx, sh.primary); err != nil {
				return err
			}
			if behind {
				if err := sh.replica.Lag(ctx); err != nil {
					return err
				}
				linger(ctx, rng)
			}
			sh.primary.Kill()
			s.undo(sh, safe, loss{replicated: !behind})
			// This comes first, since a sentinel has the server that it promotes save its settings.
			if err := sh.replica.EndLag(ctx); err != nil {
				return err
			}
			if rng.IntN(2) == 0 {
				linger(ctx, rng)
			}
			if err := promote(ctx, sh); err != nil {
				return err
			}
			if err := revive(ctx, sh); err != nil {
				return err
			}
			return settle(ctx, sh)
		}
	}
	return []fault{s.on("failover from a killed primary", crash(false)), s.on(behindFailover, crash(true))}
}

func reviveAsReplica(_ context.Context, sh shard) error {
	return sh.primary.RestartAsReplica(sh.replica)
}

const behindFailover = "failover to a replica that is behind"

// split is a failover in which both servers take writes, until settle demotes the old primary.
func (s *servers) split(promote, settle step) fault {
	return s.on("failover from a live primary", func(ctx context.Context, rng *rand.Rand, sh shard) error {
		defer s.undo(sh, mono.Now(), loss{split: true})
		if err := sh.replica.CatchUp(ctx, sh.primary); err != nil {
			return err
		}
		if err := promote(ctx, sh); err != nil {
			return err
		}
		linger(ctx, rng)
		return settle(ctx, sh)
	})
}

// whole makes a step of a method of a topology with one shard.
func whole(do func(context.Context) error) step {
	return func(ctx context.Context, _ shard) error { return do(ctx) }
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
	promote, settle := whole(group.Failover), whole(group.Settle)
	s.own = s.replicaFaults(settle)
	s.failovers = append(s.crashes(promote, reviveAsReplica, settle), s.split(promote, settle))
	return nil
}

func (s *servers) startNamed() error {
	pair, err := testbed.StartNamed()
	if err != nil {
		return err
	}
	s.Redis = pair
	s.pick = func(context.Context, *rand.Rand) (shard, error) { return wholeShard(pair.Roles()), nil }
	promote, settle := whole(pair.Failover), whole(pair.Settle)
	s.own = s.replicaFaults(settle)
	s.failovers = append(s.crashes(promote, reviveAsReplica, settle), s.split(promote, settle),
		// This one loses nothing, so it excuses nothing. Open connections stay on a replica that lags.
		s.on("switch behind one name", func(ctx context.Context, rng *rand.Rand, _ shard) error {
			if err := pair.Switch(ctx); err != nil {
				return err
			}
			linger(ctx, rng)
			return pair.Settle(ctx)
		}))
	return nil
}

// startAlone starts a server with no replica.
func (s *servers) startAlone(start func(...string) (*testbed.Server, error)) error {
	server, err := start()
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
			return errors.Join(server.DropSnapshot(), server.Restart(), server.AwaitServing(ctx))
		}
	}
	s.own = []fault{s.on("killed server", restart(server.Kill)), s.on("stopped server", restart(server.Stop))}
	s.failovers = []fault{s.on("restore from a snapshot", func(ctx context.Context, rng *rand.Rand, sh shard) error {
		safe := mono.Now()
		if err := server.Admin().Save(ctx).Err(); err != nil {
			return err
		}
		linger(ctx, rng)
		server.Kill()
		s.undo(sh, safe, loss{restore: true})
		return errors.Join(server.Restart(), server.AwaitServing(ctx))
	})}
	return nil
}
