package guides

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/tiered"
)

// AfterImport is the end of a job that has changed products of the service "shop".
func AfterImport(ctx context.Context, rdb *redis.Client, versions map[int64]int64) (err error) {
	shop, err := tiered.NewWriter(rdb, tiered.Options{Service: "shop"})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, shop.Close()) }()

	products, err := tiered.NewCacheWriter(shop, tiered.CacheWriterOptions[int64]{Name: "product"})
	if err != nil {
		return err
	}
	return products.InvalidateMany(ctx, versions)
}
