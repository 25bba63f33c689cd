package testbed

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"
)

// Replicated is a Redis that has replicas: a *Star, a *Named, a *Sentinel, or a *Cluster that was started with them.
type Replicated interface {
	Redis
	// ReplicaClient returns a new client that reads the replicas, which the caller closes.
	ReplicaClient(ClientOptions) redis.UniversalClient
}

// Star is one server and its replicas, with nothing to fail it over.
type Star struct {
	*Server
	Replicas []*Server
}

// StartStar returns once the replicas follow. args go to every server.
func StartStar(replicas int, args ...string) (*Star, error) {
	primary, err := StartServer(args...)
	if err != nil {
		return nil, err
	}
	s := &Star{Server: primary}
	if s.Replicas, err = startReplicas(context.Background(), primary, replicas, args); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// startReplicas returns those that it has started, also with an error. They follow primary after a restart too.
func startReplicas(ctx context.Context, primary *Server, n int, args []string) (replicas []*Server, err error) {
	for range n {
		replica, err := StartServer(append([]string{"--replicaof", loopback, strconv.Itoa(primary.port)}, args...)...)
		if err != nil {
			return replicas, err
		}
		replicas = append(replicas, replica)
	}
	for _, replica := range replicas {
		err = errors.Join(err, replica.CatchUp(ctx, primary))
	}
	return replicas, err
}

// Addrs implements Redis.
func (s *Star) Addrs() []string { return append(s.Server.Addrs(), addrsOf(s.Replicas)...) }

// ReplicaClient implements Replicated, with a Ring.
func (s *Star) ReplicaClient(o ClientOptions) redis.UniversalClient {
	addrs := map[string]string{}
	for _, addr := range addrsOf(s.Replicas) {
		addrs[addr] = addr
	}
	return redis.NewRing(&redis.RingOptions{
		Addrs: addrs, Dialer: o.dialer(), Protocol: o.Protocol, Username: o.Username, Password: o.Password, DB: o.DB,
	})
}

// Close implements Redis.
func (s *Star) Close() {
	for _, replica := range s.Replicas {
		replica.Close()
	}
	s.Server.Close()
}

// ReplicaClient implements Replicated, with a second name that follows the replica.
func (n *Named) ReplicaClient(o ClientOptions) redis.UniversalClient {
	dial := o.dialer()
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	return o.through(n.Servers[1].Addr(), func(ctx context.Context, network, _ string) (net.Conn, error) {
		_, replica := n.Roles()
		return dial(ctx, network, replica.Addr())
	})
}

// ReplicaClient implements Replicated.
func (s *Sentinel) ReplicaClient(o ClientOptions) redis.UniversalClient {
	return redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName: MasterName, SentinelAddrs: addrsOf(s.Sentinels), ReplicaOnly: true,
		Dialer: o.dialer(), Protocol: o.Protocol, Username: o.Username, Password: o.Password, DB: o.DB,
	})
}

// ReplicaClient implements Replicated.
func (c *Cluster) ReplicaClient(o ClientOptions) redis.UniversalClient {
	return redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: c.Addrs(), ReadOnly: true, Dialer: o.dialer(), Protocol: o.Protocol, Username: o.Username, Password: o.Password,
	})
}

// AddReaders gives each shard one more replica, which is never promoted, and waits until every node lists them all.
func (c *Cluster) AddReaders(ctx context.Context) error {
	for range Shards {
		reader, err := StartServer(append([]string{"--cluster-replica-no-failover", "yes"}, nodeArgs...)...)
		if err != nil {
			return err
		}
		for _, other := range slices.Concat(c.Servers, c.Readers) {
			err = errors.Join(err, reader.admin.ClusterMeet(ctx, loopback, strconv.Itoa(other.port)).Err())
		}
		if c.Readers = append(c.Readers, reader); err != nil {
			return err
		}
	}
	for shard, reader := range c.Readers[len(c.Readers)-Shards:] {
		primary, _, err := c.Roles(ctx, shard)
		if err == nil {
			err = await(ctx, "a replica to meet its primary", func(ctx context.Context) error {
				return reader.admin.ClusterReplicate(ctx, c.ids[primary]).Err()
			})
		}
		if err != nil {
			return err
		}
	}
	return c.AwaitListed(ctx)
}

// AwaitListed waits until every node tells clients of every replica, which it does only once that has had some data.
func (c *Cluster) AwaitListed(ctx context.Context) error {
	all := slices.Concat(c.Servers, c.Readers)
	return await(ctx, "the replicas to be listed", func(ctx context.Context) error {
		for _, s := range all {
			ranges, err := s.admin.ClusterSlots(ctx).Result() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
			if err != nil {
				return err
			}
			if len(ranges) < Shards || slices.ContainsFunc(ranges, func(r redis.ClusterSlot) bool { return len(r.Nodes) < len(all)/Shards }) {
				return fmt.Errorf("%s lists %v", s.Addr(), ranges)
			}
		}
		return nil
	})
}
