package catalog

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
)

// fields is what a request may set. An update leaves those that are nil as they are.
type fields struct {
	Name       *string `json:"name"`
	Category   *string `json:"category"`
	PriceCents *int64  `json:"price_cents"`
}

func (s *store) queryProduct(ctx context.Context, query string, args ...any) (Product, error) {
	rows, _ := s.db(ctx).Query(ctx, query, args...)
	return pgx.CollectOneRow(rows, pgx.RowToStructByPos[Product])
}

// create, update and remove run under transact, so each invalidates right beside its statement.
func (s *store) create(ctx context.Context, f fields) (Product, error) {
	p, err := s.queryProduct(ctx, `INSERT INTO products (tenant, name, category, price_cents) VALUES ($1, $2, $3, $4) RETURNING `+columns,
		tenantOf(ctx), f.Name, f.Category, f.PriceCents)
	if err != nil {
		return p, err
	}
	// A new row needs invalidating too: "not found" may be cached.
	return p, errors.Join(s.products.Invalidate(ctx, p.ID, p.Version), s.pages.Bump(ctx, categoryNamespace(p.Category)))
}

func (s *store) update(ctx context.Context, id int64, f fields) (Product, error) {
	old, err := s.queryProduct(ctx, `SELECT `+columns+` FROM products WHERE tenant = $1 AND id = $2 FOR UPDATE`, tenantOf(ctx), id)
	if err != nil {
		return old, err
	}
	p, err := s.queryProduct(ctx, `
		UPDATE products SET name = coalesce($3, name), category = coalesce($4, category), price_cents = coalesce($5, price_cents)
		WHERE tenant = $1 AND id = $2 RETURNING `+columns, tenantOf(ctx), id, f.Name, f.Category, f.PriceCents)
	if err != nil {
		return p, err
	}
	if p.Category != old.Category {
		err = s.pages.Bump(ctx, categoryNamespace(old.Category), categoryNamespace(p.Category))
	}
	return p, errors.Join(err, s.products.Invalidate(ctx, id, p.Version))
}

func (s *store) remove(ctx context.Context, id int64) (Product, error) {
	last, err := s.queryProduct(ctx, `DELETE FROM products WHERE tenant = $1 AND id = $2 RETURNING `+columns, tenantOf(ctx), id)
	if err != nil {
		return last, err
	}
	return last, errors.Join(s.products.MarkDeleted(ctx, id, last.Version), s.pages.Bump(ctx, categoryNamespace(last.Category)))
}
