package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

const (
	resharding = "resharding"
	busKey     = service + ":#bus:0"
	// How many slots of busy rows, of sessions and of tokens one resharding moves.
	movedRows     = 24
	movedSessions = 8
	movedTokens   = 2
)

// cluster knows the slot of each row.
type cluster struct {
	*testbed.Cluster
	round   *round
	slots   []int // by serial
	busSlot int
}

func (s *servers) startCluster(ctx context.Context) error {
	nodes, err := testbed.StartCluster(true)
	if err != nil {
		return err
	}
	c := &cluster{Cluster: nodes, round: s.round}
	if err := c.findSlots(ctx); err != nil {
		nodes.Close()
		return err
	}
	s.Redis, s.pick = nodes, c.pick
	promote, settle := func(ctx context.Context, sh shard) error { return c.Failover(ctx, sh.index) }, whole(c.Settle)
	s.own = append(s.replicaFaults(settle), s.on(resharding, c.reshard))
	revive := func(_ context.Context, sh shard) error { return sh.primary.Restart() } // a node takes no write before it has met the others
	s.failovers = append(s.crashes(promote, revive, settle),
		// This one loses nothing, so it excuses nothing.
		s.on("orderly failover", func(ctx context.Context, _ *rand.Rand, sh shard) error {
			if err := c.Failover(ctx, sh.index); err != nil {
				return err
			}
			return c.Settle(ctx)
		}))
	return nil
}

func (c *cluster) findSlots(ctx context.Context) error {
	replies, err := c.Servers[0].Admin().Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for _, r := range slices.Concat(c.round.origin.rows, c.round.sessions.rows()) {
			pipe.ClusterKeySlot(ctx, r.key)
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, reply := range replies {
		c.slots = append(c.slots, int(reply.(*redis.IntCmd).Val()))
	}
	c.busSlot, err = c.SlotOf(ctx, busKey)
	return err
}

func (c *cluster) pick(ctx context.Context, rng *rand.Rand) (sh shard, err error) {
	sh.index = rng.IntN(testbed.Shards)
	if sh.primary, sh.replica, err = c.Roles(ctx, sh.index); err != nil {
		return sh, err
	}
	ranges, err := sh.primary.Admin().ClusterSlots(ctx).Result() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
	owns := func(slot int) bool {
		return slices.ContainsFunc(ranges, func(r redis.ClusterSlot) bool {
			return r.Start <= slot && slot <= r.End && r.Nodes[0].Addr == sh.primary.Addr()
		})
	}
	sh.holds, sh.holdsBus = func(r *row) bool { return owns(c.slots[r.serial]) }, owns(c.busSlot)
	return sh, err
}

// reshard moves the slots of busy rows, of sessions, of tokens and of the bus to a shard, and leaves them half moved for a while.
func (c *cluster) reshard(ctx context.Context, rng *rand.Rand, to shard) error {
	slots := []int{c.busSlot}
	for range movedRows {
		t := pick(rng, c.round.origin.tables, 1)
		slots = append(slots, c.slots[t.rows[0][rng.IntN(min(8, len(t.rows[0])))].serial])
	}
	for range movedSessions {
		slots = append(slots, c.slots[pick(rng, c.round.sessions.rows(), 1).serial])
	}
	donor, _, err := c.Roles(ctx, (to.index+1)%testbed.Shards)
	if err != nil {
		return err
	}
	tokens, err := donor.Admin().Keys(ctx, service+":#cache:*").Result()
	slices.Sort(tokens)
	for _, token := range tokens[:min(movedTokens, len(tokens))] {
		slot, bad := c.SlotOf(ctx, token)
		slots, err = append(slots, slot), errors.Join(err, bad)
	}
	if err != nil {
		return err
	}
	slices.Sort(slots)
	var moves []*testbed.Migration
	for _, slot := range slices.Compact(slots) {
		move, err := c.BeginMove(ctx, to.index, slot)
		if err != nil {
			return err
		}
		moves = append(moves, move)
	}
	for _, step := range []func(*testbed.Migration, context.Context) error{(*testbed.Migration).MoveKeys, (*testbed.Migration).Finish} {
		linger(ctx, rng)
		for _, move := range moves {
			if err := step(move, ctx); err != nil {
				return err
			}
		}
	}
	return c.Settle(ctx)
}
