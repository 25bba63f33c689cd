package integration_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func faultAsUser(c *config) { c.Client.Username, c.Client.Password = "shop", "secret" }

func faultSetUser(t *testing.T, server *testbed.Server, rules string) {
	t.Helper()
	check(t, server.Admin().ACLSetUser(t.Context(), "shop", strings.Fields(rules)...).Err())
}

// faultDocumentedRules returns the rules of the nth ACL SETUSER in the docs.
func faultDocumentedRules(t *testing.T, n int) string {
	docs, err := os.ReadFile("../../docs/failure-modes.md")
	check(t, err)
	return string(regexp.MustCompile(`(?m)^ACL SETUSER shop (.*)$`).FindAllSubmatch(docs, -1)[n][1])
}

func TestFaultDocumentedACLIsEnough(t *testing.T) {
	t.Parallel()
	server := testbed.RunServer(t)
	faultSetUser(t, server, faultDocumentedRules(t, 0))
	f := newFleet(t, server, 2, faultAsUser, faultGrouped, func(c *config) { c.Client.DB = 3 })
	f.faultExercise(1)
	f.faultWantNothingDenied(server)
}

// faultWantNothingDenied also sees what a script shrugs off. go-redis's CLIENT commands are optional.
func (f *fleet) faultWantNothingDenied(servers ...*testbed.Server) {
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
	faultSetUser(t, server, "on >secret ~* +@all resetchannels")
	f := newFleet(t, server, 2, maxStaleness(faultBound), func(c *config) {
		if c.Index == 1 {
			faultAsUser(c)
		}
	})
	allowed, denied := f.pair()
	f.origin.commit(1, 0)
	for round, pair := range [][2]*instance{{allowed, denied}, {denied, allowed}, {allowed, denied}} {
		writer, reader := pair[0], pair[1]
		f.settle()
		reader.want(1, round)
		f.update(writer, 1, round+1)
		time.Sleep(faultBound)
		reader.want(1, round+1)
	}

	// Granting what the log asks for is all that it takes.
	grant := regexp.MustCompile(`ACL SETUSER <user> ([^"]+)`).FindStringSubmatch(denied.logs.String())
	if grant == nil {
		t.Fatal("the log does not say what to grant")
	}
	faultSetUser(t, server, grant[1])
	f.faultWantMessages(allowed, denied)
	f.faultWantMessages(denied, allowed)
}

// faultWantMessages waits until one instance's writes reach another as messages, and not only as flushes.
func (f *fleet) faultWantMessages(from, to *instance) {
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
	faultSetUser(t, server, "on >other ~* &* +@all")
	f := newFleet(t, server, 0, faultAsUser, faultGrouped)
	a, _ := f.start(), f.start()
	f.faultDefer(a, 1, 4900)
	a.want(1, 4900, tiered.SourceOrigin)
	testbed.Eventually(t, "the log to name the cause", func() bool { return a.logs.contains("WRONGPASS") })
	faultSetUser(t, server, ">secret")
	f.faultRecover()
	f.faultExercise(1)
}

func TestFaultFullRedisStillInvalidates(t *testing.T) {
	t.Parallel()
	server := testbed.RunServer(t, "--maxmemory-policy", "noeviction")
	f := newFleet(t, server, 2, faultGrouped)
	a, b := f.pair()
	setLimit := func(bytes string) { check(t, server.Admin().ConfigSet(t.Context(), "maxmemory", bytes).Err()) }
	f.origin.seed(20, 4900)
	for i, kind := range faultWrites {
		a.want(i, 4900)
		b.want(i, 4900)
		a.want(10+i, 4900)
		setLimit("1")
		b.want(10+i, 4900, tiered.SourceRedis)

		if err := kind.write(a, f.origin.commit(i, 5900)); err != nil {
			t.Fatalf("%s: %v", kind.name, err)
		}
		f.settle()
		a.want(i, 5900, tiered.SourceOrigin)
		b.want(i, 5900, tiered.SourceOrigin)
		b.want(i, 5900, tiered.SourceLocal)
		setLimit("0")
	}

	// The heartbeat can make the position too.
	setLimit("1")
	check(t, f.admin.Del(t.Context(), faultBusKey).Err())
	f.settle()
	for id := 15; id < 20; id++ {
		b.want(id, 4900, tiered.SourceOrigin)
	}
	if !b.logs.contains("OOM") || b.logs.contains("Redis does not answer") {
		t.Fatal("want the lack of memory logged, and no breaker opened")
	}
	setLimit("0")
	f.faultExercise(1)
}

func TestFaultEvictionBringsNoOldValueBack(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"allkeys-lru", "volatile-ttl", "allkeys-random"} {
		t.Run(policy, func(t *testing.T) {
			server := testbed.RunServer(t, "--maxmemory", "4mb", "--maxmemory-policy", policy)
			f := newFleet(t, server, 2, faultGrouped, unversioned)
			a, b := f.pair()
			ids, ballast := f.origin.seed(20, 0), strings.Repeat("x", 16<<10)
			for round := range 2 * len(faultWrites) {
				for i := range 100 {
					check(t, f.admin.Set(t.Context(), fmt.Sprint("ballast", round, i), ballast, 2*time.Hour).Err())
				}
				for _, id := range ids {
					check(t, faultWrites[round%len(faultWrites)].write(a, f.origin.commit(id, round)))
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
			f := newFleet(t, server, 2, faultGrouped)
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
			f.faultRecover()
			gate.open()
			late.must()
			b.want(1, 5900, tiered.SourceOrigin)
			b.want(2, 5900, tiered.SourceOrigin)
			f.faultExercise(1)
		})
	}
}

func TestFaultScriptFlushIsInvisible(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.faultExercise(1)
		flush := func() { check(t, f.admin.ScriptFlush(t.Context()).Err()) }
		for i, kind := range faultWrites {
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
	}, faultGrouped)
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
		for _, key := range []string{faultKey(1), "shop:#cache:product", "shop:#ns:all", faultBusKey} {
			for _, plant := range plants {
				spoil := func() {
					check(t, f.admin.Del(ctx, key).Err())
					check(t, plant(key).Err())
				}
				// A write meets it, and then a read does.
				spoil()
				price++
				check(t, faultWrites[price%len(faultWrites)].write(a, f.origin.commit(1, price)))
				spoil()
				f.settle()
				b.want(1, price)
				a.want(1, price, tiered.SourceRedis)
				if ttl := f.admin.TTL(ctx, key).Val(); ttl <= 0 {
					t.Fatalf("%s has the TTL %v", key, ttl)
				}
			}
		}
		equal(t, "Redis errors", a.cache.Stats().RedisErrors+b.cache.Stats().RedisErrors, 0)
	}, faultGrouped)
}
