package tiered_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/tiered"
)

func TestLoadInATransactionSaysWhoseTimeRanOut(t *testing.T) {
	rdb := redis.NewClient(&redis.Options{Addr: miniredis.RunT(t).Addr()})
	defer rdb.Close()
	client, err := tiered.New(rdb, tiered.Options{Service: "shop"})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()

	for name, limits := range map[string]struct{ load, caller time.Duration }{
		"load":   {time.Millisecond, time.Hour},
		"caller": {time.Hour, 20 * time.Millisecond},
	} {
		cache, err := tiered.NewCache(client, tiered.CacheOptions[string, int]{
			Name: name, Scope: tiered.ScopeGlobal, TTL: time.Minute, LoadTimeout: limits.load,
			Load: func(ctx context.Context, _ string) (int, error) { <-ctx.Done(); return 0, ctx.Err() },
		})
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), limits.caller)
		ctx, tx := client.Begin(ctx)
		_, err = cache.Get(ctx, "key")
		if !errors.Is(err, context.DeadlineExceeded) || strings.Contains(err.Error(), "LoadTimeout") != (name == "load") {
			t.Errorf("when the %s's time ran out: %v", name, err)
		}
		tx.Discard()
		cancel()
	}
}
