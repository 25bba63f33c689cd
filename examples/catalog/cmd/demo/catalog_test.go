package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/nearcache/nearcache/examples/catalog/internal/catalog"
	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/internal/test/pgtest"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// runStack has a replica that applies no commit while the test runs.
func runStack(t *testing.T, followLog bool) *stack {
	t.Parallel()
	pgtest.Require(t)
	testbed.RequireServer(t)
	s := &stack{}
	t.Cleanup(func() { check(t, s.close()) })
	check(t, s.start(t.Context(), time.Hour, catalog.Config{
		FollowLog: followLog, RedisTimeout: 10 * time.Second, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}))
	return s
}

func psql(t *testing.T, pg *pgtest.Server, script string) string {
	t.Helper()
	rows, err := pg.Psql(script)
	check(t, err)
	return rows
}

type answer struct {
	status       int
	source, body string
}

func try(method, url, body string) (answer, error) {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return answer{response.StatusCode, response.Header.Get("X-Cache"), string(text)}, err
}

func call(t *testing.T, method, url, body string) answer {
	t.Helper()
	a, err := try(method, url, body)
	check(t, err)
	return a
}

func get(t *testing.T, url string) answer { return call(t, http.MethodGet, url, "") }

func decode[T any](t *testing.T, a answer) (value T) {
	t.Helper()
	if a.status >= http.StatusBadRequest {
		t.Fatalf("got %+v", a)
	}
	check(t, json.Unmarshal([]byte(a.body), &value))
	return value
}

func (i *instance) price(t *testing.T, path string) int64 {
	return decode[catalog.Product](t, get(t, i.api+path)).PriceCents
}

func (i *instance) heat(t *testing.T, path string) {
	testbed.Eventually(t, "a local copy", func() bool { return get(t, i.api+path).source == "local" })
}

func (i *instance) awaitList(t *testing.T, path string, want ...string) {
	t.Helper()
	testbed.Eventually(t, fmt.Sprint(path, " to list ", want), func() bool {
		var names []string
		for _, p := range decode[[]catalog.Product](t, get(t, i.api+path)) {
			names = append(names, p.Name)
		}
		return slices.Equal(names, want)
	})
}

const anvil = "/acme/products/1"

func TestPriceChangedOnOneInstanceIsReadOnTheOther(t *testing.T) {
	s := runStack(t, false)
	s.b.heat(t, anvil)

	changed := decode[catalog.Product](t, call(t, http.MethodPatch, s.a.api+anvil, `{"price_cents": 4900}`))
	if a, b := s.a.price(t, anvil), s.b.price(t, fmt.Sprint(anvil, "?min_version=", changed.Version)); a != 4900 || b != 4900 {
		t.Fatalf("A has %d and B %d", a, b)
	}
	s.b.heat(t, anvil)
	call(t, http.MethodPatch, s.a.api+anvil, `{"price_cents": 3900}`)
	testbed.Eventually(t, "the new price on B", func() bool { return s.b.price(t, anvil) == 3900 })
	if old := psql(t, s.replica, "SELECT price_cents FROM products WHERE id = 1"); old != "9900" {
		t.Fatalf("the replica has %s", old)
	}

	// What nobody has invalidated is read from the replica.
	psql(t, s.primary, "UPDATE products SET price_cents = 1 WHERE id = 2")
	if price := s.b.price(t, "/acme/products/2"); price != 1500 {
		t.Fatalf("a cold read got %d", price)
	}
}

func TestUpdateInPsqlShowsOnBothInstances(t *testing.T) {
	s := runStack(t, true)
	for _, i := range []*instance{s.a, s.b} {
		i.heat(t, anvil)
		i.awaitList(t, "/acme/categories/tools", "Anvil", "Mallet")
		i.awaitList(t, "/acme/categories/travel", "Rocket skates")
	}
	psql(t, s.primary, "UPDATE products SET price_cents = 100, category = 'travel' WHERE id = 1")
	for _, i := range []*instance{s.a, s.b} {
		testbed.Eventually(t, "the new price", func() bool { return i.price(t, anvil) == 100 })
		i.awaitList(t, "/acme/categories/tools", "Mallet")
		i.awaitList(t, "/acme/categories/travel", "Anvil", "Rocket skates")
	}
}

