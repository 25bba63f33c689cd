package testbed_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestServerComesBackEmptyOnItsPort(t *testing.T) {
	s := testbed.RunServer(t)
	rdb := testbed.Connect(t, s, testbed.ClientOptions{})
	for _, end := range []func(){s.Kill, s.Stop} {
		check(t, rdb.Set(t.Context(), "k", "v", 0).Err())
		check(t, s.Pause())
		end()
		if s.Running() {
			t.Fatal("still running")
		}
		check(t, s.Restart())
		if err := rdb.Get(t.Context(), "k").Err(); !errors.Is(err, redis.Nil) {
			t.Fatalf("after a restart: %v", err)
		}
	}
}

func TestBadArgumentIsNamed(t *testing.T) {
	testbed.RequireServer(t)
	if _, err := testbed.StartServer("--no-such-setting", "1"); err == nil || !strings.Contains(err.Error(), "no-such-setting") {
		t.Fatalf("got %v", err)
	}
}

func TestSentinelFailsOver(t *testing.T) {
	t.Parallel()
	s, ctx := testbed.RunSentinel(t), t.Context()
	rdb := testbed.Connect(t, s, testbed.ClientOptions{Proxy: testbed.RunProxy(t)})
	check(t, rdb.Ping(ctx).Err())
	s.Servers[0].Kill()
	check(t, s.Failover(ctx))
	check(t, s.Servers[0].Restart())
	check(t, s.Settle(ctx))
	testbed.Eventually(t, "a write to reach the old primary through the new", func() bool {
		return rdb.Set(ctx, "k", "v", 0).Err() == nil && s.Servers[0].Admin().Get(ctx, "k").Val() == "v"
	})
	if primary, _, err := s.Roles(ctx); primary != s.Servers[1] {
		t.Fatalf("the replica was not promoted: %v", err)
	}
}

func TestAbortedFailoverIsOrderedAgain(t *testing.T) {
	t.Parallel()
	s, ctx := testbed.RunSentinel(t), t.Context()
	replica := s.Servers[1].Admin()
	check(t, replica.ACLSetUser(ctx, "default", "-slaveof", "-replicaof").Err())
	done := make(chan error, 1)
	go func() { done <- s.Failover(ctx) }()
	testbed.Eventually(t, "the replica to refuse its promotion", func() bool { return len(replica.ACLLog(ctx, 1).Val()) > 0 })
	check(t, replica.ACLSetUser(ctx, "default", "+@all").Err())
	check(t, <-done)
	if primary, _, err := s.Roles(ctx); primary != s.Servers[1] {
		t.Fatalf("the replica was not promoted: %v", err)
	}
}

func TestClusterMovesSlotsAndFailsOver(t *testing.T) {
	t.Parallel()
	c, ctx := testbed.RunCluster(t, true), t.Context()
	rdb := testbed.Connect(t, c, testbed.ClientOptions{Proxy: testbed.RunProxy(t)})
	check(t, rdb.Set(ctx, "k", "v", 0).Err())
	slot, err := c.SlotOf(ctx, "k")
	check(t, err)
	from, err := c.ShardOf(ctx, "k")
	check(t, err)
	to := (from + 1) % testbed.Shards

	check(t, c.MoveSlots(ctx, to, slot))
	check(t, c.Failover(ctx, to))
	check(t, c.Settle(ctx))
	promoted := c.Servers[testbed.Shards+to]
	if got, err := promoted.Admin().Get(ctx, "k").Result(); got != "v" {
		t.Fatalf("the promoted replica has %q, %v", got, err)
	}

	promoted.Kill()
	check(t, c.Failover(ctx, to))
	check(t, promoted.Restart())
	check(t, c.Settle(ctx))
	if primary, _, err := c.Roles(ctx, to); primary != c.Servers[to] {
		t.Fatalf("no takeover: %v", err)
	}
}
