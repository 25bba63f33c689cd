package testbed

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// MasterName is what the sentinels call the primary.
const MasterName = "nearcache"

// Sentinel is a primary, its replica and three sentinels. They fail over by themselves after three seconds of silence.
type Sentinel struct {
	Servers   []*Server // the first starts as the primary
	Sentinels []*Server
	Readers   []*Server // further replicas, which are never promoted
}

// StartSentinel returns once a failover is possible. args go to the primary and the replica.
func StartSentinel(args ...string) (*Sentinel, error) { return StartSentinelWith(0, args...) }

// StartSentinelWith is StartSentinel with so many Readers.
func StartSentinelWith(readers int, args ...string) (*Sentinel, error) {
	s := &Sentinel{}
	if err := s.start(context.Background(), readers, args); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Sentinel) start(ctx context.Context, readers int, args []string) error {
	for range 2 {
		server, err := StartServer(args...)
		if err != nil {
			return err
		}
		s.Servers = append(s.Servers, server)
	}
	// The replica comes first, or the sentinels would take ten seconds to find it.
	err := await(ctx, "the replica", func(ctx context.Context) error { return s.Servers[1].replicate(ctx, s.Servers[0]) })
	if err != nil {
		return err
	}
	if s.Readers, err = startReplicas(ctx, s.Servers[0], readers, append([]string{"--replica-priority", "0"}, args...)); err != nil {
		return err
	}
	config := fmt.Sprintf("sentinel monitor %[1]s %[2]s %[3]d 2\nsentinel down-after-milliseconds %[1]s 3000\n"+
		"sentinel failover-timeout %[1]s 5000\n", MasterName, loopback, s.Servers[0].port)
	for range 3 {
		sentinel, err := startServer(config, []string{"--sentinel"})
		if err != nil {
			return err
		}
		s.Sentinels = append(s.Sentinels, sentinel)
	}
	return s.Settle(ctx)
}

func (s *Server) replicate(ctx context.Context, primary *Server) error {
	if err := s.admin.Do(ctx, "replicaof", loopback, strconv.Itoa(primary.port)).Err(); err != nil {
		return err
	}
	return s.follows(ctx, primary)
}

// Client implements Redis.
func (s *Sentinel) Client(o ClientOptions) redis.UniversalClient {
	return redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName: MasterName, SentinelAddrs: addrsOf(s.Sentinels),
		Dialer: o.dialer(), Protocol: o.Protocol, Username: o.Username, Password: o.Password, DB: o.DB,
	})
}

// Addrs implements Redis.
func (s *Sentinel) Addrs() []string { return addrsOf(s.Servers) }

// Roles waits until the sentinels agree, and returns what they say.
func (s *Sentinel) Roles(ctx context.Context) (primary, replica *Server, err error) {
	err = await(ctx, "the sentinels to agree", func(ctx context.Context) error {
		primary, replica, err = s.roles(ctx)
		return err
	})
	return primary, replica, err
}

func (s *Sentinel) roles(ctx context.Context) (primary, replica *Server, err error) {
	var named []string
	for _, sentinel := range s.Sentinels {
		addr, err := sentinel.admin.Do(ctx, "sentinel", "get-master-addr-by-name", MasterName).StringSlice()
		if err != nil {
			return nil, nil, err
		}
		named = append(named, net.JoinHostPort(addr[0], addr[1]))
	}
	if named = slices.Compact(named); len(named) > 1 {
		return nil, nil, fmt.Errorf("they name %v", named)
	}
	i := slices.Index(s.Addrs(), named[0])
	return s.Servers[i], s.Servers[1-i], nil
}

// Failover promotes the replica, and returns once every sentinel names it. A live old primary goes on taking writes,
// which will be lost, until Settle or until the sentinels demote it some ten seconds later.
func (s *Sentinel) Failover(ctx context.Context) error {
	_, replica, err := s.Roles(ctx)
	if err != nil {
		return err
	}
	return await(ctx, "the failover", func(ctx context.Context) error {
		primary, _, err := s.roles(ctx)
		if err != nil || primary == replica {
			return err
		}
		return errors.Join(s.orderFailover(ctx, primary), fmt.Errorf("%s is still the primary", primary.Addr()))
	})
}

// orderFailover starts one, unless one is under way or done. An order can come to nothing: the other sentinels are
// not asked, and one of them may demote the promoted replica before it hears of the failover.
func (s *Sentinel) orderFailover(ctx context.Context, from *Server) error {
	leader := s.Sentinels[0].admin
	state := redis.NewMapStringStringCmd(ctx, "sentinel", "master", MasterName)
	if err := leader.Process(ctx, state); err != nil {
		return err
	}
	if state.Val()["port"] != strconv.Itoa(from.port) || strings.Contains(state.Val()["flags"], "failover_in_progress") {
		return nil
	}
	return leader.Do(ctx, "sentinel", "failover", MasterName).Err()
}

// Settle makes the other server follow the primary, and waits until a failover is possible. Both must be running.
func (s *Sentinel) Settle(ctx context.Context) error {
	return await(ctx, "the replica and the sentinels", func(ctx context.Context) error {
		primary, replica, err := s.roles(ctx)
		if err != nil {
			return err
		}
		// A server that restarted has forgotten its role.
		if err := primary.admin.Do(ctx, "replicaof", "no", "one").Err(); err != nil {
			return err
		}
		err = replica.replicate(ctx, primary)
		for _, reader := range s.Readers {
			err = errors.Join(err, reader.replicate(ctx, primary))
		}
		healthy := fmt.Sprintf("status=ok,address=%s,slaves=%d,sentinels=3", primary.Addr(), 1+len(s.Readers))
		for _, sentinel := range s.Sentinels {
			err = errors.Join(err, sentinel.reports(ctx, "sentinel", healthy))
		}
		return err
	})
}

// Close kills every process.
func (s *Sentinel) Close() {
	for _, server := range slices.Concat(s.Sentinels, s.Servers, s.Readers) {
		server.Close()
	}
}