func TestListsFollowWritesWithinOneTenant(t *testing.T) {
	s := runStack(t, false)
	s.b.awaitList(t, "/acme/categories/tools", "Anvil", "Mallet")
	s.b.awaitList(t, "/acme/categories/tools?after=1", "Mallet")
	s.b.awaitList(t, "/acme/categories/travel", "Rocket skates")

	call(t, http.MethodPost, s.a.api+"/acme/products", `{"name": "Saw", "category": "tools", "price_cents": 0}`)
	s.b.awaitList(t, "/acme/categories/tools?after=1", "Mallet", "Saw")
	call(t, http.MethodPatch, s.a.api+"/acme/products/2", `{"category": "travel"}`)
	s.b.awaitList(t, "/acme/categories/travel", "Mallet", "Rocket skates")
	call(t, http.MethodDelete, s.a.api+anvil, "")
	s.b.awaitList(t, "/acme/categories/tools", "Saw")
	s.b.awaitList(t, "/globex/categories/tools")
	s.b.awaitList(t, "/globex/categories/garden", "Hammock")
	if a := get(t, s.a.api+anvil); a.status != http.StatusNotFound {
		t.Fatalf("the deleted product: %+v", a)
	}
}

func TestErrorsAndOperatorPages(t *testing.T) {
	s := runStack(t, false)
	s.a.heat(t, anvil)
	api, admin := s.a.api, s.a.admin
	for _, c := range []struct {
		method, url, body string
		status            int
		want              string
	}{
		{"GET", api + "/globex/products/1", "", 404, "no such product"},
		{"DELETE", api + "/globex/products/1", "", 404, "no such product"},
		{"PATCH", api + "/globex/products/1", "{}", 404, "no such product"},
		{"GET", api + "/acme/products/one", "", 400, "id is"},
		{"GET", api + anvil + "?min_version=999", "", 412, "min_version"},
		{"GET", api + "/acme/categories/%00", "", 400, "0x00"},
		{"PATCH", api + anvil, `{"price": 1}`, 400, "unknown field"},
		{"PATCH", api + anvil, `{"price_cents": -1}`, 400, "price_is_not_negative"},
		{"POST", api + "/acme/products", `{"name": "Saw", "price_cents": 1}`, 400, "category"},
		{"GET", api + "/metrics", "", 404, ""},
		{"GET", admin + "/metrics", "", 200, `cache="product"`},
		{"GET", admin + "/debug/nearcache", "", 200, "product"},
	} {
		if a := call(t, c.method, c.url, c.body); a.status != c.status || !strings.Contains(a.body, c.want) {
			t.Errorf("%+v: got %+v", c, a)
		}
	}
}

func TestShutdownLetsAWriteFinishAndInvalidate(t *testing.T) {
	s := runStack(t, false)
	s.b.heat(t, anvil)
	locker, err := pgx.Connect(t.Context(), s.primary.URL())
	check(t, err)
	defer locker.Close(t.Context())
	_, err = locker.Exec(t.Context(), "BEGIN; SELECT FROM products FOR UPDATE")
	check(t, err)

	wrote, stopped := make(chan error, 1), make(chan error, 1)
	go func() {
		_, err := try(http.MethodPatch, s.a.api+anvil, `{"price_cents": 1}`)
		wrote <- err
	}()
	testbed.Eventually(t, "the write to wait", func() bool { return psql(t, s.primary, "SELECT bool_or(NOT granted) FROM pg_locks") == "t" })
	go func() { stopped <- s.a.stop() }()
	testbed.Eventually(t, "A to stop listening", func() bool {
		conn, err := net.Dial("tcp", strings.TrimPrefix(s.a.api, "http://"))
		return err != nil || conn.Close() != nil
	})
	check(t, locker.Close(t.Context()))
	check(t, <-wrote)
	check(t, <-stopped)
	testbed.Eventually(t, "the new price on B", func() bool { return s.b.price(t, anvil) == 1 })
}
