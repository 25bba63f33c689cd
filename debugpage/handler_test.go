package debugpage_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/debugpage"
	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/tiered"
	"github.com/nearcache/nearcache/tieredtest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const (
	secret       = "s3cret-value"
	markupKey    = `"><img src=x onerror="document.title='owned'">&a=b`
	markupTenant = `</code><script>document.title='owned'</script>`
)

type row struct {
	Secret  string
	Version int64
}

type tenantKey struct{}

// site is an instance with some history, and its page under a prefix.
type site struct {
	t      *testing.T
	fleet  *tieredtest.Fleet
	orders *tiered.Cache[string, row]
	ctx    context.Context // names markupTenant
	url    string
}

func newSite(t *testing.T) *site {
	s := &site{t: t, ctx: context.WithValue(t.Context(), tenantKey{}, markupTenant)}
	s.fleet = tieredtest.NewFleet(t, 1, tiered.Options{
		Service: "shop", MaxStaleness: time.Hour,
		Tenant: func(ctx context.Context) string { return ctx.Value(tenantKey{}).(string) },
	})
	client := s.fleet.Clients[0]
	newCache := func(name string, scope tiered.Scope) *tiered.Cache[string, row] {
		cache, err := tiered.NewCache(client, tiered.CacheOptions[string, row]{
			Name: name, Scope: scope, TTL: time.Hour, Jitter: -1, LocalTTL: 10 * time.Minute, HotReads: 4, FenceTTL: 20 * time.Minute,
			Load:    func(context.Context, string) (row, error) { return row{secret, 7}, nil },
			Version: func(r row) int64 { return r.Version },
		})
		check(t, err)
		return cache
	}
	s.orders = newCache("order", tiered.ScopeTenant)
	products := newCache("product", tiered.ScopeGlobal)
	newCache("unused", tiered.ScopeGlobal)
	check(t, s.orders.Invalidate(s.ctx, markupKey, 6))
	check(t, products.MarkDeleted(s.ctx, "gone", 3))
	// The first read of a key misses, and the fourth earns it a local copy.
	s.read(s.orders, markupKey, 20)
	s.read(products, "kettle", 400)
	s.read(products, "eu:toaster", 40)

	mux := http.NewServeMux()
	mux.Handle("/any/prefix/", debugpage.Handler(client))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	s.url = server.URL + "/any/prefix/"
	return s
}

