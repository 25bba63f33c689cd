// Package debugpage shows a [tiered.Client] to an operator: its health, each cache's tier shares and hottest keys,
// and what each tier holds for one key.
//
//	mux.Handle("/debug/nearcache", debugpage.Handler(client))
//
// The page changes nothing and shows no values. It does show keys and tenants, and has no authentication of its own:
// serve it where you serve pprof.
package debugpage

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/nearcache/nearcache/tiered"
)

const (
	usualHotKeys = 10
	mostHotKeys  = 512 // all that a cache knows
)

// Handler serves the page at any path. It takes these query parameters:
//
//	format              html or json; by default JSON if the Accept header begins with application/json
//	top                 how many hot keys to list for each cache, from 0 to 512; default 10
//	cache, tenant, key  a key to describe, spelled as in Redis; this costs one read of Redis
func Handler(client *tiered.Client) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Cache-Control", "no-store")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'")
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			header.Set("Allow", "GET, HEAD")
			http.Error(w, "debugpage: the page is read-only", http.StatusMethodNotAllowed)
			return
		}
		q, err := parseQuery(r)
		if err != nil {
			http.Error(w, "debugpage: "+err.Error(), http.StatusBadRequest)
			return
		}
		report, status := newReport(r.Context(), client, q)
		// Writing fails only if the reader has gone.
		if q.json {
			header.Set("Content-Type", "application/json")
			w.WriteHeader(status)
			out := json.NewEncoder(w)
			out.SetIndent("", "  ")
			_ = out.Encode(report)
			return
		}
		header.Set("Content-Type", "text/html; charset=utf-8")
		w.WriteHeader(status)
		_ = page.Execute(w, report)
	})
}

type query struct {
	json bool
	top  int
	key  *keyName // nil if none is asked for
}

func parseQuery(r *http.Request) (q query, err error) {
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return q, err
	}
	format := values.Get("format")
	if format != "" && format != "html" && format != "json" {
		return q, fmt.Errorf("format is %q: want html or json", format)
	}
	q.json = format == "json" || format == "" && strings.HasPrefix(r.Header.Get("Accept"), "application/json")
	top := cmp.Or(values.Get("top"), strconv.Itoa(usualHotKeys))
	if q.top, err = strconv.Atoi(top); err != nil || q.top < 0 || q.top > mostHotKeys {
		return q, fmt.Errorf("top is %q: want a number from 0 to %d", top, mostHotKeys)
	}
	if values.Has("key") { // the empty string is a key too
		q.key = &keyName{values.Get("cache"), values.Get("tenant"), values.Get("key")}
	}
	return q, nil
}
