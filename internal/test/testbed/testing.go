package testbed

import (
	"context"
	"errors"
	"flag"
	"os"
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"
)

// RequireServer skips the test under -short, or if there is no server binary. If NEARCACHE_REQUIRE_REDIS is 1, a
// missing binary fails the test instead.
func RequireServer(tb testing.TB) {
	tb.Helper()
	if testing.Short() {
		tb.Skip("needs a Redis server, and -short starts none")
	}
	if _, err := Binary(); err != nil && os.Getenv("NEARCACHE_REQUIRE_REDIS") == "1" {
		tb.Fatal(err)
	} else if err != nil {
		tb.Skip(err)
	}
}

func closeLater[R Redis](tb testing.TB, r R, err error) R {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(r.Close)
	return r
}

// RunEmbedded is StartEmbedded for the length of a test.
func RunEmbedded(tb testing.TB) *Embedded {
	tb.Helper()
	e, err := StartEmbedded(0)
	return closeLater(tb, e, err)
}

// RunServer is StartServer for the length of a test. Like RunSentinel and RunCluster, it implies RequireServer.
func RunServer(tb testing.TB, args ...string) *Server {
	tb.Helper()
	RequireServer(tb)
	s, err := StartServer(args...)
	return closeLater(tb, s, err)
}

// RunSentinel is StartSentinel for the length of a test.
func RunSentinel(tb testing.TB, args ...string) *Sentinel {
	tb.Helper()
	RequireServer(tb)
	s, err := StartSentinel(args...)
	return closeLater(tb, s, err)
}

// RunCluster is StartCluster for the length of a test.
func RunCluster(tb testing.TB, replicas bool, args ...string) *Cluster {
	tb.Helper()
	RequireServer(tb)
	c, err := StartCluster(replicas, args...)
	return closeLater(tb, c, err)
}

// RunProxy is NewProxy for the length of a test.
func RunProxy(tb testing.TB) *Proxy {
	p := NewProxy()
	tb.Cleanup(p.Close)
	return p
}

// Connect is r.Client for the length of a test.
func Connect(tb testing.TB, r Redis, o ClientOptions) redis.UniversalClient {
	rdb := r.Client(o)
	tb.Cleanup(func() { rdb.Close() })
	return rdb
}

// OnEach runs test twice, as the subtests "miniredis" and "redis", each on a fresh server.
func OnEach(t *testing.T, test func(*testing.T, Redis)) {
	t.Helper()
	t.Run("miniredis", func(t *testing.T) { test(t, RunEmbedded(t)) })
	t.Run("redis", func(t *testing.T) { test(t, RunServer(t)) })
}

// Overlap makes n the default of -parallel, in place of the number of cores, which is too few for tests that mostly wait.
// A TestMain calls it, before the flags are parsed.
func Overlap(n int) {
	if err := flag.Set("test.parallel", strconv.Itoa(n)); err != nil {
		panic(err)
	}
}

// Eventually polls until holds returns true, and fails the test after a minute.
func Eventually(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	err := await(context.Background(), what, func(context.Context) error {
		if !holds() {
			return errors.New("it never happened")
		}
		return nil
	})
	if err != nil {
		tb.Fatal(err)
	}
}
