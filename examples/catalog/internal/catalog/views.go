package catalog

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/nearcache/nearcache/counter"
)

// viewKey has the tenant in it, since one batch serves all tenants.
type viewKey struct {
	tenant  string
	product int64
}

// Views is how often a product has been read.
type Views struct {
	Saved   int64 `json:"saved"`
	Pending int64 `json:"pending"`
}

// countView never fails a read: a view that is refused shows in the metrics.
func (s *store) countView(ctx context.Context, id int64) {
	_ = s.views.Add(viewKey{tenantOf(ctx), id}, 1)
}

// saveViews records the batch's ID with its deltas, so a batch that comes again adds nothing.
func (s *store) saveViews(ctx context.Context, batch counter.Batch[viewKey]) error {
	var tenants []string
	var ids, deltas []int64
	for key, delta := range batch.Deltas {
		tenants, ids, deltas = append(tenants, key.tenant), append(ids, key.product), append(deltas, delta)
	}
	return pgx.BeginFunc(ctx, s.primary, func(tx pgx.Tx) error {
		tag, err := tx.Exec(ctx, `INSERT INTO view_batches (id) VALUES ($1) ON CONFLICT DO NOTHING`, batch.ID)
		if err != nil || tag.RowsAffected() == 0 {
			return err
		}
		if _, err := tx.Exec(ctx, `
			INSERT INTO product_views (tenant, id, views) SELECT * FROM unnest($1::text[], $2::bigint[], $3::bigint[])
			ON CONFLICT (tenant, id) DO UPDATE SET views = product_views.views + excluded.views`, tenants, ids, deltas); err != nil {
			return err
		}
		_, err = tx.Exec(ctx, `DELETE FROM view_batches WHERE saved_at < now() - interval '30 days'`)
		return err
	})
}

// viewsOf reads the database before Redis, so a batch that is saved between the two is missed for a moment.
func (s *store) viewsOf(ctx context.Context, id int64) (v Views, err error) {
	if _, err := s.products.Get(ctx, id); err != nil {
		return v, err
	}
	if err := s.primary.QueryRow(ctx, `SELECT coalesce(max(views), 0) FROM product_views WHERE tenant = $1 AND id = $2`,
		tenantOf(ctx), id).Scan(&v.Saved); err != nil {
		return v, err
	}
	v.Pending, err = s.views.Pending(ctx, viewKey{tenantOf(ctx), id})
	return v, err
}
