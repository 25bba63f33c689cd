package integration_test

import (
	"context"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/pubsub"
	"github.com/nearcache/nearcache/tiered"
)

const (
	registryKey   = busKey + ":leases:{" + busKey + "}"
	strictListKey = busKey + ":strict:{" + busKey + "}"
)

func strictly(c *config) { c.Cache.Strict = true }

// shareLeased is share for strict caches. It outlasts the doubt of a new registry, and leases that a busy machine has cost.
func (f *fleet) shareLeased(id, price int) {
	f.t.Helper()
	f.update(f.instances[0], id, price)
	for _, in := range f.instances {
		testbed.Eventually(f.t, "a local hit", func() bool { return in.get(id).Source == viaLocal })
	}
}

// wantAtOnce is wantAll with no settling.
func (f *fleet) wantAtOnce(id, price int) {
	f.t.Helper()
	for _, in := range f.instances {
		in.want(id, price)
	}
}

// newcomer is a Writer that has not read the descriptions, and takes no cache for strict.
func (f *fleet) newcomer() *tiered.Writer {
	f.t.Helper()
	w, err := tiered.NewWriter(testbed.Connect(f.t, f.redis, testbed.ClientOptions{}),
		tiered.Options{Service: "shop", RedisTimeout: 20 * time.Second, Logger: slog.New(slog.DiscardHandler)})
	check(f.t, err)
	f.t.Cleanup(func() { _ = w.Close() })
	return w
}

func productWriter(t *testing.T, w *tiered.Writer) *tiered.CacheWriter[int] {
	t.Helper()
	cache, err := tiered.NewCacheWriter(w, tiered.CacheWriterOptions[int]{Name: "product", FenceTTL: time.Hour})
	check(t, err)
	return cache
}

func TestEveryKindOfStrictWriteWaitsForASlowInstance(t *testing.T) {
	forWrites(t, allWrites, func(t *testing.T, f *fleet, change func(in *instance, id, price int)) {
		a, b := f.pair()
		f.shareLeased(1, 1)
		b.proxy.HoldMessages()
		change(a, 1, 2)
		f.wantAtOnce(1, 2)
	}, strictly)
}

func TestAHealthyFleetAcknowledgesStrictWrites(t *testing.T) {
	inBubble(t, 8, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.shareLeased(1, 1)
		for _, in := range f.instances {
			in.proxy.Delay(2 * time.Millisecond)
		}
		f.update(a, 1, 1) // teaches Redis the scripts
		before := a.client.Stats()
		const writes = 10
		for price := range writes {
			f.update(a, 1, price)
			f.wantAtOnce(1, price)
			for _, in := range f.instances {
				in.want(1, price, viaLocal)
			}
		}
		after := a.client.Stats()
		equal(t, "strict writes", after.StrictWrites-before.StrictWrites, writes)
		equal(t, "leases waited out", after.LeaseWaits, before.LeaseWaits)
		if each := (after.StrictWait - before.StrictWait) / writes; each > 3*2*time.Millisecond {
			t.Errorf("a write waited %v, which is over three round trips", each)
		}
	}, strictly)
}

func TestAFaultyInstanceDelaysStrictWritesOnce(t *testing.T) {
	for name, fault := range map[string]func(*testbed.Proxy){
		"dead":       func(p *testbed.Proxy) { p.Refuse() },
		"cut off":    func(p *testbed.Proxy) { p.Blackhole() },
		"deaf":       func(p *testbed.Proxy) { p.Deafen() },
		"slow":       func(p *testbed.Proxy) { p.Delay(700 * time.Millisecond) },
		"no replies": func(p *testbed.Proxy) { p.HoldReplies(func(testbed.Command) bool { return true }) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 3, func(t *testing.T, f *fleet) {
				a, b := f.pair()
				f.shareLeased(1, 1)
				before := a.client.Stats().StrictWait
				most := pubsub.LongestLease
				if name == "slow" { // one more renewal reaches Redis, late, before the instance can know of its fault
					most += pubsub.LongestLease/3 + 350*time.Millisecond
				}
				fault(b.proxy)
				for price := 2; price < 12; price++ {
					f.update(a, 1, price)
					f.wantAtOnce(1, price)
					time.Sleep(400 * time.Millisecond)
				}
				if waited := a.client.Stats().StrictWait - before; waited > most+50*time.Millisecond {
					t.Errorf("writes waited %v in all", waited)
				}
				equal(t, "the faulty instance has a lease", b.client.Stats().Leased, false)
				f.heal()
				f.shareLeased(1, 20)
			}, strictly, maxStaleness(time.Second), redisTimeout(100*time.Millisecond))
		})
	}
}

func TestAStrictWriteNamesWhomItWaitsFor(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.shareLeased(1, 1)
		b.proxy.Refuse()
		err := a.cache.Delete(a.within(50*time.Millisecond).ctx, 1)
		wantErr(t, err, tiered.ErrDeferred)
		pid := ":" + strconv.Itoa(os.Getpid())
		wantErrNaming(t, err, pid)
		f.update(a, 1, 2)
		var waits uint64
		for who, n := range a.client.Stats().LeaseWaitsFor {
			if strings.HasSuffix(who, pid) {
				waits += n
			}
		}
		equal(t, "waits for the instance", waits, 2)
		equal(t, "it is logged", a.logs.contains(pid), true)
	}, strictly)
}

func TestAnInstanceThatShutsDownDelaysNoStrictWrite(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.shareLeased(1, 1)
		check(t, b.client.Close())
		before := a.client.Stats().StrictWait
		f.update(a, 1, 2)
		equal(t, "the wait", a.client.Stats().StrictWait-before, 0)
	}, strictly)
}

