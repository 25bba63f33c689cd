package testbed_test

import (
	"testing"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

func TestBrokenConnectionDeliversLater(t *testing.T) {
	testbed.OnEach(t, func(t *testing.T, r testbed.Redis) {
		proxy := testbed.RunProxy(t)
		rdb := testbed.Connect(t, r, testbed.ClientOptions{Proxy: proxy})
		inFlight := proxy.BreakInFlight(testbed.Is("incr"))
		// go-redis sends it again on a new connection, which passes.
		if n, err := rdb.Incr(t.Context(), "n").Result(); n != 1 || err != nil {
			t.Fatalf("got %d, %v", n, err)
		}
		<-inFlight.Reached
		inFlight.Release()
		testbed.Eventually(t, "the first try to arrive", func() bool { return rdb.Get(t.Context(), "n").Val() == "2" })
	})
}
