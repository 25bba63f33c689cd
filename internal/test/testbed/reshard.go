package testbed

import (
	"context"
	"fmt"
	"strconv"
)

// Migration is a slot on its way between shards. Until Finish, its old shard answers ASK for the keys that it lacks.
type Migration struct {
	cluster  *Cluster
	slot     int
	from, to *Server
}

// MoveSlots moves slots, with their keys, to a shard. Those already there stay.
func (c *Cluster) MoveSlots(ctx context.Context, toShard int, slots ...int) error {
	for _, slot := range slots {
		m, err := c.BeginMove(ctx, toShard, slot)
		if err == nil {
			err = m.Finish(ctx)
		}
		if err != nil {
			return fmt.Errorf("testbed: move slot %d: %w", slot, err)
		}
	}
	return c.Settle(ctx)
}

// BeginMove marks a slot as migrating, and moves no key yet.
func (c *Cluster) BeginMove(ctx context.Context, toShard, slot int) (*Migration, error) {
	fromShard, err := c.ShardOfSlot(ctx, slot)
	if err != nil {
		return nil, err
	}
	m := &Migration{cluster: c, slot: slot}
	if m.from, _, err = c.Roles(ctx, fromShard); err != nil {
		return nil, err
	}
	if m.to, _, err = c.Roles(ctx, toShard); err != nil || m.from == m.to {
		return m, err
	}
	if err := m.setSlot(ctx, m.to, "importing", m.from); err != nil {
		return nil, err
	}
	return m, m.setSlot(ctx, m.from, "migrating", m.to)
}

// MoveKeys moves every key of the slot, which stays migrating.
func (m *Migration) MoveKeys(ctx context.Context) error {
	for m.from != m.to {
		keys, err := m.from.admin.ClusterGetKeysInSlot(ctx, m.slot, 100).Result()
		if err != nil || len(keys) == 0 {
			return err
		}
		order := []any{"migrate", loopback, strconv.Itoa(m.to.port), "", 0, 5000, "replace", "keys"}
		for _, key := range keys {
			order = append(order, key)
		}
		if err := m.from.admin.Do(ctx, order...).Err(); err != nil {
			return err
		}
	}
	return nil
}

// Finish moves the keys that are left and hands the slot over.
func (m *Migration) Finish(ctx context.Context) error {
	if err := m.MoveKeys(ctx); err != nil || m.from == m.to {
		return err
	}
	if err := m.setSlot(ctx, m.to, "node", m.to); err != nil {
		return err
	}
	return m.setSlot(ctx, m.from, "node", m.to)
}

func (m *Migration) setSlot(ctx context.Context, on *Server, state string, other *Server) error {
	return on.admin.Do(ctx, "cluster", "setslot", m.slot, state, m.cluster.ids[other]).Err()
}
