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

// reprice needs no transaction, since it changes one key that is known beforehand. The slug and the home page follow that key.
func (s *store) reprice(ctx context.Context, id, cents int64) (p Product, err error) {
	err = s.products.Update(ctx, id, func(ctx context.Context) (version int64, err error) {
		rows, _ := s.primary.Query(ctx, `UPDATE products SET price_cents = $3 WHERE tenant = $1 AND id = $2 RETURNING `+columns,
			tenantOf(ctx), id, cents)
		p, err = pgx.CollectOneRow(rows, pgx.RowToStructByPos[Product])
		return p.Version, err
	})
	return p, err
}

// create, update and remove run under transact, so each invalidates right beside its statement.
func (s *store) create(ctx context.Context, f fields) (Product, error) {
	p, err := s.queryProduct(ctx, `INSERT INTO products (tenant, name, category, price_cents) VALUES ($1, $2, $3, $4) RETURNING `+columns,
		tenantOf(ctx), f.Name, f.Category, f.PriceCents)
	if err != nil {
		return p, err
	}
	// A new row needs invalidating too: "not found" may be cached, for its id and for its slug.
	return p, errors.Join(s.products.Invalidate(ctx, p.ID, p.Version), s.slugs.Delete(ctx, p.Slug),
		s.pages.Bump(ctx, allCategories, categoryNamespace(p.Category)))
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
		err = s.pages.Bump(ctx, allCategories, categoryNamespace(old.Category), categoryNamespace(p.Category))
	}
	if p.Slug != old.Slug { // the old slug follows the product, but the new one may be cached as "not found"
		err = errors.Join(err, s.slugs.Delete(ctx, p.Slug))
	}
	return p, errors.Join(err, s.products.Invalidate(ctx, id, p.Version))
}

func (s *store) remove(ctx context.Context, id int64) (Product, error) {
	last, err := s.queryProduct(ctx, `DELETE FROM products WHERE tenant = $1 AND id = $2 RETURNING `+columns, tenantOf(ctx), id)
	if err != nil {
		return last, err
	}
	return last, errors.Join(s.products.MarkDeleted(ctx, id, last.Version), s.pages.Bump(ctx, allCategories, categoryNamespace(last.Category)))
}
