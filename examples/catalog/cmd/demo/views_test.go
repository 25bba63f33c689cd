package main

import (
	"net/http"
	"strings"
	"testing"

	"github.com/nearcache/nearcache/examples/catalog/internal/catalog"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

func (i *instance) awaitViews(t *testing.T, path string, want catalog.Views) {
	t.Helper()
	testbed.Eventually(t, "the views of "+path, func() bool { return decode[catalog.Views](t, get(t, i.api+path+"/views")) == want })
}

func TestViewsAreSavedWithoutEvictingTheProduct(t *testing.T) {
	s := runStack(t, true)
	// The database refuses at first, after the batch's ID has been written.
	psql(t, s.primary, "ALTER TABLE product_views ADD CONSTRAINT down CHECK (false)")
	s.b.price(t, "/globex/products/4")
	for range 5 {
		s.a.price(t, anvil)
		s.b.price(t, anvil)
	}
	get(t, s.a.api+"/globex/products/1") // there is none, so this is no view
	s.a.awaitViews(t, anvil, catalog.Views{Pending: 10})
	testbed.Eventually(t, "a failed save", func() bool {
		const none = `nearcache_writebehind_save_errors_total{cache_service="catalog",counter="views"} 0`
		return !strings.Contains(get(t, s.a.admin+"/metrics").body, none) || !strings.Contains(get(t, s.b.admin+"/metrics").body, none)
	})
	record, err := s.redis.Admin().Get(t.Context(), "catalog:tenant:acme:product:1").Result()
	check(t, err)
	psql(t, s.primary, "ALTER TABLE product_views DROP CONSTRAINT down")
	s.b.awaitViews(t, anvil, catalog.Views{Saved: 10})

	// pgcdc keeps order, so once this change has shown, it has passed the views.
	s.a.price(t, "/acme/products/2")
	psql(t, s.primary, "UPDATE products SET price_cents = 1 WHERE id = 2")
	testbed.Eventually(t, "pgcdc", func() bool { return s.a.price(t, "/acme/products/2") == 1 })
	if now := s.redis.Admin().Get(t.Context(), "catalog:tenant:acme:product:1").Val(); now != record {
		t.Fatalf("the record was %q, and is now %q", record, now)
	}
	if a := get(t, s.a.api+anvil); a.source == "origin" {
		t.Fatalf("the product was loaded again: %+v", a)
	}
	if a := get(t, s.a.api+"/globex/products/1/views"); a.status != http.StatusNotFound {
		t.Fatalf("another tenant got %+v", a)
	}

	check(t, s.a.stop())
	if got := psql(t, s.primary, "SELECT tenant, id, views FROM product_views WHERE id <> 2 ORDER BY id"); got != "acme|1|11\nglobex|4|1" {
		t.Fatalf("after a shutdown the database has %q", got)
	}
}
