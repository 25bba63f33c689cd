package integration_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func TestFaultOpensTheBreakerUntilAProbeSucceeds(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*testbed.Proxy, ...string) func(){
		"refused": (*testbed.Proxy).Refuse, "silent": (*testbed.Proxy).Blackhole,
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 1, func(t *testing.T, f *fleet) {
				in := f.add(redisTimeout(50*time.Millisecond), admit(tiered.AdmitNone))
				f.origin.commit(1, 4900)
				f.instances[0].want(1, 4900)

				heal := fault(in.proxy)
				testbed.Eventually(t, "the breaker to open", func() bool {
					in.want(1, 4900, viaOrigin)
					return len(in.openBreakers()) == 1
				})
				testbed.Eventually(t, "the log to say so", func() bool { return in.logs.contains("Redis does not answer") })

				heal()
				testbed.Eventually(t, "the breaker to close with no read to help", func() bool { return in.logs.contains("Redis answers again") })
				testbed.Eventually(t, "Redis to be read", func() bool { return in.get(1).Source == viaRedis })
			})
		})
	}
}

// With the fixture's RedisTimeout, these reads would outlast the test if they waited for Redis.
func TestFaultOpenBreakerSkipsRedisAndAdmitsEveryKey(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		in, ids := f.instances[0], f.origin.seed(200, 4900)
		heal := in.proxy.Refuse()
		in.tripBreaker(0)
		in.proxy.Blackhole()
		heal()
		var reads atomic.Int64
		in.proxy.Watch(func(c testbed.Command) {
			if testbed.Is("mget", "lease", "fill")(c) {
				reads.Add(1)
			}
		})
		for _, id := range ids {
			in.want(id, 4900, viaOrigin)
			in.want(id, 4900, viaLocal)
		}
		f.heal()
		equal(t, "commands sent for reads", reads.Load(), 0)
	}, admit(tiered.AdmitHot))
}

func TestFaultShortDeadlinesLeaveTheBreakerClosed(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		in := f.instances[0]
		f.origin.commit(1, 4900)
		in.want(1, 4900)

		hold := in.proxy.HoldRequests(testbed.Is("mget"))
		for range 10 {
			_, _ = in.cache.Get(in.within(10*time.Millisecond).ctx, 1) // on a busy machine, the load may be late too
		}
		// Redis gets half of a deadline, and the loader the rest.
		in.within(3*time.Second).want(1, 4900, viaOrigin)
		equal(t, "open breakers", len(in.openBreakers()), 0)
		hold.Release()
		in.want(1, 4900, viaRedis)
		equal(t, "whether a breaker ever opened", in.logs.contains("Redis does not answer"), false)
	}, admit(tiered.AdmitNone))
}

func TestFaultCutOffInstanceKeepsTheBound(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.commit(1, 0)
		b.want(1, 0)
		b.proxy.Blackhole()
		// The first round ends a copy that the bus vouched for, and the others one that was loaded without Redis.
		for price := 1; price <= 3; price++ {
			f.update(a, 1, price)
			time.Sleep(shortBound)
			b.want(1, price, viaOrigin)
			b.tripBreaker(2)
			b.want(1, price)
		}
		equal(t, "vouching", b.client.Stats().Vouching, false)
	}, maxStaleness(shortBound), redisTimeout(time.Second))
}

func TestFaultValueLoadedWithoutRedisIsNeverFilled(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.commit(1, 4900)
		b.proxy.Refuse()
		gate := f.origin.gateNext()
		late := b.getLater(1)
		gate.wait()

		f.origin.commit(1, 5900)
		check(t, a.cache.Delete(a.ctx, 1))
		f.heal()
		gate.open()
		equal(t, "the price that the early read got", late.must().Value.Price, 4900)
		b.want(1, 5900, viaOrigin)
		a.want(1, 5900, viaRedis)
	})
}
