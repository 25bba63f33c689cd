package repair

import (
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/logs"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/remote"
)

func TestIdleSenderOnlyReadsThePulseUntilThatChanges(t *testing.T) {
	testbed.OnEach(t, func(t *testing.T, r testbed.Redis) {
		ctx, admin := t.Context(), testbed.Connect(t, r, testbed.ClientOptions{})
		l, err := link.New(admin, link.Options{Timeout: time.Minute, ProbeKey: "probe", Breaker: func(string, error) {}})
		if err != nil {
			t.Fatal(err)
		}
		defer l.Close()
		var cleared atomic.Int32
		newShard := func() *shard {
			w := New(Options{
				Link: l, Log: logs.New(slog.New(slog.DiscardHandler)), Keys: keys.NewService("shop"), MaxStaleness: time.Hour,
				Repeat: func(bumps []remote.Write) { cleared.Add(int32(len(bumps))) },
			})
			w.AddCache("product", time.Minute)
			w.tasks.Stop(0) // the test has the heartbeats
			return w.newShard("shop:#pulse")
		}
		idle, other := newShard(), newShard()
		want := func(when string, enough bool) {
			t.Helper()
			if got := idle.glance(ctx); got != enough {
				t.Fatalf("%s: a read is enough: %v", when, got)
			}
			if _, ok := idle.beat(ctx, beating); !ok {
				t.Fatalf("%s: the heartbeat failed", when)
			}
		}
		want("at first", false)
		want("with no change", true)
		other.beat(ctx, beating)
		want("after another's heartbeat", true)
		idle.watch.Heard(1)
		want("after another's write", false)
		snapshot := admin.Get(ctx, "shop:#pulse").Val()
		other.beat(ctx, leaving)
		want("after a shutdown", false)
		admin.Set(ctx, "shop:#pulse", snapshot, time.Hour)
		want("after a restore", false)
		if cleared.Load() != 1 {
			t.Fatalf("%d caches were cleared", cleared.Load())
		}
	})
}
