package testbed_test

import (
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// onProxy runs test with one client behind a proxy and one beside it, on each server and protocol.
func onProxy(t *testing.T, test func(t *testing.T, p *testbed.Proxy, proxied, direct redis.UniversalClient)) {
	for _, protocol := range []int{2, 3} {
		t.Run(fmt.Sprint("RESP", protocol), func(t *testing.T) {
			run := func(t *testing.T, r testbed.Redis) {
				p := testbed.RunProxy(t)
				proxied := testbed.Connect(t, r, testbed.ClientOptions{Proxy: p, Protocol: protocol})
				check(t, proxied.Ping(t.Context()).Err())
				test(t, p, proxied, testbed.Connect(t, r, testbed.ClientOptions{}))
			}
			testbed.OnEach(t, run)
			t.Run("pipes", func(t *testing.T) { testbed.InBubble(t, run) })
		})
	}
}

func TestCounts(t *testing.T) {
	onProxy(t, func(t *testing.T, p *testbed.Proxy, proxied, _ redis.UniversalClient) {
		pingTwice := func() {
			pipe := proxied.Pipeline()
			pipe.Ping(t.Context())
			pipe.Ping(t.Context())
			_, err := pipe.Exec(t.Context())
			check(t, err)
		}
		pingTwice() // pipelines have connections, and so handshakes, of their own
		before := p.Counts()
		pingTwice()
		want := testbed.Counts{
			Commands: before.Commands + 2, RoundTrips: before.RoundTrips + 1,
			BytesSent: before.BytesSent + 2*14, BytesReceived: before.BytesReceived + 2*7,
		}
		if got := p.Counts(); got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	})
}

func TestHolds(t *testing.T) {
	onProxy(t, func(t *testing.T, p *testbed.Proxy, proxied, direct redis.UniversalClient) {
		script := redis.NewScript("-- nearcache:count\nreturn redis.call('INCR', KEYS[1])")
		request, reply := p.HoldRequests(testbed.Is("count")), p.HoldReplies(testbed.Is("count"))
		done := make(chan error, 1)
		go func() { done <- script.Run(t.Context(), proxied, []string{"n"}).Err() }()
		<-request.Reached
		if direct.Exists(t.Context(), "n").Val() != 0 {
			t.Fatal("a held request ran")
		}
		request.Release()
		<-reply.Reached
		if direct.Get(t.Context(), "n").Val() != "1" || len(done) > 0 {
			t.Fatal("want the script run and its reply held")
		}
		reply.Release()
		check(t, <-done)
	})
}

func TestDeafenDropsOnlyMessages(t *testing.T) {
	onProxy(t, func(t *testing.T, p *testbed.Proxy, proxied, direct redis.UniversalClient) {
		ctx, heal := t.Context(), p.Deafen()
		sub := proxied.Subscribe(ctx, "c")
		defer sub.Close()
		expect := func(want string) {
			t.Helper()
			if got, err := sub.Receive(ctx); fmt.Sprint(got) != want {
				t.Fatalf("got %v, %v; want %s", got, err, want)
			}
		}
		expect("subscribe: c")
		check(t, direct.Publish(ctx, "c", "lost").Err())
		testbed.Eventually(t, "the message", func() bool { return p.Counts().Messages == 1 })
		check(t, sub.Ping(ctx, "alive"))
		expect("Pong<alive>")
		heal()
		check(t, direct.Publish(ctx, "c", "heard").Err())
		expect("Message<c: heard>")
		p.CutSubscriptions()
		if got, err := sub.Receive(ctx); err == nil {
			t.Fatalf("a cut subscription received %v", got)
		}
	})
}

func TestBlackholeDelayAndRefuse(t *testing.T) {
	server, other, p := testbed.RunEmbedded(t), testbed.RunEmbedded(t), testbed.RunProxy(t)
	addr, err := p.Listen(server.Addr())
	check(t, err)
	rdb := redis.NewClient(&redis.Options{Addr: addr, MaxRetries: -1})
	defer rdb.Close()

	heal := p.Blackhole(server.Addr())
	if rdb.WithTimeout(50*time.Millisecond).Ping(t.Context()).Err() == nil {
		t.Fatal("a ping crossed a blackhole")
	}
	check(t, testbed.Connect(t, other, testbed.ClientOptions{Proxy: p}).Ping(t.Context()).Err())
	heal()

	p.Delay(30 * time.Millisecond)
	check(t, rdb.Ping(t.Context()).Err())
	start := time.Now()
	check(t, rdb.Ping(t.Context()).Err())
	if took := time.Since(start); took < 30*time.Millisecond {
		t.Fatalf("a delayed ping took %v", took)
	}

	p.Refuse()
	if _, err := p.Dial(t.Context(), "tcp", server.Addr()); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Fatalf("got %v, want a refusal", err)
	}
	p.Heal()
	check(t, rdb.Ping(t.Context()).Err())
}
