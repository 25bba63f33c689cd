package catalog

import (
	"context"

	"github.com/jackc/pgx/v5"
)

const (
	homeShelves = 10
	shelfSize   = 4
)

// Shelf is one category on the home page.
type Shelf struct {
	Category string    `json:"category"`
	Products []Product `json:"products"`
}

// buildHome reads only through caches, and with the context that it was given. That makes each list and product a dependency,
// so a write to any of them drops the page. It asks for just the products that it shows, so that the others' writes do not.
func (s *store) buildHome(ctx context.Context, _ string) ([]Shelf, error) {
	categories, err := s.categories.Get(ctx, only)
	if err != nil {
		return nil, err
	}
	firstPages := make([]page, len(categories))
	for i, category := range categories {
		firstPages[i] = page{category: category}
	}
	listed, err := s.pages.GetMany(ctx, firstPages)
	if err != nil {
		return nil, err
	}
	var shown []int64
	for p, ids := range listed {
		listed[p] = ids[:min(len(ids), shelfSize)]
		shown = append(shown, listed[p]...)
	}
	byID, err := s.products.GetMany(ctx, shown)
	if err != nil {
		return nil, err
	}
	shelves := make([]Shelf, len(firstPages))
	for i, p := range firstPages {
		shelves[i] = Shelf{p.category, inCategory(p.category, listed[p], byID)}
	}
	return shelves, nil
}

func (s *store) loadCategories(ctx context.Context, _ string) ([]string, error) {
	rows, _ := s.db(ctx).Query(ctx, `SELECT DISTINCT category FROM products WHERE tenant = $1 ORDER BY category LIMIT $2`,
		tenantOf(ctx), homeShelves)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}
