package catalog

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/nearcache/nearcache/contrib/pgcdc"
	"github.com/nearcache/nearcache/counter"
	"github.com/nearcache/nearcache/tiered"
)

const (
	service  = "catalog"
	ttl      = 10 * time.Minute
	fenceTTL = 30 * time.Second // it must outlast the replica's lag
	pageSize = 50
	columns  = "id, name, slug, category, price_cents, version"
)

// Product is a row of the table products.
type Product struct {
	ID         int64  `json:"id"`
	Name       string `json:"name"`
	Slug       string `json:"slug"`
	Category   string `json:"category"`
	PriceCents int64  `json:"price_cents"`
	Version    int64  `json:"version"`
}

// only is the key of a cache that holds one value for each tenant.
const only = "all"

// page is the part of a category that follows one id.
type page struct {
	category string
	after    int64
}

// allCategories is the namespace of the list of categories.
const allCategories = "categories"

func categoryNamespace(category string) string { return "category:" + category }

// rules tells pgcdc of the caches below. The home page needs none, since it follows the others.
var rules = []pgcdc.Rule{
	{Table: "products", Service: service, Cache: "product", Tenant: "tenant", FenceTTL: fenceTTL, Key: []string{"id"}, Version: "version"},
	// Columns keeps a new price from dropping what holds no price, or follows the product's own key.
	{Table: "products", Service: service, Cache: "slug", Tenant: "tenant", FenceTTL: fenceTTL, Key: []string{"slug"}, Columns: []string{"id"}},
	{
		Table: "products", Service: service, Cache: "page", Tenant: "tenant", FenceTTL: fenceTTL,
		Namespaces: []string{categoryNamespace("{category}")}, Columns: []string{"id"},
	},
	{
		Table: "products", Service: service, Cache: "categories", Tenant: "tenant", FenceTTL: fenceTTL,
		Namespaces: []string{allCategories}, Columns: []string{"category"},
	},
}

type tenantKey struct{}

func tenantOf(ctx context.Context) string {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant
}

// store is the origin and the caches in front of it. Each method works for the tenant in its context.
type store struct {
	client           *tiered.Client
	primary, replica *pgxpool.Pool
	products         *tiered.Cache[int64, Product]
	pages            *tiered.Cache[page, []int64] // ids only, so that each product is cached once
	categories       *tiered.Cache[string, []string]
	slugs            *tiered.Cache[string, Product]
	home             *tiered.Cache[string, []Shelf]
	views            *counter.Counter[viewKey]
}

func newStore(client *tiered.Client, primary, replica *pgxpool.Pool) (s *store, err error) {
	s = &store{client: client, primary: primary, replica: replica}
	if s.products, err = tiered.NewCache(client, tiered.CacheOptions[int64, Product]{
		Name: "product", Scope: tiered.ScopeTenant, TTL: ttl, FenceTTL: fenceTTL,
		LoadMany: s.loadProducts,
		Version:  func(p Product) int64 { return p.Version },
	}); err != nil {
		return nil, err
	}
	if s.pages, err = tiered.NewCache(client, tiered.CacheOptions[page, []int64]{
		Name: "page", Scope: tiered.ScopeTenant, TTL: ttl, FenceTTL: fenceTTL,
		Load:       s.loadPage,
		Namespaces: func(p page) []string { return []string{categoryNamespace(p.category)} },
	}); err != nil {
		return nil, err
	}
	if s.categories, err = tiered.NewCache(client, tiered.CacheOptions[string, []string]{
		Name: "categories", Scope: tiered.ScopeTenant, TTL: ttl, FenceTTL: fenceTTL,
		Load:       s.loadCategories,
		Namespaces: func(string) []string { return []string{allCategories} },
	}); err != nil {
		return nil, err
	}
	if s.slugs, err = tiered.NewCache(client, tiered.CacheOptions[string, Product]{
		Name: "slug", Scope: tiered.ScopeTenant, TTL: ttl, FenceTTL: fenceTTL,
		Load: s.loadBySlug,
	}); err != nil {
		return nil, err
	}
	s.home, err = tiered.NewCache(client, tiered.CacheOptions[string, []Shelf]{
		Name: "home", Scope: tiered.ScopeTenant, TTL: ttl, FenceTTL: fenceTTL,
		Load: s.buildHome,
	})
	return s, err
}

func (s *store) loadProducts(ctx context.Context, ids []int64) (map[int64]Product, error) {
	rows, _ := s.db(ctx).Query(ctx, `SELECT `+columns+` FROM products WHERE tenant = $1 AND id = ANY ($2)`, tenantOf(ctx), ids)
	products, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Product])
	byID := make(map[int64]Product, len(products))
	for _, p := range products {
		byID[p.ID] = p
	}
	return byID, err
}

func (s *store) loadPage(ctx context.Context, p page) ([]int64, error) {
	rows, _ := s.db(ctx).Query(ctx, `SELECT id FROM products WHERE tenant = $1 AND category = $2 AND id > $3 ORDER BY id LIMIT $4`,
		tenantOf(ctx), p.category, p.after, pageSize)
	return pgx.CollectRows(rows, pgx.RowTo[int64])
}

func (s *store) list(ctx context.Context, p page) ([]Product, error) {
	ids, err := s.pages.Get(ctx, p)
	if err != nil {
		return nil, err
	}
	byID, err := s.products.GetMany(ctx, ids)
	return inCategory(p.category, ids, byID), err
}

// inCategory leaves out a product that has gone since its page was read.
func inCategory(category string, ids []int64, byID map[int64]Product) []Product {
	products := make([]Product, 0, len(ids))
	for _, id := range ids {
		if product, found := byID[id]; found && product.Category == category {
			products = append(products, product)
		}
	}
	return products
}
