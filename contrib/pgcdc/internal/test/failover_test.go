package pgcdc_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/contrib/pgcdc"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// leastACL is the one that docs/operating/servers.md gives.
const leastACL = "ACL SETUSER shop on >secret ~shop:* resetchannels &shop:#bus:* -@all +mget +get +getex +getrange +set " +
	"+del +pttl +pexpire +time +eval +evalsha +publish +subscribe +select +cluster|slots +cluster|shards +asking +command"

func do(t *testing.T, s *testbed.Server, command string) {
	t.Helper()
	var args []any
	for word := range strings.FieldsSeq(command) {
		args = append(args, word)
	}
	check(t, s.Admin().Do(t.Context(), args...).Err())
}

// topology is a Redis in which the shard of product 1 can fail over.
type topology struct {
	redis            testbed.Redis
	servers          []*testbed.Server
	primary, replica *testbed.Server
	promote          func()
	mode, url        string // for the command
}

func oneName(t *testing.T) topology {
	n := testbed.RunNamed(t)
	return topology{redis: n, servers: n.Servers, primary: n.Servers[0], replica: n.Servers[1], promote: func() { check(t, n.Failover(t.Context())) }}
}

func sentinel(t *testing.T) topology {
	s := testbed.RunSentinel(t)
	return topology{
		redis: s, servers: s.Servers, primary: s.Servers[0], replica: s.Servers[1], promote: func() { check(t, s.Failover(t.Context())) },
		mode: "sentinel", url: "redis://" + s.Sentinels[0].Addr() + "?username=shop&password=secret&master_name=" + testbed.MasterName,
	}
}

func cluster(t *testing.T) topology {
	c := testbed.RunCluster(t, true)
	shard, err := c.ShardOf(t.Context(), "shop:product:1")
	check(t, err)
	return topology{
		redis: c, servers: c.Servers, primary: c.Servers[shard], replica: c.Servers[testbed.Shards+shard],
		promote: func() { check(t, c.Failover(t.Context(), shard)) },
		mode:    "cluster", url: "redis://shop:secret@" + c.Servers[(shard+1)%testbed.Shards].Addr(),
	}
}

type failover struct {
	*world
	topology
}

func newFailover(t *testing.T, start func(*testing.T) topology) failover {
	t.Parallel()
	top := start(t)
	for _, s := range top.servers {
		do(t, s, leastACL)
	}
	w := newWorldOn(t, top.redis, products)
	w.login = testbed.ClientOptions{Username: "shop", Password: "secret"}
	return failover{w, top}
}

// fillAndStrand fills the cache, lets the replica have that, and then nothing more.
func (f failover) fillAndStrand() {
	watchKeys(f.world, "product", five...)
	check(f.t, f.client.Close()) // so that only a follower can repair anything
	check(f.t, f.replica.CatchUp(f.t.Context(), f.primary))
	check(f.t, f.replica.Lag(f.t.Context()))
}

// loseWrite fails over, and shows that the old value is back. The follower must be unable to write.
func (f failover) loseWrite() {
	f.primary.Kill()
	f.promote()
	testbed.Eventually(f.t, "the old value to be back", func() bool {
		return strings.HasSuffix(f.replica.Admin().Get(f.t.Context(), "shop:product:1").Val(), ":true")
	})
}

// rows is what a new instance finds.
func (f failover) rows() witness[int] {
	f.connect()
	check(f.t, f.client.WaitConnected(f.t.Context()))
	return attach(f.world, tiered.CacheOptions[int, bool]{Name: "product"}, five...)
}

