package catalog

import (
	"context"
	"errors"
	"log/slog"

	"github.com/jackc/pgx/v5"
)

// fields is what a request may set. An update leaves those that are nil as they are.
type fields struct {
	Name       *string `json:"name"`
	Category   *string `json:"category"`
	PriceCents *int64  `json:"price_cents"`
}

// transact returns once the commit has ended, even if the caller has hung up: a commit that is abandoned may still
// succeed, and then nobody here would invalidate it. Invalidate after it returns, never inside it.
func (s *store) transact(ctx context.Context, work func(pgx.Tx) error) error {
	return pgx.BeginFunc(context.WithoutCancel(ctx), s.primary, work)
}

// invalidated does not fail the request, whose commit stands. The cache retries a deferred write, and pgcdc repeats it.
func invalidated(ctx context.Context, errs ...error) {
	if err := errors.Join(errs...); err != nil {
		slog.WarnContext(ctx, "an invalidation is late", "error", err)
	}
}

func queryProduct(ctx context.Context, tx pgx.Tx, query string, args ...any) (Product, error) {
	rows, _ := tx.Query(ctx, query, args...)
	return pgx.CollectOneRow(rows, pgx.RowToStructByPos[Product])
}

func (s *store) create(ctx context.Context, f fields) (p Product, err error) {
	if err := s.transact(ctx, func(tx pgx.Tx) (err error) {
		p, err = queryProduct(ctx, tx, `INSERT INTO products (tenant, name, category, price_cents) VALUES ($1, $2, $3, $4) RETURNING `+columns,
			tenantOf(ctx), f.Name, f.Category, f.PriceCents)
		return err
	}); err != nil {
		return p, err
	}
	// A new row needs invalidating too: "not found" may be cached.
	invalidated(ctx, s.products.Invalidate(ctx, p.ID, p.Version), s.pages.Bump(ctx, categoryNamespace(p.Category)))
	return p, nil
}

func (s *store) update(ctx context.Context, id int64, f fields) (p Product, err error) {
	var old Product
	if err := s.transact(ctx, func(tx pgx.Tx) (err error) {
		if old, err = queryProduct(ctx, tx, `SELECT `+columns+` FROM products WHERE tenant = $1 AND id = $2 FOR UPDATE`, tenantOf(ctx), id); err != nil {
			return err
		}
		p, err = queryProduct(ctx, tx, `
			UPDATE products SET name = coalesce($3, name), category = coalesce($4, category), price_cents = coalesce($5, price_cents)
			WHERE tenant = $1 AND id = $2 RETURNING `+columns, tenantOf(ctx), id, f.Name, f.Category, f.PriceCents)
		return err
	}); err != nil {
		return p, err
	}
	invalidated(ctx, s.products.Invalidate(ctx, id, p.Version))
	if p.Category != old.Category {
		invalidated(ctx, s.pages.Bump(ctx, categoryNamespace(old.Category), categoryNamespace(p.Category)))
	}
	return p, nil
}

func (s *store) remove(ctx context.Context, id int64) (last Product, err error) {
	if err := s.transact(ctx, func(tx pgx.Tx) (err error) {
		last, err = queryProduct(ctx, tx, `DELETE FROM products WHERE tenant = $1 AND id = $2 RETURNING `+columns, tenantOf(ctx), id)
		return err
	}); err != nil {
		return last, err
	}
	invalidated(ctx, s.products.MarkDeleted(ctx, id, last.Version), s.pages.Bump(ctx, categoryNamespace(last.Category)))
	return last, nil
}
