package integration_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func asUser(c *config) { c.Client.Username, c.Client.Password = "shop", "secret" }

func setUser(t *testing.T, server *testbed.Server, rules string) {
	t.Helper()
	check(t, server.Admin().ACLSetUser(t.Context(), "shop", strings.Fields(rules)...).Err())
}

// documentedRules returns the rules of the nth ACL SETUSER in the docs.
func documentedRules(t *testing.T, n int) string {
	docs, err := os.ReadFile("../../../docs/operating/servers.md")
	check(t, err)
	return string(regexp.MustCompile(`(?m)^ACL SETUSER shop (.*)$`).FindAllSubmatch(docs, -1)[n][1])
}

func TestFaultDocumentedACLIsEnough(t *testing.T) {
	t.Parallel()
	server := testbed.RunServer(t)
	setUser(t, server, documentedRules(t, 0))
	f := newFleet(t, server, 2, asUser, inGroups, func(c *config) { c.Client.DB = 3 })
	f.wantHealthy(1)
	f.wantNothingDenied(server)
}

// wantNothingDenied also sees what a script shrugs off. go-redis's CLIENT commands are optional.
func (f *fleet) wantNothingDenied(servers ...*testbed.Server) {
	f.t.Helper()
	for _, server := range servers {
		entries, err := server.Admin().ACLLog(f.t.Context(), 100).Result()
		check(f.t, err)
		for _, entry := range entries {
			if !strings.HasPrefix(entry.Object, "client") {
				f.t.Errorf("Redis denied the %s %s", entry.Reason, entry.Object)
			}
		}
	}
}

func TestFaultUserWithoutTheChannelKeepsTheBound(t *testing.T) {
	t.Parallel()
	server := testbed.RunServer(t)
	setUser(t, server, "on >secret ~* +@all resetchannels")
	f := newFleet(t, server, 2, maxStaleness(shortBound), func(c *config) {
		if c.Index == 1 {
			asUser(c)
		}
	})
	allowed, denied := f.pair()
	f.origin.commit(1, 0)
	for round, pair := range [][2]*instance{{allowed, denied}, {denied, allowed}, {allowed, denied}} {
		writer, reader := pair[0], pair[1]
		f.settle()
		reader.want(1, round)
		f.update(writer, 1, round+1)
		time.Sleep(shortBound)
		reader.want(1, round+1)
	}

	// Granting what the log asks for is all that it takes.
	grant := regexp.MustCompile(`ACL SETUSER <user> ([^"]+)`).FindStringSubmatch(denied.logs.String())
	if grant == nil {
		t.Fatal("the log does not say what to grant")
	}
	setUser(t, server, grant[1])
	f.wantMessages(allowed, denied)
	f.wantMessages(denied, allowed)
}

// wantMessages waits until one instance's writes reach another as messages, and not only as flushes.
func (f *fleet) wantMessages(from, to *instance) {
	f.t.Helper()
	heard := newGate(f.t)
	defer to.client.Observe(tiered.Hooks{Heard: func(time.Duration) { heard.reach() }})()
	testbed.Eventually(f.t, "a message to arrive", func() bool {
		_ = from.cache.Delete(from.ctx, -1) // one that is deferred counts too
		select {
		case <-heard.reached:
			return true
		default:
			return false
		}
	})
}

func TestFaultWrongPasswordFailsNoRead(t *testing.T) {
	t.Parallel()
	server := testbed.RunServer(t)
	setUser(t, server, "on >other ~* &* +@all")
	f := newFleet(t, server, 0, asUser, inGroups)
	a, _ := f.start(), f.start()
	f.deferUpdate(a, 1, 4900)
	a.want(1, 4900, viaOrigin)
	testbed.Eventually(t, "the log to name the cause", func() bool { return a.logs.contains("WRONGPASS") })
	setUser(t, server, ">secret")
	f.heal()
	f.wantHealthy(1)
}

func TestFaultFullRedisStillInvalidates(t *testing.T) {
	t.Parallel()
	server := testbed.RunServer(t, "--maxmemory-policy", "noeviction")
	f := newFleet(t, server, 2, inGroups)
	a, b := f.pair()
	setLimit := func(bytes string) { check(t, server.Admin().ConfigSet(t.Context(), "maxmemory", bytes).Err()) }
	f.origin.seed(25, 4900)
	for i, kind := range allWrites {
		a.want(i, 4900)
		b.want(i, 4900)
		a.want(10+i, 4900)
		setLimit("1")
		b.want(10+i, 4900, viaRedis)

		if err := kind.write(a, f.origin.commit(i, 5900)); err != nil {
			t.Fatalf("%s: %v", kind.name, err)
		}
		f.settle()
		a.want(i, 5900, viaOrigin)
		b.want(i, 5900, viaOrigin)
		b.want(i, 5900, viaLocal)
		setLimit("0")
	}

	// The heartbeat can make the position too.
	setLimit("1")
	check(t, f.admin.Del(t.Context(), busKey).Err())
	f.settle()
	for id := 20; id < 25; id++ {
		b.want(id, 4900, viaOrigin)
	}
	if !b.logs.contains("OOM") || b.logs.contains("Redis does not answer") {
		t.Fatal("want the lack of memory logged, and no breaker opened")
	}
	setLimit("0")
	f.wantHealthy(1)
}