func TestFailoverLosesNoChange(t *testing.T) {
	for _, c := range []struct {
		name          string
		start         func(*testing.T) topology
		dies, longLag bool
	}{
		{"one name", oneName, false, false},
		{"one name", oneName, true, false},
		{"one name", oneName, false, true},
		{"one name", oneName, true, true},
		{"sentinel", sentinel, false, false},
		{"cluster", cluster, false, false},
		{"cluster", cluster, true, true},
	} {
		t.Run(fmt.Sprintf("%s,dies=%v,longLag=%v", c.name, c.dies, c.longLag), func(t *testing.T) {
			w := newFailover(t, c.start)
			if !c.longLag {
				w.holdBack = time.Hour
			}
			f := w.follow(productRule)
			w.fillAndStrand()
			after := w.commit(raise + "WHERE id = 1")
			f.until("Redis has confirmed the write", func(s pgcdc.Stats) bool { return s.Changes == 1 })
			if c.longLag {
				w.await(slotPassed(after))
			}
			heal := w.proxy.Refuse()
			if c.dies {
				f.stop()
			}
			w.loseWrite()
			heal()

			changes, clears := f.Stats().Changes, f.Stats().Clears
			if c.dies {
				f, changes, clears = w.follow(productRule), 0, 0
			}
			if c.longLag {
				f.until("it has cleared the cache", func(s pgcdc.Stats) bool { return s.Clears > clears })
				w.rows().lost(five...)
				return
			}
			f.until("it has repeated the change", func(s pgcdc.Stats) bool { return s.Changes > changes })
			w.rows().lost(1) // and the rest stay warm
			w.wantFloor("1", 2, false)
			if s := f.Stats(); s.Clears != clears || (s.Replays == 0) != c.dies {
				t.Fatalf("stats are %+v", s)
			}
		})
	}
}

// The command runs with its default timing, and gets SIGKILL as the primary does.
func TestKillAtAFailoverLosesNoChange(t *testing.T) {
	t.Parallel()
	testbed.RequireServer(t)
	binary := build(t)
	for name, start := range map[string]func(*testing.T) topology{"sentinel": sentinel, "cluster": cluster} {
		t.Run(name, func(t *testing.T) {
			w := newFailover(t, start)
			c := w.configure(binary, w.mode, w.url)
			first := c.start().until("pgcdc_active 1")
			w.fillAndStrand()
			w.sql(raise + "WHERE id = 1")
			first.until("pgcdc_changes_total 1")
			w.awaitReport() // which would let the slot pass, were it not held back
			first.kill()
			w.loseWrite()

			c.start()
			w.await(slotPassed(w.commit("")))
			if dropped := w.rows().dropped(); !slices.Contains(dropped, 1) {
				t.Fatalf("dropped %v", dropped)
			}
		})
	}
}

// The old primary lives, keeps the follower's connections, and confirms its writes until it is demoted.
func TestFailoverWithConnectionsLeftOpen(t *testing.T) {
	w := newFailover(t, oneName)
	w.holdBack = time.Hour
	f := w.follow(productRule)
	w.fillAndStrand()
	w.sql(raise + "WHERE id = 1")
	f.until("Redis has confirmed the write", func(s pgcdc.Stats) bool { return s.Changes == 1 })
	w.promote()
	check(t, w.world.redis.(*testbed.Named).Settle(t.Context()))
	f.until("it has repeated the change", func(s pgcdc.Stats) bool { return s.Changes > 1 })
	w.rows().lost(1)
}

func isReceipt(c testbed.Command) bool { return strings.Contains(strings.Join(c, " "), "#pgcdc") }

// The replica has the last receipt, so only its being another server shows that it may lack the write.
func TestFailoverBetweenTwoReceipts(t *testing.T) {
	w := newFailover(t, oneName)
	f := w.follow(productRule)
	hold := w.proxy.HoldRequests(isReceipt)
	<-hold.Reached
	w.fillAndStrand()
	w.sql(raise + "WHERE id = 1")
	f.until("Redis has confirmed the write", func(s pgcdc.Stats) bool { return s.Changes == 1 })
	heal := w.proxy.Refuse()
	w.loseWrite()
	hold.Release()
	heal()

	w.await(slotPassed(w.commit("")))
	w.rows().lost(1)
	if s := f.Stats(); s.Replays != 1 || s.Changes != 2 {
		t.Fatalf("stats are %+v", s)
	}
}

