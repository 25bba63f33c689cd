package guides_test

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/nearcache/nearcache/examples/frameworks/guides"
	"github.com/nearcache/nearcache/tiered"
	"github.com/nearcache/nearcache/tieredtest"
)

func TestFetchHeedsTheOriginsHeaders(t *testing.T) {
	for _, c := range []struct {
		header, value string
		status        int
		requests      int64
	}{
		{"Cache-Control", "public, max-age=3600", http.StatusOK, 1},
		{"Cache-Control", "max-age=0", http.StatusOK, 2},
		{"Retry-After", "3600", http.StatusTooManyRequests, 1},
	} {
		t.Run(c.value, func(t *testing.T) {
			var requests atomic.Int64
			origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				requests.Add(1)
				w.Header().Set(c.header, c.value)
				w.WriteHeader(c.status)
			}))
			defer origin.Close()
			pages := must(tiered.NewCache(tieredtest.New(t, tiered.Options{}), tiered.CacheOptions[string, []byte]{Name: "page", Load: guides.Fetch}))

			for range 2 {
				if _, err := pages.Get(t.Context(), origin.URL); (err == nil) != (c.status == http.StatusOK) {
					t.Fatalf("status %d gave the error %v", c.status, err)
				}
			}
			if got := requests.Load(); got != c.requests {
				t.Errorf("two reads made %d requests, want %d", got, c.requests)
			}
		})
	}
}
