package link

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/run/guard"
)

// Replica is where an Op may be sent in place of its key's primary. Such ops travel in lanes as any others do, but:
//
//   - The link sends nothing of its own there, and follows no redirect.
//   - It vouches for no reply, and gives none a Clock. The caller has to prove how fresh each is.
//   - A Read waits one Timeout in all, even for a reply that is arriving.
//   - There is no breaker. The Replica's owner decides whether to use it.
type Replica struct{ server *server }

// NewReplica needs no closing. It tells tripped of each round trip: how long that took, and the error if the server could
// not be talked to or was silent. tripped must not block.
func (l *Link) NewReplica(node *redis.Client, tripped func(took time.Duration, err error)) *Replica {
	s := newServer(l, node, "")
	s.tripped = tripped
	return &Replica{s}
}

func (s *server) isReplica() bool { return s.tripped != nil }

// ListReplicas returns a client for each replica that rdb knows. A plain client counts as one, wherever its connections lead.
func ListReplicas(ctx context.Context, rdb redis.UniversalClient) (nodes []*redis.Client, err error) {
	switch rdb := rdb.(type) {
	case *redis.Ring:
		return rdb.GetShardClients(), nil
	case *redis.ClusterClient:
		var mu sync.Mutex // guards nodes
		err = guard.Try(guard.GoRedis, func() error {
			return rdb.ForEachSlave(ctx, func(_ context.Context, node *redis.Client) error {
				mu.Lock()
				defer mu.Unlock()
				nodes = append(nodes, node)
				return nil
			})
		})
		return nodes, err
	}
	return []*redis.Client{rdb.(*redis.Client)}, nil
}

// DropConnection is for a client that picks a replica at each dial, as Sentinel's does, and would otherwise keep to one
// that lags. It reads key: go-redis drops a connection whose reply cannot be written out.
func (r *Replica) DropConnection(ctx context.Context, key string) {
	ctx, cancel := context.WithTimeout(ctx, r.server.link.timeouts[Beat])
	defer cancel()
	_ = r.server.clients.run(ctx, r.server.link.timeouts[Beat], redis.NewRawWriteToCmd(ctx, refuser{}, "mget", key)) // it is meant to fail
}

type refuser struct{}

func (refuser) Write([]byte) (int, error) {
	return 0, errors.New("the connection is dropped, so that the next may lead to another replica")
}
