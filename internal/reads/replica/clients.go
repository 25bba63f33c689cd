package replica

import (
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"
)

// Check refuses a client for replicas that could never answer for primary, or could answer from its own memory.
func Check(replicas, primary redis.UniversalClient) error {
	errNil := errors.New("is a nil pointer: leave it out to read only the primary")
	var db int
	var cluster, caching bool
	switch r := replicas.(type) {
	case *redis.Client:
		if r == nil {
			return errNil
		}
		o := r.Options()
		db, caching = o.DB, o.ClientSideCacheConfig != nil || o.ClientSideCache != nil
	case *redis.Ring:
		if r == nil {
			return errNil
		}
		db = r.Options().DB
	case *redis.ClusterClient:
		if r == nil {
			return errNil
		}
		o := r.Options()
		if cluster, caching = o.ClusterSlots == nil, o.ClientSideCacheConfig != nil; !cluster {
			db = -1 // it selects one in a way that cannot be seen
		} else if !o.ReadOnly {
			return errors.New("is a Cluster client that replicas will not answer: make one with ReadOnly")
		}
	default:
		return fmt.Errorf("is a %T: pass a *redis.Client, a *redis.Ring or a *redis.ClusterClient", replicas)
	}
	plain, isPlain := primary.(*redis.Client)
	_, isCluster := primary.(*redis.ClusterClient)
	switch {
	case replicas == primary:
		return errors.New("is the primary's own client: pass one that leads to its replicas")
	case caching:
		return errors.New("has client-side caching, which can return a value from before an invalidation: pass a client without it")
	case isCluster && !cluster:
		return errors.New("is not a Cluster client, and the primary's is: pass one from NewClusterClient, with ReadOnly")
	case isPlain && cluster:
		return errors.New("is a Cluster client, and the primary's is not: pass a client or a Ring of the replicas")
	case isPlain && plain != nil && db >= 0 && db != plain.Options().DB:
		return fmt.Errorf("selects database %d, and the primary's client %d", db, plain.Options().DB)
	}
	return nil
}
