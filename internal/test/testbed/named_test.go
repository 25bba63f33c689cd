package testbed_test

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

func TestNamedSwitchesUnderOpenConnectionsAndFailsOverBehind(t *testing.T) {
	t.Parallel()
	named, ctx := testbed.RunNamed(t), t.Context()
	do := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	want := func(rdb redis.UniversalClient, value string) {
		t.Helper()
		if got, err := rdb.Get(ctx, "k").Result(); got != value {
			t.Fatalf("got %q, %v; want %q", got, err, value)
		}
	}
	connect := func() redis.UniversalClient { return testbed.Connect(t, named, testbed.ClientOptions{}) }
	early := connect()
	do(early.Set(ctx, "k", "before the switch", 0).Err())
	do(named.Switch(ctx))
	do(connect().Set(ctx, "k", "lost", 0).Err())
	want(early, "before the switch")

	primary, _ := named.Roles()
	primary.Kill()
	do(named.Failover(ctx))
	do(named.Settle(ctx))
	want(connect(), "before the switch")
}

func TestOneAddressRefusesACommandThatSpansSlots(t *testing.T) {
	t.Parallel()
	rdb := testbed.Connect(t, testbed.RunOneAddress(t), testbed.ClientOptions{})
	if one, two := rdb.MGet(t.Context(), "a").Err(), rdb.MGet(t.Context(), "a", "b").Err(); one != nil || !redis.HasErrorPrefix(two, "CROSSSLOT") {
		t.Fatalf("one key got %v, and two got %v", one, two)
	}
}
