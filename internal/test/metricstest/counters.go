package metricstest

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/nearcache/nearcache/counter"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

// Counter returns a counter of the service "shop" that takes three keys and cannot save, and its Redis.
func Counter(t *testing.T, name string) (*counter.Counter[int], *testbed.Embedded) {
	server := testbed.RunEmbedded(t)
	c, err := counter.New(testbed.Connect(t, server, testbed.ClientOptions{}), counter.Options[int]{
		Service: "shop", Name: name, SaveEvery: time.Hour, MaxKeys: 3, Logger: slog.New(slog.DiscardHandler),
		Save: func(context.Context, counter.Batch[int]) error { return ErrOrigin },
	})
	WantErr(t, err, nil)
	t.Cleanup(func() { WantErr(t, c.Shutdown(context.Background()), nil) })
	return c, server
}

// RunCounters tests that the series follow two counters, which attach starts to report.
func RunCounters(t *testing.T, attach func(...*counter.Counter[int]) func() Series) {
	views, server := Counter(t, "views")
	other, _ := Counter(t, "bad\xff")
	collect := attach(views, other)
	for key := range 3 {
		if key == 1 {
			server.FlushAll()
		}
		WantErr(t, views.Add(key, 1), nil)
		WantErr(t, views.Sync(t.Context()), nil)
	}
	WantErr(t, views.Shutdown(t.Context()), nil)
	for range 4 {
		WantErr(t, views.Add(0, 1), counter.ErrClosed)
	}
	collect().want(t, Series{
		"writebehind_unsent_keys views shop": 0, "writebehind_unsaved_keys views shop": 2, "writebehind_refused_adds views shop": 4,
		"writebehind_sends views shop": 3, "writebehind_redis_errors views shop": 0, "writebehind_saves views shop": 0,
		"writebehind_save_errors views shop": 1, "writebehind_losses views shop": 1, "writebehind_repeats views shop": 0,
		`writebehind_sends "bad\xff" shop`: 0,
	})
}
