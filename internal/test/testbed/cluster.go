package testbed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// Shards is how many primaries a Cluster has.
	Shards = 3
	// Slots is how many hash slots they share. Shard i starts with the i-th third.
	Slots = 16384
)

// Cluster is a Redis Cluster that keeps serving while a shard is down. A replica takes over by itself after three
// seconds of silence.
type Cluster struct {
	// Servers[i] starts as the primary of shard i, and Servers[Shards+i], if there are replicas, as its replica.
	Servers []*Server
	Readers []*Server // from AddReaders
	ids     map[*Server]string
}

var nodeArgs = []string{
	"--cluster-enabled", "yes", "--cluster-node-timeout", "3000", "--cluster-require-full-coverage", "no",
	"--cluster-replica-validity-factor", "0", "--cluster-allow-replica-migration", "no", "--repl-ping-replica-period", "1",
}

// StartCluster returns once every node knows the whole cluster. args go to every node.
func StartCluster(replicas bool, args ...string) (*Cluster, error) {
	c := &Cluster{ids: map[*Server]string{}}
	if err := c.start(context.Background(), replicas, args); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, replicas bool, args []string) error {
	args = slices.Concat(nodeArgs, args)
	for i := 0; i < Shards || replicas && i < 2*Shards; i++ {
		if err := c.addNode(ctx, i, args); err != nil {
			return err
		}
	}
	for shard, replica := range c.Servers[Shards:] {
		err := await(ctx, "a replica to meet its primary", func(ctx context.Context) error {
			return replica.admin.ClusterReplicate(ctx, c.ids[c.Servers[shard]]).Err()
		})
		if err != nil {
			return err
		}
	}
	return c.Settle(ctx)
}

func (c *Cluster) addNode(ctx context.Context, i int, args []string) error {
	s, err := StartServer(args...)
	if err != nil {
		return err
	}
	c.Servers = append(c.Servers, s)
	_, err = s.admin.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		pipe.Do(ctx, "cluster", "set-config-epoch", i+1)
		if i < Shards {
			pipe.ClusterAddSlotsRange(ctx, i*Slots/Shards, (i+1)*Slots/Shards-1)
		}
		for _, other := range c.Servers[:i] {
			pipe.ClusterMeet(ctx, loopback, strconv.Itoa(other.port))
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("testbed: add a cluster node: %w", err)
	}
	c.ids[s], err = s.admin.ClusterMyID(ctx).Result()
	return err
}

// Client implements Redis.
func (c *Cluster) Client(o ClientOptions) redis.UniversalClient {
	return redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: c.Addrs(), Dialer: o.dialer(), Protocol: o.Protocol, Username: o.Username, Password: o.Password,
	})
}

// Addrs implements Redis.
func (c *Cluster) Addrs() []string { return addrsOf(c.Servers) }

// Roles asks a shard's running nodes which is the primary. replica is nil in a cluster without replicas.
func (c *Cluster) Roles(ctx context.Context, shard int) (primary, replica *Server, err error) {
	err = await(ctx, "a shard to have one primary", func(ctx context.Context) error {
		primary, replica, err = c.roles(ctx, shard)
		return err
	})
	return primary, replica, err
}

func (c *Cluster) roles(ctx context.Context, shard int) (primary, replica *Server, err error) {
	if len(c.Servers) == Shards {
		return c.Servers[shard], nil, nil
	}
	a, b := c.Servers[shard], c.Servers[Shards+shard]
	is := func(s *Server, role string) bool {
		return s.Running() && s.reports(ctx, "replication", "role:"+role) == nil
	}
	for range 2 {
		if (is(a, "master") || !a.Running()) && (is(b, "slave") || !b.Running() && a.Running()) {
			return a, b, nil
		}
		a, b = b, a
	}
	return nil, nil, fmt.Errorf("shard %d has no clear primary", shard)
}

// Failover promotes a shard's replica: in good order if the primary is running, and by takeover if it is dead.
func (c *Cluster) Failover(ctx context.Context, shard int) error {
	primary, replica, err := c.Roles(ctx, shard)
	if err != nil {
		return err
	}
	if replica == nil {
		return errors.New("testbed: a failover needs a cluster with replicas")
	}
	order := []any{"cluster", "failover"}
	if !primary.Running() {
		order = append(order, "takeover")
	}
	var ordered time.Time
	return await(ctx, "the failover", func(ctx context.Context) error {
		err := replica.reports(ctx, "replication", "role:master")
		// Redis abandons a manual failover after five seconds.
		if err != nil && time.Since(ordered) > 6*time.Second {
			ordered = time.Now()
			err = errors.Join(err, replica.admin.Do(ctx, order...).Err())
		}
		return err
	})
}

// Settle waits until every node serves, all agree on who has which slots, and the replicas are in step.
// Every node must be running.
func (c *Cluster) Settle(ctx context.Context) error {
	return await(ctx, "the cluster to settle", func(ctx context.Context) error {
		var views []string
		for _, s := range c.Servers {
			view, err := c.view(ctx, s)
			if err != nil {
				return err
			}
			views = append(views, view)
		}
		if views = slices.Compact(views); len(views) > 1 {
			return fmt.Errorf("nodes disagree: %q", views)
		}
		for shard := range len(c.Servers) - Shards {
			primary, replica, err := c.roles(ctx, shard)
			if err == nil {
				err = replica.follows(ctx, primary)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// view spells out who one node thinks has each slot, if that node finds the cluster healthy.
func (c *Cluster) view(ctx context.Context, s *Server) (string, error) {
	info, err := s.admin.ClusterInfo(ctx).Result()
	if err != nil {
		return "", err
	}
	if !strings.Contains(info, "cluster_state:ok") || !strings.Contains(info, "cluster_slots_ok:"+strconv.Itoa(Slots)) {
		return "", fmt.Errorf("%s does not serve every slot yet", s.Addr())
	}
	ranges, err := s.admin.ClusterSlots(ctx).Result() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
	var owners []string
	for _, r := range ranges {
		owners = append(owners, fmt.Sprint(r.Start, r.End, r.Nodes[0].Addr))
	}
	slices.Sort(owners)
	return strings.Join(owners, ", "), err
}

// ShardOf says which shard holds a Redis key now.
func (c *Cluster) ShardOf(ctx context.Context, key string) (int, error) {
	slot, err := c.SlotOf(ctx, key)
	if err != nil {
		return 0, err
	}
	return c.ShardOfSlot(ctx, slot)
}

// SlotOf returns a Redis key's hash slot.
func (c *Cluster) SlotOf(ctx context.Context, key string) (int, error) {
	slot, err := c.anyAdmin().ClusterKeySlot(ctx, key).Result()
	return int(slot), err
}

// ShardOfSlot says which shard holds a slot now.
func (c *Cluster) ShardOfSlot(ctx context.Context, slot int) (int, error) {
	ranges, err := c.anyAdmin().ClusterSlots(ctx).Result() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
	for _, r := range ranges {
		if r.Start <= slot && slot <= r.End {
			return slices.Index(c.Addrs(), r.Nodes[0].Addr) % Shards, nil
		}
	}
	return 0, errors.Join(fmt.Errorf("testbed: no owner for slot %d", slot), err)
}

func (c *Cluster) anyAdmin() *redis.Client {
	return c.Servers[max(0, slices.IndexFunc(c.Servers, (*Server).Running))].admin
}

// Close kills every node.
func (c *Cluster) Close() {
	for _, s := range slices.Concat(c.Servers, c.Readers) {
		s.Close()
	}
}