func (s *site) read(cache *tiered.Cache[string, row], key string, times int) {
	for range times {
		_, err := cache.Get(s.ctx, key)
		check(s.t, err)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (s *site) fetch(method, query, accept string) (status int, body string) {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.url+"?"+query, nil)
	check(s.t, err)
	request.Header.Set("Accept", accept)
	response, err := http.DefaultClient.Do(request)
	check(s.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(s.t, err)
	if strings.Contains(string(text), secret) {
		s.t.Errorf("?%s shows a value", query)
	}
	return response.StatusCode, string(text)
}

// held is a copy or a floor.
type held struct {
	Version   int64
	Deleted   bool
	NotFound  bool    `json:"not_found"`
	ExpiresIn float64 `json:"expires_in_seconds"`
}

func (h *held) is(version int64, life time.Duration) bool {
	return h != nil && h.Version == version && h.ExpiresIn <= life.Seconds() && h.ExpiresIn > life.Seconds()/2
}

type report struct {
	Healthy bool
	Outbox  int
	Shards  []struct {
		Open bool `json:"breaker_open"`
	}
	Caches []struct {
		Name    string
		Tiers   []struct{ Share float64 }
		Counts  map[string]int
		HotKeys []struct{ Key, Tenant string } `json:"hot_keys"`
	}
	Key struct {
		Error               string
		Local, Redis, Floor *held
		Deferred            bool
	}
}

func (s *site) report(query string) (r report) {
	s.t.Helper()
	status, body := s.fetch(http.MethodGet, query, "application/json")
	if status != http.StatusOK {
		s.t.Fatalf("got %d %s", status, body)
	}
	check(s.t, json.Unmarshal([]byte(body), &r))
	return r
}

var markupQuery = url.Values{"cache": {"order"}, "tenant": {markupTenant}, "key": {markupKey}}.Encode()

func TestOverview(t *testing.T) {
	s := newSite(t)
	r := s.report("")
	orders, products, unused := r.Caches[0], r.Caches[1], r.Caches[2]
	if !r.Healthy || orders.Name != "order" || orders.Counts["loads"] != 1 || unused.Tiers[0].Share != 0 {
		t.Errorf("got %+v", r)
	}
	if tiers := orders.Tiers; tiers[0].Share != 16./20 || tiers[1].Share != 3./20 || tiers[2].Share != 1./20 {
		t.Errorf("got shares %v", tiers)
	}
	if hot := orders.HotKeys; len(hot) != 1 || hot[0].Key != markupKey || hot[0].Tenant != markupTenant {
		t.Errorf("got hot orders %q", hot)
	}
	if hot := products.HotKeys; len(hot) != 2 || hot[0].Key != "kettle" || hot[1].Key != "eu%3Atoaster" {
		t.Errorf("got hot products %q", hot)
	}
	if hot := s.report("top=1").Caches[1].HotKeys; len(hot) != 1 {
		t.Errorf("asked for one hot key, got %q", hot)
	}
}

func TestOneKey(t *testing.T) {
	s := newSite(t)
	before := s.orders.Stats()
	if k := s.report(markupQuery).Key; !k.Local.is(7, 10*time.Minute) || !k.Redis.is(7, time.Hour) || !k.Floor.is(6, 20*time.Minute) {
		t.Errorf("got local %+v, Redis %+v, floor %+v", k.Local, k.Redis, k.Floor)
	}
	if k := s.report("cache=product&key=gone").Key; k.Local != nil || !k.Floor.is(3, 20*time.Minute) || !k.Floor.Deleted {
		t.Errorf("got local %+v, floor %+v", k.Local, k.Floor)
	}
	if k := s.report("cache=order&tenant=other&key=").Key; k.Local != nil || k.Redis != nil || k.Floor != nil || k.Error != "" {
		t.Errorf("got %+v for a key that was never read", k)
	}
	if after := s.orders.Stats(); after != before {
		t.Errorf("looking changed the counts from %+v to %+v", before, after)
	}
}

func TestOutage(t *testing.T) {
	s := newSite(t)
	s.fleet.RedisDown()
	for range 3 {
		if s.orders.Delete(s.ctx, markupKey) == nil {
			t.Fatal("Redis is not down")
		}
	}
	r := s.report(markupQuery)
	if r.Healthy || r.Outbox != 1 || !r.Shards[0].Open || !r.Key.Deferred || r.Key.Error == "" {
		t.Errorf("got %+v", r)
	}
	_, page := s.fetch(http.MethodGet, "cache=product&key=kettle", "")
	wantAll(t, page, "degraded", "breaker open", "1 waiting", "cannot read shop:product:kettle", "version 7", "</html>")
}

func TestRequests(t *testing.T) {
	s := newSite(t)
	for _, c := range []struct {
		method, query string
		status        int
		text          string
	}{
		{http.MethodGet, "", http.StatusOK, "</html>"},
		{http.MethodGet, "format=json", http.StatusOK, `"service": "shop"`},
		{http.MethodGet, "top=0&cache=product&key=gone", http.StatusOK, "deleted after 3"},
		{http.MethodHead, "", http.StatusOK, ""},
		{http.MethodPost, "", http.StatusMethodNotAllowed, "read-only"},
		{http.MethodGet, "format=xml", http.StatusBadRequest, "want html or json"},
		{http.MethodGet, "top=-1", http.StatusBadRequest, "from 0 to 512"},
		{http.MethodGet, "top=513", http.StatusBadRequest, "from 0 to 512"},
		{http.MethodGet, "key=%zz", http.StatusBadRequest, "escape"},
		{http.MethodGet, "cache=order&key=1", http.StatusBadRequest, "give a tenant"},
		{http.MethodGet, "cache=nothing&key=1", http.StatusNotFound, "no cache is named"},
	} {
		if status, body := s.fetch(c.method, c.query, "text/html"); status != c.status || !strings.Contains(body, c.text) {
			t.Errorf("%s ?%s: got %d, want %d and %q in:\n%s", c.method, c.query, status, c.status, c.text, body)
		}
	}
}

func wantAll(t *testing.T, page string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(page, text) {
			t.Fatalf("no %q in:\n%s", text, page)
		}
	}
}
