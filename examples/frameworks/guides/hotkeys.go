package guides

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/counter"
	"github.com/nearcache/nearcache/tiered"
)

// NewClientWithReplicas reads from two replicas of rdb. The caller closes the Ring after the client.
func NewClientWithReplicas(rdb *redis.Client) (*tiered.Client, *redis.Ring, error) {
	replicas := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": "replica-a:6379", "b": "replica-b:6379"}})
	client, err := tiered.New(rdb, tiered.Options{Service: "shop", Replicas: replicas})
	return client, replicas, err
}

// CountAView starts a counter, and adds to it.
func CountAView(rdb *redis.Client, saveViews func(context.Context, counter.Batch[int64]) error, productID int64) (*counter.Counter[int64], error) {
	views, err := counter.New(rdb, counter.Options[int64]{Service: "shop", Name: "views", Save: saveViews})
	if err != nil {
		return nil, err
	}

	err = views.Add(productID, 1)
	return views, err
}
