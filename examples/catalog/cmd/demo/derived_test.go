package main

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/nearcache/nearcache/examples/catalog/internal/catalog"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

// change is one write, as a request to the service and as a statement that only pgcdc sees.
type change struct{ method, path, body, sql string }

var (
	reprice = change{"PATCH", anvil, `{"price_cents": 4900}`, "UPDATE products SET price_cents = 4900 WHERE id = 1"}
	rename  = change{"PATCH", anvil, `{"name": "Big anvil"}`, "UPDATE products SET name = 'Big anvil' WHERE id = 1"}
	move    = change{"PATCH", anvil, `{"category": "gifts"}`, "UPDATE products SET category = 'gifts' WHERE id = 1"}
	remove  = change{"DELETE", anvil, "", "DELETE FROM products WHERE id = 1"}
)

func insert(name string) change {
	return change{
		"POST", "/acme/products", fmt.Sprintf(`{"name": %q, "category": "tools", "price_cents": 1200}`, name),
		fmt.Sprintf("INSERT INTO products (tenant, name, category, price_cents) VALUES ('acme', '%s', 'tools', 1200)", name),
	}
}

// withEachWriter runs a test with writes by instance A and no pgcdc, and with writes in psql.
func withEachWriter(t *testing.T, test func(t *testing.T, s *stack, write func(change))) {
	t.Parallel()
	t.Run("the service", func(t *testing.T) {
		s := runStack(t, false)
		test(t, s, func(c change) { decode[catalog.Product](t, call(t, c.method, s.a.api+c.path, c.body)) })
	})
	t.Run("psql", func(t *testing.T) {
		s := runStack(t, true)
		test(t, s, func(c change) { psql(t, s.primary, c.sql) })
	})
}

// awaitHome leaves the page in a local copy on both instances, so that the next write has something to drop.
func (s *stack) awaitHome(t *testing.T, tenant, want string) {
	t.Helper()
	for _, i := range []*instance{s.a, s.b} {
		testbed.Eventually(t, "a local copy of "+want, func() bool {
			a := get(t, i.api+"/"+tenant+"/home")
			var shelves []string
			for _, shelf := range decode[[]catalog.Shelf](t, a) {
				text := shelf.Category + ":"
				for _, p := range shelf.Products {
					text += fmt.Sprintf(" %s %d", p.Name, p.PriceCents)
				}
				shelves = append(shelves, text)
			}
			return a.source == "local" && strings.Join(shelves, "; ") == want
		})
	}
}

func TestHomePageFollowsProductsAndLists(t *testing.T) {
	withEachWriter(t, func(t *testing.T, s *stack, write func(change)) {
		const travel = "; travel: Rocket skates 24900"
		s.awaitHome(t, "acme", "tools: Anvil 9900 Mallet 1500"+travel)
		s.awaitHome(t, "globex", "garden: Hammock 7900")
		write(reprice)
		s.awaitHome(t, "acme", "tools: Anvil 4900 Mallet 1500"+travel)
		write(insert("Saw"))
		s.awaitHome(t, "acme", "tools: Anvil 4900 Mallet 1500 Saw 1200"+travel)
		write(move)
		s.awaitHome(t, "acme", "gifts: Anvil 4900; tools: Mallet 1500 Saw 1200"+travel)
		write(remove)
		s.awaitHome(t, "acme", "tools: Mallet 1500 Saw 1200"+travel)
	})
}

const notFound = 0

// awaitSlug waits for both instances to give a price, from a local copy, or to find nothing.
func (s *stack) awaitSlug(t *testing.T, slug string, price int64) {
	t.Helper()
	for _, i := range []*instance{s.a, s.b} {
		testbed.Eventually(t, fmt.Sprint(slug, " to cost ", price), func() bool {
			a := get(t, i.api+"/acme/slugs/"+slug)
			if a.status == http.StatusNotFound {
				return price == notFound
			}
			return decode[catalog.Product](t, a).PriceCents == price && a.source == "local"
		})
	}
}

// The replica never learns a new slug. So one that is not invalidated stays unknown, even after its "not found" has expired.
func TestSlugFollowsItsProduct(t *testing.T) {
	withEachWriter(t, func(t *testing.T, s *stack, write func(change)) {
		s.awaitSlug(t, "anvil", 9900)
		s.awaitSlug(t, "hammock", notFound) // another tenant's
		write(reprice)
		s.awaitSlug(t, "anvil", 4900)

		s.awaitSlug(t, "big-anvil", notFound)
		write(rename)
		s.awaitSlug(t, "big-anvil", 4900)
		s.awaitSlug(t, "anvil", notFound)

		write(insert("Anvil")) // another product takes the old slug
		s.awaitSlug(t, "anvil", 1200)
		write(remove)
		s.awaitSlug(t, "big-anvil", notFound)
	})
}

func TestWritesAreAnnouncedBeforeTheirCommit(t *testing.T) {
	s := runStack(t, false)
	// A commit waits for whoever holds advisory lock 1.
	psql(t, s.primary, `
		CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER stall AFTER UPDATE ON products INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION stall();`)
	locker, err := pgx.Connect(t.Context(), s.primary.URL())
	check(t, err)
	defer locker.Close(t.Context())

	for _, c := range []change{reprice, rename} { // by Update, and by Prepare
		s.b.heat(t, anvil)
		_, err = locker.Exec(t.Context(), "SELECT pg_advisory_lock(1)")
		check(t, err)
		wrote := make(chan error, 1)
		go func() {
			_, err := try(c.method, s.a.api+c.path, c.body)
			wrote <- err
		}()
		testbed.Eventually(t, "B to load again before the commit of "+c.body, func() bool { return get(t, s.b.api+anvil).source == "origin" })
		_, err = locker.Exec(t.Context(), "SELECT pg_advisory_unlock(1)")
		check(t, err)
		check(t, <-wrote)
		testbed.Eventually(t, "B to have "+c.body, func() bool {
			return get(t, s.b.api+anvil).body == get(t, s.a.api+anvil).body
		})
	}
}