func TestFaultEvictionBringsNoOldValueBack(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"allkeys-lru", "volatile-ttl", "allkeys-random"} {
		t.Run(policy, func(t *testing.T) {
			server := testbed.RunServer(t, "--maxmemory", "4mb", "--maxmemory-policy", policy)
			f := newFleet(t, server, 2, inGroups, unversioned)
			a, b := f.pair()
			ids, ballast := f.origin.seed(20, 0), strings.Repeat("x", 16<<10)
			for round := range 2 * len(allWrites) {
				for i := range 100 {
					check(t, f.admin.Set(t.Context(), fmt.Sprint("ballast", round, i), ballast, 2*time.Hour).Err())
				}
				for _, id := range ids {
					check(t, allWrites[round%len(allWrites)].write(a, f.origin.commit(id, round)))
				}
				f.settle()
				for _, id := range ids {
					b.want(id, round)
					a.want(id, round)
				}
			}
			if stats := server.Admin().Info(t.Context(), "stats").Val(); strings.Contains(stats, "evicted_keys:0\r") {
				t.Fatal("nothing was evicted")
			}
		})
	}
}

func TestFaultRedisThatLosesEverythingRevivesNothing(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*testing.T, *testbed.Server){
		"FLUSHALL": func(t *testing.T, s *testbed.Server) { check(t, s.Admin().FlushAll(t.Context()).Err()) },
		"restart":  func(t *testing.T, s *testbed.Server) { check(t, s.Restart()) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testbed.RunServer(t)
			f := newFleet(t, server, 2, inGroups)
			a, b := f.pair()
			f.origin.seed(3, 4900)
			b.want(1, 4900)
			gate := f.origin.gateNext()
			late := b.getLater(2)
			gate.wait()

			// B misses two writes, and Redis then forgets their tombstones and the position.
			heal := b.proxy.Deafen()
			f.update(a, 1, 5900)
			f.update(a, 2, 5900)
			testbed.Eventually(t, "both messages to be lost", func() bool { return b.proxy.Counts().Messages == 2 })
			lose(t, server)
			heal()
			f.heal()
			gate.open()
			late.must()
			b.want(1, 5900, viaOrigin)
			b.want(2, 5900, viaOrigin)
			f.wantHealthy(1)
		})
	}
}

func TestFaultScriptFlushIsInvisible(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.wantHealthy(1)
		flush := func() { check(t, f.admin.ScriptFlush(t.Context()).Err()) }
		for i, kind := range allWrites {
			flush()
			check(t, kind.write(a, f.origin.commit(1, i)))
			f.settle()
			flush()
			b.want(1, i)
		}
		for _, in := range f.instances {
			equal(t, "Redis errors", in.cache.Stats().RedisErrors, 0)
			equal(t, "flushes", in.client.Stats().Flushes, 0)
		}
	}, inGroups)
}

func TestFaultForeignValuesAreRepaired(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		ctx, price := t.Context(), 0
		a, b := f.pair()
		plants := []func(key string) redis.Cmder{
			func(key string) redis.Cmder { return f.admin.HSet(ctx, key, "price", 1) },
			func(key string) redis.Cmder { return f.admin.RPush(ctx, key, "x") },
		}
		for _, text := range []string{"", `{"id":1,"price":-1,"version":99}`, "nc1|", "\xff\x00", "nc1||||||||;0,v,1.0,9999999999999,,zz,99:short"} {
			plants = append(plants, func(key string) redis.Cmder { return f.admin.Set(ctx, key, text, 0) })
		}
		for _, key := range []string{recordKey(1), "shop:#cache:product", "shop:#ns:all", busKey} {
			for _, plant := range plants {
				spoil := func() {
					check(t, f.admin.Del(ctx, key).Err())
					check(t, plant(key).Err())
				}
				// A write meets it, and then a read does.
				spoil()
				price++
				check(t, allWrites[price%len(allWrites)].write(a, f.origin.commit(1, price)))
				spoil()
				f.settle()
				b.want(1, price)
				a.want(1, price, viaRedis)
				if ttl := f.admin.TTL(ctx, key).Val(); ttl <= 0 {
					t.Fatalf("%s has the TTL %v", key, ttl)
				}
			}
		}
		equal(t, "Redis errors", a.cache.Stats().RedisErrors+b.cache.Stats().RedisErrors, 0)
	}, inGroups)
}
