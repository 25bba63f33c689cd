package doctor

import (
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

func TestAnExamPassesOverTheIdleTLSConnectionsThatTheServerHasClosed(t *testing.T) {
	ctx, proxy := t.Context(), testbed.RunProxy(t)
	rdb := testbed.Connect(t, testbed.RunServer(t), testbed.ClientOptions{Proxy: proxy, TLS: true})
	l, err := link.New(rdb, link.Options{Timeout: time.Minute, ProbeKey: "probe", Breaker: func(string, error) {}})
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()

	// go-redis has a pool for pipelines, and one for other commands.
	var filling sync.WaitGroup
	for range 10 {
		filling.Go(func() { rdb.Do(ctx, "blpop", "none", 0.5) })
		filling.Go(func() {
			_, _ = rdb.Pipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.Do(ctx, "blpop", "none", 0.5).Err() })
		})
	}
	filling.Wait()
	proxy.CloseIdle()

	if _, err := Examine(ctx, Patient{Redis: rdb, Link: l, Keys: keys.NewService("shop"), Timeout: time.Minute}); err != nil {
		t.Error(err)
	}
}
