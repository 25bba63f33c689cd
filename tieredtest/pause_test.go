package tieredtest_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nearcache/nearcache/tiered"
	"github.com/nearcache/nearcache/tieredtest"
)

// By the next read, Redis no longer shows the write, and thousands of others have been heard since.
func TestAWriteEndsAPauseInABusyService(t *testing.T) {
	type cache = *tiered.Cache[int, int]
	errLimited := errors.New("too many requests")
	for name, c := range map[string]struct {
		write func(context.Context, cache) error
		want  error
	}{
		"the key":         {func(ctx context.Context, c cache) error { return c.Delete(ctx, 0) }, nil},
		"only other keys": {func(context.Context, cache) error { return nil }, errLimited},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, failure := t.Context(), tiered.RetryAfter(errLimited, time.Hour)
				rates, err := tiered.NewCache(tieredtest.New(t, tiered.Options{}), tiered.CacheOptions[int, int]{
					Name: "rate", Load: func(context.Context, int) (int, error) { return 1, failure },
				})
				if err != nil {
					t.Fatal(err)
				}
				if _, err := rates.Get(ctx, 0); !errors.Is(err, errLimited) {
					t.Fatal(err)
				}
				failure = nil
				time.Sleep(time.Second)
				others := make([]int, 9000)
				for i := range others {
					others[i] = i + 1
				}
				if err := errors.Join(c.write(ctx, rates), rates.DeleteMany(ctx, others)); err != nil {
					t.Fatal(err)
				}
				time.Sleep(time.Minute)
				if _, err := rates.Get(ctx, 0); !errors.Is(err, c.want) {
					t.Errorf("got %v, want %v", err, c.want)
				}
			})
		})
	}
}
