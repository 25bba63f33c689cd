package integration_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// fillPool leaves the instance's client with n idle connections, in both of go-redis's pools.
func (in *instance) fillPool(n int) {
	var mu sync.Mutex // guards held
	held := 0
	hold := in.proxy.HoldRequests(func(c testbed.Command) bool {
		mu.Lock()
		defer mu.Unlock()
		if c[0] == "echo" {
			held++
		}
		return c[0] == "echo"
	})
	var echoing sync.WaitGroup
	for range n {
		echoing.Go(func() {
			_, _ = in.rdb.Pipelined(in.ctx, func(pipe redis.Pipeliner) error { return pipe.Echo(in.ctx, "").Err() })
		})
	}
	testbed.Eventually(in.t, "the connections to open", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return held >= n
	})
	hold.Release()
	echoing.Wait()
}

func subscribers(t *testing.T, server *testbed.Server) int64 {
	return server.Admin().PubSubNumSub(t.Context(), busKey).Val()[busKey]
}

func TestSwitchBehindOneNameLeavesNothingOnTheDemotedServer(t *testing.T) {
	t.Parallel()
	named := testbed.RunNamed(t)
	f := newFleet(t, named, 2, inGroups, admit(tiered.AdmitNone))
	reader, setter := f.pair()
	ids := f.origin.seed(200, 4900)
	for _, id := range ids {
		reader.want(id, 4900)
	}
	check(t, setter.cache.Delete(setter.ctx, len(ids))) // teaches the server the scripts
	reader.fillPool(15)
	setter.fillPool(15)

	check(t, named.Switch(t.Context()))
	primary, demoted := named.Roles()
	newcomer := f.add()
	for _, id := range ids {
		f.update(newcomer, id, 5900)
		newcomer.want(id, 5900)
	}
	// Neither has had a heartbeat since the switch.
	for _, id := range ids {
		reader.want(id, 5900, viaRedis)
	}
	check(t, setter.cache.Set(setter.ctx, 0, f.origin.commit(0, 6900)))
	reader.want(0, 6900)

	f.settle()
	testbed.Eventually(t, "the subscriptions to move", func() bool { return subscribers(t, demoted) == 0 && subscribers(t, primary) == 3 })
	f.wantHealthy(1)
}

func TestPrimaryThatHasLostItsReplicasIsNotRead(t *testing.T) {
	t.Parallel()
	named, ctx := testbed.RunNamed(t), t.Context()
	old, replica := named.Roles()
	f := newFleet(t, named, 1, admit(tiered.AdmitNone))
	in := f.instances[0]
	f.origin.commit(1, 4900)
	in.want(1, 4900)
	in.want(1, 4900, viaRedis)
	check(t, replica.Lag(ctx))
	check(t, old.Admin().ConfigSet(ctx, "min-replicas-to-write", "1").Err())
	testbed.Eventually(t, "the primary to miss its replica", func() bool { return old.Admin().Del(ctx, "none").Err() != nil })

	// Each read asks once and goes to the origin. Connections are dropped by the clock, and not by the read.
	connections := func() int {
		n, err := strconv.Atoi(old.Admin().InfoMap(ctx, "stats").Item("Stats", "total_connections_received"))
		check(t, err)
		return n
	}
	before, began := connections(), time.Now()
	for range 200 {
		in.want(1, 4900, viaOrigin)
	}
	if made, allowed := connections()-before, 3+int(10*time.Since(began).Seconds()); made > allowed {
		t.Errorf("200 reads made %d connections, want at most %d", made, allowed)
	}
	if !in.logs.contains("NOREPLICAS") || in.logs.contains("Redis does not answer") {
		t.Error("want the refusal logged, and no breaker opened")
	}

	// It never learns that it has been replaced, and keeps its connections.
	check(t, named.Failover(ctx))
	f.update(f.add(), 1, 5900)
	testbed.Eventually(t, "the new primary to be read", func() bool {
		in.want(1, 5900)
		return in.get(1).Source == viaRedis
	})
}

