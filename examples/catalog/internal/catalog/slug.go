package catalog

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/nearcache/nearcache/tiered"
)

// loadBySlug takes only the id from the database, and the row from the cache of products. That makes the row a dependency, so
// any write to it drops this value too. It also keeps out an old row from the replica, which that cache knows by its version.
//
// A slug that is not found has no row to follow, so the write that gives a product a slug deletes that key.
func (s *store) loadBySlug(ctx context.Context, slug string) (Product, error) {
	rows, _ := s.db(ctx).Query(ctx, `SELECT id FROM products WHERE tenant = $1 AND slug = $2`, tenantOf(ctx), slug)
	id, err := pgx.CollectOneRow(rows, pgx.RowTo[int64]) // pgx.ErrNoRows wraps sql.ErrNoRows, which the cache takes for "not found"
	if err != nil {
		return Product{}, err
	}
	p, err := s.products.Get(ctx, id)
	if err == nil && p.Slug != slug { // it was renamed, and the replica does not know yet
		return Product{}, tiered.ErrNotFound
	}
	return p, err
}
