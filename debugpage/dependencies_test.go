package debugpage_test

import (
	"net/http"
	"testing"

	"github.com/nearcache/nearcache/tiered"
)

func TestPageSaysWhichDependencyVoidedAValue(t *testing.T) {
	s := newSite(t)
	receipts, err := tiered.NewCache(s.fleet.Clients[0], tiered.CacheOptions[string, row]{Name: "receipt", Scope: tiered.ScopeTenant, Load: s.orders.Get})
	check(t, err)
	s.read(receipts, markupKey, 1)
	query := "cache=receipt&" + markupQuery[len("cache=order&"):]
	show := func() string {
		_, page := s.fetch(http.MethodGet, query, "")
		return page
	}
	wantAll(t, show(), "depends on", "shop:#cache:order", "unchanged", "&lt;img")
	if s.report(query).Key.Redis == nil {
		t.Error("the value is not shown")
	}
	check(t, s.orders.Invalidate(s.ctx, markupKey, 7))
	wantAll(t, show(), `&amp;a=b</code></td><td></td><td class="bad">changed`)
	if k := s.report(query).Key; k.Redis != nil || k.Local != nil {
		t.Errorf("got %+v", k)
	}
}