func TestOneAddressOverManySlotsWorks(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) testbed.Redis{
		"no command may span slots": func(t *testing.T) testbed.Redis { return testbed.RunOneAddress(t) },
		"only MGET may":             func(t *testing.T) testbed.Redis { return testbed.RunGateway(t, testbed.CrossSlotScripts) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t)
			f := newFleet(t, r, 2, inGroups)
			a, b := f.pair()
			ids := f.origin.seed(50, 4900)
			a.wantMany(ids, allAt(ids, 4900))
			b.wantMany(ids, allAt(ids, 4900))
			equal(t, "loads", f.origin.loads(), 1)

			var writes []*future[struct{}]
			for _, id := range ids {
				row := f.origin.commit(id, 5900)
				writes = append(writes, laterErr(t, func() error { return a.cache.Invalidate(a.ctx, id, row.Version) }))
			}
			for _, write := range writes {
				write.must()
			}
			f.settle()
			b.wantMany(ids, allAt(ids, 5900))
			f.wantHealthy(1)
			equal(t, "Redis errors", a.cache.Stats().RedisErrors+b.cache.Stats().RedisErrors, 0)
			equal(t, "flushes", b.client.Stats().Flushes, 0)
			equal(t, "tokens under the name that a plain client uses", f.admin.Exists(a.ctx, "shop:#cache:product").Val(), 1)

			// The shards behind the address run side by side, so a message could overtake its tombstone.
			hold := a.proxy.HoldReplies(func(c testbed.Command) bool { return slices.Contains(c, recordKey(1)) })
			position := f.admin.Get(a.ctx, busKey).Val()
			write := laterErr(t, func() error { return a.cache.Delete(a.ctx, 1) })
			await(t, "the tombstone", hold.Reached)
			f.settle()
			equal(t, "the position before the tombstone is confirmed", f.admin.Get(a.ctx, busKey).Val(), position)
			hold.Release()
			write.must()
		})
	}
}

func TestProxyThatRoutesAScriptByItsFirstKeyIsRefused(t *testing.T) {
	t.Parallel()
	gateway := testbed.RunGateway(t, nil)
	f := newFleet(t, gateway, 0)
	ids := f.origin.seed(50, 4900)
	in := f.start()
	wantErrNaming(t, in.cache.DeleteMany(in.ctx, ids), "routes a script by its first key")
	wantErrNaming(t, in.client.WaitConnected(in.ctx), "routes a script by its first key", "Envoy")
	in.want(1, 4900, viaOrigin)
	for _, server := range gateway.Servers {
		equal(t, "records", len(server.Admin().Keys(t.Context(), "shop:product:*").Val()), 0)
	}
}

func TestServerThatForbidsTimeInScriptsIsRefusedByName(t *testing.T) {
	t.Parallel()
	t.Run("when it is called", func(t *testing.T) {
		in := newFleet(t, testbed.RunServer(t, "--rename-command", "TIME", ""), 0).start()
		wantErrNaming(t, in.client.WaitConnected(in.ctx), "refuses TIME in a script")
	})
	t.Run("at sight", func(t *testing.T) {
		in := newFleet(t, testbed.RunGateway(t, func(c testbed.Command) string {
			if c[0] == "eval" && strings.Contains(c[1], "'TIME'") {
				return "ERR this script is not allowed"
			}
			return ""
		}), 0).start()
		testbed.Eventually(t, "WaitConnected to name it", func() bool {
			ctx, cancel := context.WithTimeout(in.ctx, 100*time.Millisecond)
			defer cancel()
			return strings.Contains(fmt.Sprint(in.client.WaitConnected(ctx)), "TIME")
		})
	})
}

func TestServerWithoutGetExWorks(t *testing.T) {
	t.Parallel()
	server := testbed.RunServer(t, "--rename-command", "GETEX", "")
	f := newFleet(t, server, 2, inGroups)
	f.wantHealthy(1)
	check(t, f.admin.PExpire(t.Context(), busKey, 5*time.Minute).Err())
	f.settle()
	if life := f.admin.PTTL(t.Context(), busKey).Val(); life <= 5*time.Minute {
		t.Errorf("a heartbeat left the position %v", life)
	}
	equal(t, "whether it warns", f.instances[0].logs.contains("level=WARN"), false)
}

func TestFullRedisStoresNoFillOfABatch(t *testing.T) {
	t.Parallel()
	server := testbed.RunServer(t, "--maxmemory-policy", "noeviction")
	f := newFleet(t, server, 1, admit(tiered.AdmitNone))
	in, ids := f.instances[0], f.origin.seed(100, 4900)
	gate := f.origin.gateNext()
	read := later(t, func() (map[int]product, error) { return in.cache.GetMany(in.ctx, ids) })
	gate.wait()
	check(t, server.Admin().ConfigSet(t.Context(), "maxmemory", "1").Err())
	gate.open()
	equal(t, "rows", len(read.must()), len(ids))
	for _, id := range ids {
		if record := f.admin.Get(t.Context(), recordKey(id)).Val(); !strings.HasSuffix(record, "||;") {
			t.Fatalf("want a freed lease and no value, got %q", record)
		}
	}
}

func TestWaitConnectedOnAHealthyClusterLogsNothing(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testbed.RunCluster(t, false), 0)
	for range 5 {
		in := f.add(func(c *config) { c.Client.Proxy.Delay(10 * time.Millisecond) })
		equal(t, "log", in.logs.String(), "")
	}
}
