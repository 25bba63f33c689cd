package metricstest

import (
	"context"
	"testing"

	"github.com/nearcache/nearcache/tiered"
)

// features follows a strict write, from its announcement to the value that was built from its key.
func features(t *testing.T, attach Attach) {
	fleet, ctx := Fleet(t), t.Context()
	client := fleet.Clients[0]
	collect := attach(t, client)
	rows, err := tiered.NewCache(client, tiered.CacheOptions[int, int]{
		Name: "row", Scope: tiered.ScopeGlobal, Strict: true, Load: func(context.Context, int) (int, error) { return 1, nil },
	})
	WantErr(t, err, nil)
	pages, err := tiered.NewCache(client, tiered.CacheOptions[int, int]{Name: "page", Scope: tiered.ScopeGlobal, Load: rows.Get})
	WantErr(t, err, nil)
	WantErr(t, client.WaitConnected(ctx), nil)
	read := func() {
		_, err := pages.Get(ctx, 1)
		WantErr(t, err, nil)
	}
	read()
	WantErr(t, rows.Update(ctx, 1, func(context.Context) (int64, error) {
		read()
		collect().want(t, Series{"open_intents shop": 1, "dependency_drops page shop": 1, "short_dependents page shop": 1})
		return 0, nil
	}), nil)
	series := collect()
	series.want(t, Series{"open_intents shop": 0, "strict_writes shop": 2, "strict_wait shop": client.Stats().StrictWait.Seconds()})
	if series["strict_wait shop"] <= 0 {
		t.Error("strict writes are said to have taken no time")
	}
}