// The writer is new, and Redis has lost the descriptions, so only the bus can tell it that the cache is strict.
func TestAStrictWriteOutlastsALeaseThatRedisHasLost(t *testing.T) {
	for name, lost := range map[string][]string{
		"nothing":      nil,
		"registry":     {registryKey},
		"list":         {strictListKey},
		"both":         {registryKey, strictListKey},
		"the position": {registryKey, busKey},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, 1, func(t *testing.T, f *fleet) {
				f.shareLeased(1, 1)
				a := f.instances[0]
				a.proxy.Refuse()
				f.evict(append(lost, "shop:#descriptions")...)
				check(t, productWriter(t, f.newcomer()).Invalidate(a.ctx, 1, f.origin.commit(1, 2).Version))
				a.want(1, 2)
			}, strictly)
		})
	}
}

func TestAStrictWriteOutlastsAFlush(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.shareLeased(1, 1)
		b.proxy.Refuse()
		check(t, f.admin.FlushAll(a.ctx).Err())
		f.update(a, 1, 2)
		b.want(1, 2)
	}, strictly)
}

func TestAStrictWriteWaitsOutInstancesThatAreNotStrict(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		b := f.add(func(c *config) { c.Cache.Strict = false }, maxStaleness(1500*time.Millisecond))
		f.shareLeased(1, 1)
		b.proxy.Refuse()
		f.update(a, 1, 2)
		b.want(1, 2)
		equal(t, "a wait for them", a.client.Stats().LeaseWaitsFor["not strict"] > 0, true)

		time.Sleep(time.Minute) // their description expires
		before := a.client.Stats().LeaseWaits
		f.update(a, 1, 3)
		equal(t, "leases waited out", a.client.Stats().LeaseWaits, before)
	}, strictly, maxStaleness(time.Second))
}

func TestOnlyWritesThatMayBeStrictWait(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.update(a, 1, 1)
		check(t, a.cache.Bump(a.ctx, "all"))
		equal(t, "keys for leases", len(f.redisKeys(busKey+":[ls]*")), 0)

		newCache(b, tiered.CacheOptions[int, int]{Name: "grant", Strict: true})
		b.settle()
		equal(t, "a lease", b.client.Stats().Leased, true)
		f.update(a, 1, 2)
		equal(t, "strict writes", a.client.Stats().StrictWrites, 0)
		check(t, a.cache.Bump(a.ctx, "all"))
		check(t, a.client.DropTenant(a.ctx, "acme"))
		equal(t, "strict writes", a.client.Stats().StrictWrites, 2)
	})
}

func TestStrictWritesOnEachKindOfServer(t *testing.T) {
	const leastACL = "on >secret ~shop:* resetchannels &shop:#bus:* -@all +mget +get +getex +getrange +set +setrange +del +pttl " +
		"+pexpire +time +eval +evalsha +publish +subscribe +select"
	for name, start := range map[string]func(*testing.T) (testbed.Redis, tweak){
		"cluster":     func(t *testing.T) (testbed.Redis, tweak) { return testbed.RunCluster(t, true), strictly },
		"sentinel":    func(t *testing.T) (testbed.Redis, tweak) { return testbed.RunSentinel(t), strictly },
		"one address": func(t *testing.T) (testbed.Redis, tweak) { return testbed.RunOneAddress(t), strictly },
		"least ACL": func(t *testing.T) (testbed.Redis, tweak) {
			server := testbed.RunServer(t)
			setShop(t, server.Admin(), leastACL)
			return server, func(c *config) { c.Cache.Strict, c.Client.Username, c.Client.Password = true, "shop", "secret" }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, change := start(t)
			f := newFleet(t, r, 3, change)
			a, b := f.pair()
			f.shareLeased(1, 1)
			b.proxy.Delay(20 * time.Millisecond)
			for price := 2; price < 6; price++ {
				f.update(a, 1, price)
				f.wantAtOnce(1, price)
			}
			if name == "least ACL" {
				wantFinding(t, a.findings(), tiered.SeverityWarning, "+wait")
			}
			f.origin.commit(1, 6)
			check(t, a.cache.Clear(a.ctx))
			f.wantAtOnce(1, 6)
			if stats := a.client.Stats(); stats.LeaseWaits == stats.StrictWrites {
				t.Errorf("no write was acknowledged: %+v", stats)
			}
		})
	}
}

func TestAStrictWriteWaitsForReplicasAndOutlastsAFailover(t *testing.T) {
	t.Parallel()
	named := testbed.RunNamed(t)
	f := newFleet(t, named, 2, strictly)
	a, b := f.pair()
	f.shareLeased(1, 1)
	primary, replica := named.Roles()
	check(t, replica.Pause())
	ctx, cancel := context.WithTimeout(a.ctx, 300*time.Millisecond)
	defer cancel()
	wantErr(t, a.cache.Delete(ctx, 2), tiered.ErrDeferred)
	check(t, replica.Resume())

	// The replica misses renewals, so its registry shows no lease for b.
	f.shareLeased(1, 2)
	check(t, replica.Lag(a.ctx))
	outlast(pubsub.LongestLease)
	b.proxy.Refuse()
	primary.Kill()
	check(t, named.Failover(a.ctx))
	check(t, productWriter(t, f.newcomer()).Invalidate(a.ctx, 1, f.origin.commit(1, 3).Version))
	b.want(1, 3)
}