// These clears are not in the log, so reading it again does not repeat them.
func TestFailoverLosesNoClear(t *testing.T) {
	for name, script := range map[string]string{
		"a new slot": "SELECT pg_drop_replication_slot('nearcache')",
		"a rewrite":  "ALTER TABLE products ALTER price TYPE int USING price + 1",
	} {
		t.Run(name, func(t *testing.T) {
			w := newFailover(t, oneName)
			w.holdBack = time.Hour
			w.follow(productRule).stop()
			w.await("SELECT NOT bool_or(active) FROM pg_replication_slots")
			w.fillAndStrand()
			w.sql(script)
			w.follow(productRule).until("it has cleared the cache", func(s pgcdc.Stats) bool { return s.Clears == 1 }).stop()
			w.loseWrite()
			w.follow(productRule)
			w.rows().lost(five...)
		})
	}
}

func (w *world) receiptKeys(servers ...*testbed.Server) (keys []string) {
	for _, s := range servers {
		found, err := s.Admin().Keys(w.t.Context(), "shop:#pgcdc:*").Result()
		check(w.t, err)
		keys = append(keys, found...)
	}
	return keys
}

func TestWhatBefallsAReceipt(t *testing.T) {
	w := newWorld(t, products)
	server := w.redis.(*testbed.Server)
	f := w.follow(productRule)
	rows := watchKeys(w, "product", five...)
	key := w.receiptKeys(server)[0]
	if life := server.Admin().TTL(t.Context(), key).Val(); life <= 0 {
		t.Fatalf("the receipt lives %v", life)
	}
	old := server.Admin().Get(t.Context(), key).Val()

	for _, harmless := range []string{"DEL " + key, "SET " + key + " foreign", "CONFIG SET maxmemory 1"} {
		do(t, server, harmless)
		w.change(raise + "WHERE id = 1")
		do(t, server, "CONFIG SET maxmemory 0")
		rows.lost(1)
	}
	if s := f.Stats(); s.Replays != 0 || s.Clears != 1 {
		t.Fatalf("stats are %+v", s)
	}

	do(t, server, "SET "+key+" "+old) // as when the same process loads an older copy of the data
	f.until("it has cleared the cache", func(s pgcdc.Stats) bool { return s.Clears == 2 })
	w.change("")
	rows.lost(five...)

	f.stop()
	do(t, server, "DEL "+key) // as if Redis had evicted it
	w.follow(productRule)
	w.change("")
	rows.lost(five...)
}

func TestReshardingClearsNothing(t *testing.T) {
	t.Parallel()
	c := testbed.RunCluster(t, false)
	w := newWorldOn(t, c, products)
	f := w.follow(productRule)
	watchKeys(w, "product", 1)
	keys := w.receiptKeys(c.Servers...)
	if len(keys) != testbed.Shards {
		t.Fatalf("the receipts are %v", keys)
	}
	slot, err := c.SlotOf(t.Context(), keys[0])
	check(t, err)
	check(t, c.MoveSlots(t.Context(), 1, slot))
	testbed.Eventually(t, "the shard to have a receipt again", func() bool { return len(w.receiptKeys(c.Servers[0])) > 0 })
	w.change(raise + "WHERE id = 1")
	w.wantFloor("1", 2, false)
	if s := f.Stats(); s.Clears != 1 {
		t.Fatalf("stats are %+v", s)
	}
}

func TestReceiptsAreSpreadBehindOneAddress(t *testing.T) {
	t.Parallel()
	server := testbed.RunOneAddress(t)
	w := newWorldOn(t, server, products)
	w.follow(productRule)
	w.change(raise + "WHERE id = 1")

	sixteenths := map[int64]bool{}
	for _, key := range w.receiptKeys(server) {
		sixteenths[server.Admin().ClusterKeySlot(t.Context(), key).Val()/(testbed.Slots/16)] = true
	}
	if len(sixteenths) != 16 {
		t.Fatalf("only %d sixteenths of the slots have a receipt", len(sixteenths))
	}
}
