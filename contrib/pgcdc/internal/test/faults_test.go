package pgcdc_test

import (
	"errors"
	"testing"
	"time"

	"github.com/nearcache/nearcache/contrib/pgcdc"
	"github.com/nearcache/nearcache/internal/test/pgtest"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// followImpatiently gives up on each write after a second.
func (w *world) followImpatiently(rules ...pgcdc.Rule) follower {
	opts := w.options(rules...)
	opts.RedisTimeout = 100 * time.Millisecond
	return w.start(opts).until("it is active", active)
}

func deferred(s pgcdc.Stats) bool { return errors.Is(s.Err, tiered.ErrDeferred) }

// awaitReport waits until the server has heard from the follower again.
func (w *world) awaitReport() {
	w.t.Helper()
	w.await("SELECT bool_or(reply_time > '" + w.sql("SELECT now()") + "') FROM pg_stat_replication WHERE application_name = 'pgcdc'")
}

func (w *world) wantSlotBefore(position string) {
	w.t.Helper()
	if w.sql(slotPassed(position)) != "f" {
		w.t.Fatal("the slot passed a change that Redis has not confirmed")
	}
}

func TestSlotWaitsForRedisAndLagIsReported(t *testing.T) {
	w := newWorld(t, products)
	w.watchEvery = 50 * time.Millisecond
	f := w.followImpatiently(productRule)
	rows := watchKeys(w, "product", five...)

	heal := w.proxy.Refuse()
	began := time.Now()
	after := w.commit(raise + "WHERE id = 1")
	committed := time.Now()
	w.sql("CREATE TABLE filler AS SELECT generate_series(1, 20000)")
	f.until("a write is deferred", deferred)
	f.until("the lag shows", func(s pgcdc.Stats) bool { return s.LagBytes > 1<<20 && s.RetainedBytes >= s.LagBytes })
	if least, lag := time.Since(committed), f.Stats().Lag; lag < least || lag > time.Since(began)+time.Millisecond {
		t.Fatalf("the lag is %v, %v after the commit", lag, least)
	}
	w.awaitReport()
	f.stop() // and its outbox is gone
	w.wantSlotBefore(after)
	rows.lost()

	heal()
	f = w.follow(productRule)
	w.change("")
	rows.lost(1)
	f.until("the lag is gone", func(s pgcdc.Stats) bool { return s.Lag == 0 && s.LagBytes < 1<<20 && s.Err == nil })
}

func TestRedisRestarts(t *testing.T) {
	w := newWorld(t, products)
	f := w.followImpatiently(productRule)
	rows := watchKeys(w, "product", five...)
	server := w.redis.(*testbed.Server)
	heal := w.proxy.Refuse()                         // or the slot could pass the snapshot's receipt
	check(t, server.Admin().Save(t.Context()).Err()) // so that it comes back with the old values

	server.Kill()
	heal()
	after := w.commit(raise + "WHERE id IN (1, 2); INSERT INTO products (id) SELECT generate_series(100, 10000)")
	f.until("a write is deferred", deferred)
	w.awaitReport()
	w.wantSlotBefore(after)
	check(t, server.Restart())
	w.change("")
	rows.lost(1, 2)
	w.wantFloor("10000", 1, false)
	check(t, f.Stats().Err)
}

func TestPostgresRestarts(t *testing.T) {
	w := newWorld(t, products)
	w.watchEvery = 50 * time.Millisecond
	f := w.followImpatiently(productRule)
	rows := watchKeys(w, "product", five...)

	for _, end := range []func(){w.pg.Stop, w.pg.Crash} {
		heal := w.proxy.Refuse() // a shutdown must not wait for Redis
		w.sql(raise + "WHERE id = 1")
		f.until("a write is deferred", deferred)
		w.sql(raise + "WHERE id = 2")
		end()
		f.until("it is disconnected", func(s pgcdc.Stats) bool { return !s.Active && s.Err != nil })
		heal()
		check(t, w.pg.Restart())
		w.change(raise + "WHERE id = 3")
		rows.lost(1, 2, 3)
	}
	w.wantFloor("2", 3, false)
	if s := f.Stats(); s.Clears != 1 || s.Err != nil {
		t.Fatalf("stats are %+v", s)
	}
}

func TestStartsBeforePostgres(t *testing.T) {
	w := newWorld(t, products)
	f := w.newFollower(w.options(productRule))
	w.prepare(f)
	w.pg.Stop()
	running := w.run(f).until("it reports the fault", func(s pgcdc.Stats) bool { return s.Err != nil })
	check(t, w.pg.Restart())
	running.until("it is active", active)
}

func TestNewOrLostSlotClears(t *testing.T) {
	w := newWorld(t, products+"CREATE TABLE filler (n int)", "max_slot_wal_keep_size = 32MB")
	rows, lists, other := watchKeys(w, "product", five...), watchLists(w, 0, "toys"), watchKeys(w, "other", 1)
	const switchLog = "INSERT INTO filler VALUES (1); SELECT pg_switch_wal();"
	for _, loss := range []string{
		"", // there has never been one
		"SELECT pg_drop_replication_slot('nearcache')",
		switchLog + switchLog + switchLog + switchLog + "CHECKPOINT",
	} {
		w.sql(loss)
		f := w.follow(productRule, listRule)
		w.change("")
		rows.lost(five...)
		lists.lost("toys")
		other.lost()
		w.change(raise + "WHERE id = 1")
		rows.lost(1)
		lists.lost("toys")
		f.stop()
		w.await("SELECT NOT bool_or(active) FROM pg_replication_slots")
	}
}

func TestPublicationDroppedAndMadeAgain(t *testing.T) {
	w := newWorld(t, products)
	w.watchEvery = time.Second
	f := w.follow(productRule)
	rows := watchKeys(w, "product", five...)

	w.sql("DROP PUBLICATION nearcache;" + raise + "WHERE id = 1")
	f.until("it asks for the publication", func(s pgcdc.Stats) bool {
		_, unfit := errors.AsType[*pgcdc.SetupError](s.Err)
		return unfit
	})
	w.prepare(f.Follower)
	f.until("it has cleared the cache", func(s pgcdc.Stats) bool { return s.Active && s.Clears > 1 })
	w.change(raise + "WHERE id = 2")
	rows.lost(five...)
	w.wantFloor("2", 2, false)
}

// The catalogs look the same before and after, and the role hears no warnings unless it asks.
func TestPublicationMissingForAMoment(t *testing.T) {
	w := newWorld(t, products+"ALTER ROLE postgres SET client_min_messages = error")
	opts := w.options(productRule)
	logs := w.logOf(&opts)
	f := w.start(opts).until("it is active", active)
	rows := watchKeys(w, "product", five...)
	w.change(raise + "WHERE id = 2")
	rows.lost(2)

	w.sql("ALTER PUBLICATION nearcache RENAME TO away;" + raise + "WHERE id = 1; ALTER PUBLICATION away RENAME TO nearcache")
	f.until("it has cleared the cache", func(s pgcdc.Stats) bool { return s.Active && s.Clears > 1 && s.Err == nil })
	w.change("")
	rows.lost(five...)
	if logs("cannot follow the log") == 0 || logs(`publication \"nearcache\"`) == 0 {
		t.Fatal("the missing publication was not reported")
	}
}

func TestStandbyTakesOver(t *testing.T) {
	w := newWorld(t, products)
	first, second := w.start(w.options(productRule)), w.start(w.options(productRule))
	testbed.Eventually(t, "one to follow and one to wait", func() bool {
		first, second = second, first
		return first.Stats().Active && second.Stats().Standby
	})
	rows := watchKeys(w, "product", five...)
	w.change(raise + "WHERE id = 1")
	rows.lost(1)
	if s := second.Stats(); s.Changes != 0 || s.Err != nil {
		t.Fatalf("the standby has %+v", s)
	}

	first.stop()
	w.change(raise + "WHERE id = 2")
	rows.lost(2)
	if s := second.Stats(); !s.Active || s.Standby || s.Changes != 1 {
		t.Fatalf("the former standby has %+v", s)
	}
}

func TestIdleTableKeepsNoLog(t *testing.T) {
	w := newWorld(t, products+"CREATE DATABASE elsewhere")
	w.follow(productRule)
	after := w.commit("CREATE TABLE busy AS SELECT generate_series(1, 20000);\n\\c elsewhere\nCREATE TABLE busy AS SELECT generate_series(1, 20000)")
	testbed.Eventually(t, "the slot to let go of the log", func() bool {
		return w.sql("CHECKPOINT; SELECT restart_lsn >= '"+after+"' FROM pg_replication_slots") == "t"
	})
}

// stuckCommit leaves a commit in the log but invisible, waiting for a synchronous standby, until release is called.
func (w *world) stuckCommit(script string) (release func()) {
	replica := pgtest.RunReplica(w.t, w.pg)
	w.sql("ALTER SYSTEM SET synchronous_standby_names = replica; SELECT pg_reload_conf()")
	w.await("SELECT bool_or(sync_state = 'sync') FROM pg_stat_replication")
	w.sql("CHECKPOINT") // the checkpointer, which turns the waiting on, has now read the setting
	replica.Stop()
	done := make(chan error, 1)
	go func() {
		_, err := w.pg.Psql(script)
		done <- err
	}()
	w.await("SELECT bool_or(wait_event = 'SyncRep') FROM pg_stat_activity")
	return func() {
		check(w.t, replica.Restart())
		check(w.t, <-done)
	}
}

func TestWaitsUntilACommitIsVisible(t *testing.T) {
	w := newWorld(t, products)
	f := w.follow(listRule)
	lists := watchLists(w, 0, "toys")

	release := w.stuckCommit(raise + "WHERE id = 1")
	f.until("it has held the commit for a while", func(s pgcdc.Stats) bool { return s.Lag > 300*time.Millisecond })
	if price := w.sql("SELECT price FROM products WHERE id = 1"); price != "0" {
		t.Fatalf("the commit is visible: price %s", price)
	}
	lists.lost() // were it dropped now, this read would fill it from the old row for good
	release()
	w.change("")
	lists.lost("toys")
}
