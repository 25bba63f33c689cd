package guides

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/nearcache/nearcache/tiered"
)

// Product is a row as sqlc would generate it.
type Product struct{ ID, Price, Version int64 }

// NewProducts caches products by id, and reads the replica unless that may lack a recent write.
func NewProducts(client *tiered.Client, primary, replica *pgxpool.Pool) (*tiered.Cache[int64, Product], error) {
	return tiered.NewCache(client, tiered.CacheOptions[int64, Product]{
		Name: "product",
		Load: func(ctx context.Context, id int64) (Product, error) {
			db := replica
			if tiered.NeedsPrimary(ctx) {
				db = primary
			}
			rows, _ := db.Query(ctx, `SELECT id, price, version FROM products WHERE id = $1`, id)
			return pgx.CollectOneRow(rows, pgx.RowToStructByPos[Product]) // also returns Query's error
		},
		Version: func(p Product) int64 { return p.Version },
	})
}

// SetPrice changes a product, and tells the cache.
func SetPrice(ctx context.Context, db *pgxpool.Pool, products *tiered.Cache[int64, Product], id, price int64) error {
	const update = `UPDATE products SET price = $2, version = nextval('versions') WHERE id = $1 RETURNING version`
	return products.Update(ctx, id, func(ctx context.Context) (version int64, err error) {
		err = db.QueryRow(ctx, update, id, price).Scan(&version)
		return version, err
	})
}
