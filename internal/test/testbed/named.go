package testbed

import (
	"context"
	"net"
	"strconv"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// Named is a primary and its replica behind one name, as a managed Redis has them. The name is looked up at each
// dial, so moving it leaves open connections where they are.
type Named struct {
	Servers []*Server // the first starts as the primary
	primary atomic.Int32
}

// StartNamed returns once the replica follows. args go to both servers.
func StartNamed(args ...string) (*Named, error) {
	n := &Named{}
	for range 2 {
		s, err := StartServer(args...)
		if err != nil {
			n.Close()
			return nil, err
		}
		n.Servers = append(n.Servers, s)
	}
	if err := n.Settle(context.Background()); err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

// Client implements Redis.
func (n *Named) Client(o ClientOptions) redis.UniversalClient {
	dial := o.dialer()
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	return o.through(n.Servers[0].Addr(), func(ctx context.Context, network, _ string) (net.Conn, error) {
		primary, _ := n.Roles()
		return dial(ctx, network, primary.Addr())
	})
}

// Addrs implements Redis.
func (n *Named) Addrs() []string { return addrsOf(n.Servers) }

// Roles returns the server that has the name, and the other.
func (n *Named) Roles() (primary, replica *Server) {
	i := n.primary.Load()
	return n.Servers[i], n.Servers[1-i]
}

// Switch is planned maintenance: it loses no write, and cuts no connection. The old primary ends as a replica that
// lags, until Settle.
func (n *Named) Switch(ctx context.Context) error {
	old, next := n.Roles()
	err := await(ctx, "the switch to start", func(ctx context.Context) error {
		return old.admin.Do(ctx, "failover", "to", loopback, strconv.Itoa(next.port)).Err()
	})
	if err != nil {
		return err
	}
	if err := await(ctx, "the switch", func(ctx context.Context) error { return old.follows(ctx, next) }); err != nil {
		return err
	}
	n.primary.Store(1 - n.primary.Load())
	return old.Lag(ctx)
}

// Failover promotes the replica with whatever it has, and moves the name. Call Lag on the replica first to lose
// writes, and Kill the primary first for a crash: left running, it goes on as a primary until Settle.
func (n *Named) Failover(ctx context.Context) error {
	_, next := n.Roles()
	if err := next.admin.Do(ctx, "replicaof", "no", "one").Err(); err != nil {
		return err
	}
	n.primary.Store(1 - n.primary.Load())
	return nil
}

// Settle restarts a dead replica, ends its lag, and waits until it follows the primary, which must be running.
func (n *Named) Settle(ctx context.Context) error {
	primary, replica := n.Roles()
	if !replica.Running() {
		if err := replica.Restart(); err != nil {
			return err
		}
	}
	return await(ctx, "the replica", func(ctx context.Context) error {
		if err := replica.EndLag(ctx); err != nil {
			return err
		}
		return replica.replicate(ctx, primary)
	})
}

// Close implements Redis.
func (n *Named) Close() {
	for _, s := range n.Servers {
		s.Close()
	}
}

// Lag makes a replica, of any topology, receive nothing more until EndLag. It keeps its data, and answers reads.
func (s *Server) Lag(ctx context.Context) error {
	// The primary has no password, and so refuses a replica that brings one.
	if err := s.admin.ConfigSet(ctx, "masterauth", "lagging").Err(); err != nil {
		return err
	}
	return s.admin.ClientKillByFilter(ctx, "type", "master").Err()
}

// EndLag lets the server reconnect to its primary, which it tries once a second.
func (s *Server) EndLag(ctx context.Context) error {
	return s.admin.ConfigSet(ctx, "masterauth", "").Err()
}
