package frameworks_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
	"github.com/nearcache/nearcache/tieredtest"
)

// A page may leave out what lies between paragraphs of code, and nothing else.
func TestGuidesShowTheExamples(t *testing.T) {
	words := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	var examples string
	for _, pattern := range []string{"example_*_test.go", "../*/guides/*.go", "quickstart/main.go"} {
		for _, path := range must(filepath.Glob(pattern)) {
			examples += words(string(must(os.ReadFile(path))))
		}
	}
	guides := must(filepath.Glob("../../docs/guides/*.md"))
	if len(guides) == 0 {
		t.Fatal("docs/guides has no pages")
	}
	goBlock := regexp.MustCompile("(?s)```go\n(.*?)```")
	for _, page := range append(guides, "README.md", "../../README.md") {
		for _, block := range goBlock.FindAllStringSubmatch(string(must(os.ReadFile(page))), -1) {
			for code := range strings.SplitSeq(block[1], "\n\n") {
				if !strings.Contains(examples, words(code)) {
					t.Errorf("%s shows code that no example has:\n%s", page, code)
				}
			}
		}
	}
}

func TestTheTenantInTheKeyStandsInForScopeTenant(t *testing.T) {
	fleet, db, ctx := tieredtest.NewFleet(t, 2, tiered.Options{Tenant: shopOf}), newDatabase(), t.Context()
	reader, writer := must(newFilteredProducts(fleet.Clients[0], db)), must(newFilteredProducts(fleet.Clients[1], db))
	want := func(shop, sku string, price int64) {
		t.Helper()
		if p, err := reader.Get(ctx, ShopSKU{shop, sku}); p.Price != price || errors.Is(err, tiered.ErrNotFound) != (price == 0) {
			t.Fatalf("%s of %s: got %v, %v; want the price %d", sku, shop, p, err, price)
		}
	}
	commit := func(shop, sku string, price int64) {
		check(inTx(ctx, db, fleet.Clients[1], func(ctx context.Context) error { db.SetPrice(ctx, shop, sku, price); return nil }))
	}
	guesses := 0
	guess := func() { guesses++; want("acme", strconv.Itoa(guesses), 0) }
	testbed.Eventually(t, "the first scan", func() bool { guess(); return reader.Stats().FilteredReads > 0 })
	before := reader.Stats().Loads
	for range 100 {
		guess()
	}
	if loads := reader.Stats().Loads - before; loads > 50 {
		t.Errorf("100 keys that do not exist cost %d loads", loads)
	}
	want("acme", "anvil", 99000)
	want("zeta", "anvil", 0)

	commit("zeta", "anvil", 7)
	check(writer.Delete(ctx, ShopSKU{"zeta", "anvil"}))
	fleet.Settle()
	want("zeta", "anvil", 7)

	commit("acme", "anvil", 1)
	commit("zeta", "anvil", 2)
	check(writer.Bump(ctx, "shop/zeta"))
	fleet.Settle()
	want("zeta", "anvil", 2)
	want("acme", "anvil", 99000) // another shop's Bump leaves it cached
}
