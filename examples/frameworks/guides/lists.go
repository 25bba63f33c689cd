package guides

import (
	"context"
	"time"

	"github.com/nearcache/nearcache/tiered"
)

// Page names one page of a category.
type Page struct {
	Category string
	Number   int
}

// NewPages caches the ids that each page shows.
func NewPages(client *tiered.Client, productIDs func(context.Context, Page) ([]int64, error)) (*tiered.Cache[Page, []int64], error) {
	pages, err := tiered.NewCache(client, tiered.CacheOptions[Page, []int64]{
		Name:       "category-page",
		Load:       productIDs,
		Namespaces: func(p Page) []string { return []string{"category/" + p.Category} },
	})
	return pages, err
}

// Grants is all that one user may do.
type Grants []string

// NewGrants caches each user's permissions, for a client that has Options.Tenant.
func NewGrants(client *tiered.Client, loadGrants func(context.Context, int64) (Grants, error)) (*tiered.Cache[int64, Grants], error) {
	grants, err := tiered.NewCache(client, tiered.CacheOptions[int64, Grants]{
		Name:       "grants",
		Scope:      tiered.ScopeTenant,
		Load:       loadGrants, // reads the primary, for tiered.TenantOf(ctx)
		Namespaces: func(int64) []string { return []string{"roles"} },
		Strict:     true,
		TTL:        30 * time.Second,
	})
	return grants, err
}
