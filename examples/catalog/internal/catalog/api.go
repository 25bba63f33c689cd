package catalog

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/nearcache/nearcache/tiered"
)

const maxBody = 16 << 10

var errBadRequest = errors.New("bad request")

var sourceNames = map[tiered.Source]string{tiered.SourceLocal: "local", tiered.SourceRedis: "redis", tiered.SourceOrigin: "origin"}

func (s *store) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /{tenant}/home", handle(http.StatusOK, s.getHome))
	mux.Handle("GET /{tenant}/slugs/{slug}", handle(http.StatusOK, s.getBySlug))
	mux.Handle("GET /{tenant}/products/{id}", handle(http.StatusOK, s.getProduct))
	mux.Handle("GET /{tenant}/products/{id}/views", handle(http.StatusOK, s.getViews))
	mux.Handle("GET /{tenant}/categories/{category}", handle(http.StatusOK, s.getCategory))
	mux.Handle("POST /{tenant}/products", handle(http.StatusCreated, s.postProduct))
	mux.Handle("PATCH /{tenant}/products/{id}", handle(http.StatusOK, s.patchProduct))
	mux.Handle("DELETE /{tenant}/products/{id}", handle(http.StatusOK, s.deleteProduct))
	return mux
}

func (s *store) getHome(w http.ResponseWriter, r *http.Request) ([]Shelf, error) {
	return readWithSource(w, r, s.home, only)
}

func (s *store) getBySlug(w http.ResponseWriter, r *http.Request) (Product, error) {
	p, err := readWithSource(w, r, s.slugs, r.PathValue("slug"))
	if err == nil {
		s.countView(r.Context(), p.ID)
	}
	return p, err
}

func (s *store) getProduct(w http.ResponseWriter, r *http.Request) (Product, error) {
	p, err := s.readProduct(w, r)
	if err == nil {
		s.countView(r.Context(), p.ID)
	}
	return p, err
}

func (s *store) readProduct(w http.ResponseWriter, r *http.Request) (Product, error) {
	id, idErr := number("id", r.PathValue("id"))
	version, versionErr := number("min_version", r.URL.Query().Get("min_version"))
	if err := cmp.Or(idErr, versionErr); err != nil {
		return Product{}, err
	}
	if version > 0 { // a client that has just written reads its own write, on any instance
		return s.products.GetAtLeast(r.Context(), id, version)
	}
	return readWithSource(w, r, s.products, id)
}

// readWithSource names the tier that answered in the header X-Cache.
func readWithSource[K comparable, V any](w http.ResponseWriter, r *http.Request, cache *tiered.Cache[K, V], key K) (V, error) {
	entry, err := cache.GetEntry(r.Context(), key)
	if err == nil {
		w.Header().Set("X-Cache", sourceNames[entry.Source])
	}
	return entry.Value, err
}

func (s *store) getViews(_ http.ResponseWriter, r *http.Request) (Views, error) {
	id, err := number("id", r.PathValue("id"))
	if err != nil {
		return Views{}, err
	}
	return s.viewsOf(r.Context(), id)
}

func (s *store) getCategory(_ http.ResponseWriter, r *http.Request) ([]Product, error) {
	after, err := number("after", r.URL.Query().Get("after"))
	if err != nil {
		return nil, err
	}
	return s.list(r.Context(), page{r.PathValue("category"), after})
}

func (s *store) postProduct(w http.ResponseWriter, r *http.Request) (Product, error) {
	f, err := readFields(w, r)
	if err != nil {
		return Product{}, err
	}
	return s.write(r, func(ctx context.Context) (Product, error) { return s.create(ctx, f) })
}

func (s *store) patchProduct(w http.ResponseWriter, r *http.Request) (Product, error) {
	id, idErr := number("id", r.PathValue("id"))
	f, bodyErr := readFields(w, r)
	if err := cmp.Or(idErr, bodyErr); err != nil {
		return Product{}, err
	}
	if f.PriceCents != nil && f.Name == nil && f.Category == nil {
		return s.reprice(r.Context(), id, *f.PriceCents)
	}
	return s.write(r, func(ctx context.Context) (Product, error) { return s.update(ctx, id, f) })
}

func (s *store) deleteProduct(_ http.ResponseWriter, r *http.Request) (Product, error) {
	id, err := number("id", r.PathValue("id"))
	if err != nil {
		return Product{}, err
	}
	return s.write(r, func(ctx context.Context) (Product, error) { return s.remove(ctx, id) })
}

// write makes a request one transaction.
func (s *store) write(r *http.Request, change func(context.Context) (Product, error)) (p Product, err error) {
	err = s.transact(r.Context(), func(ctx context.Context) (err error) {
		p, err = change(ctx)
		return err
	})
	return p, err
}

// number takes a missing value for 0.
func number(name, text string) (int64, error) {
	n, err := strconv.ParseInt(cmp.Or(text, "0"), 10, 64)
	if err != nil || n < 0 {
		return 0, fmt.Errorf("%w: %s is %q, want a whole number", errBadRequest, name, text)
	}
	return n, nil
}

func readFields(w http.ResponseWriter, r *http.Request) (f fields, err error) {
	body := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBody))
	body.DisallowUnknownFields()
	if err := body.Decode(&f); err != nil {
		return f, fmt.Errorf("%w: the body: %w", errBadRequest, err)
	}
	return f, nil
}

// handle puts the tenant in the context, and answers in JSON. A real service takes the tenant from its authentication.
func handle[T any](status int, serve func(http.ResponseWriter, *http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		result, err := serve(w, r.WithContext(context.WithValue(r.Context(), tenantKey{}, r.PathValue("tenant"))))
		if err != nil {
			status, message := explain(r, err)
			reply(w, status, map[string]string{"error": message})
			return
		}
		reply(w, status, result)
	}
}

func reply[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only if the client has gone
}

func explain(r *http.Request, err error) (status int, message string) {
	const badData, brokenConstraint = "22", "23" // classes of SQLSTATE
	refusal, fromPostgres := errors.AsType[*pgconn.PgError](err)
	switch {
	case errors.Is(err, errBadRequest):
		return http.StatusBadRequest, err.Error()
	case fromPostgres && (strings.HasPrefix(refusal.Code, badData) || strings.HasPrefix(refusal.Code, brokenConstraint)):
		return http.StatusBadRequest, refusal.Message
	case errors.Is(err, tiered.ErrNotFound) || errors.Is(err, pgx.ErrNoRows):
		return http.StatusNotFound, "no such product"
	case errors.Is(err, tiered.ErrBehind):
		return http.StatusPreconditionFailed, "the product has not reached min_version"
	case errors.Is(err, tiered.ErrOverloaded):
		return http.StatusServiceUnavailable, "too busy"
	}
	if r.Context().Err() == nil {
		slog.Error("a request failed", "route", r.Pattern, "error", err)
	}
	return http.StatusInternalServerError, "internal error"
}
