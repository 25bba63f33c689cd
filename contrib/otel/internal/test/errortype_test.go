package nearcacheotel_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/nearcache/nearcache/internal/test/metricstest"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

type namedError struct{ error }

func (namedError) ErrorType() string { return "quota" }

// wantErrorType checks every span of one name, and the histogram that goes with it. An empty type means none.
func (b *backend) wantErrorType(span, histogram, want string) {
	b.t.Helper()
	spans := 0
	for _, ended := range b.spans.Ended() {
		if ended.Name() != span {
			continue
		}
		spans++
		attributes := attribute.NewSet(ended.Attributes()...)
		if got, found := attributes.Value("error.type"); got.AsString() != want || found != (want != "") {
			b.t.Errorf("%s has the error.type %q, want %q", span, got.AsString(), want)
		}
	}
	if want != "" {
		histogram += " " + want
	}
	if series := b.collect(); spans == 0 || series[histogram+" product shop"] != float64(spans) {
		b.t.Errorf("want %q for each of %d spans, got %v", histogram, spans, series)
	}
}

func TestErrorTypeOfLoads(t *testing.T) {
	for want, errs := range map[string][]error{
		"":              {nil, tiered.ErrNotFound, fmt.Errorf("product 1: %w", tiered.ErrNotFound)},
		"_OTHER":        {errors.New("product 0"), fmt.Errorf("product 1: %w", errors.New("failed"))},
		"*fs.PathError": {fmt.Errorf("product 0: %w", &fs.PathError{Path: "0", Err: fs.ErrPermission})},
		"quota":         {fmt.Errorf("product 0: %w", namedError{errors.New("too many")})},
		"timeout":       {fmt.Errorf("product 0: %w", context.DeadlineExceeded)},
		"canceled":      {context.Canceled},
		"overloaded":    {tiered.ErrOverloaded},
	} {
		t.Run(want, func(t *testing.T) {
			client := metricstest.Fleet(t).Clients[0]
			b := instrument(t, client)
			cache, err := tiered.NewCache(client, tiered.CacheOptions[int, int]{
				Name: "product", Scope: tiered.ScopeGlobal, Load: func(_ context.Context, i int) (int, error) { return 0, errs[i] },
			})
			metricstest.WantErr(t, err, nil)
			for i := range errs {
				_, _ = cache.Get(t.Context(), i)
			}
			b.wantErrorType("nearcache.load", "load_duration", want)
			b.wantErrorType("nearcache.read", "redis_read_duration", "")
		})
	}
}

func TestErrorTypeOfASilentRedis(t *testing.T) {
	proxy := testbed.RunProxy(t)
	heal := proxy.Blackhole()
	client, err := tiered.New(testbed.Connect(t, testbed.RunEmbedded(t), testbed.ClientOptions{Proxy: proxy}),
		tiered.Options{Service: "shop", MaxStaleness: time.Hour, Tenant: func(context.Context) string { return "acme" }})
	metricstest.WantErr(t, err, nil)
	defer client.Close()
	defer heal()
	b, cache := instrument(t, client), metricstest.Cache(t, client, "product")

	metricstest.Get(t.Context(), t, cache, "1", nil)
	b.wantErrorType("nearcache.read", "redis_read_duration", "timeout")
	metricstest.WantErr(t, cache.Delete(t.Context(), "1"), tiered.ErrDeferred)
	b.wantErrorType("nearcache.write", "write_duration", "deferred")
}
