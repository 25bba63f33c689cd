package pgcdc_test

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/nearcache/nearcache/contrib/pgcdc"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func TestEachKindOfChange(t *testing.T) {
	testEachKindOfChange(newWorld(t, products))
}

func TestEachKindOfChangeOnCluster(t *testing.T) {
	t.Parallel()
	testEachKindOfChange(newWorldOn(t, testbed.RunCluster(t, false), products))
}

func testEachKindOfChange(w *world) {
	f := w.follow(productRule, listRule)
	rows, lists := watchKeys(w, "product", 1, 2, 3, 4, 5, 6, 7), watchLists(w, 0, "toys", "books", "")

	w.change(raise + "WHERE id = 1")
	rows.lost(1)
	lists.lost("toys")
	w.wantFloor("1", 2, false)

	w.change("INSERT INTO products VALUES (6, 0, 'books', 9223372036854775807)")
	rows.lost(6)
	lists.lost("books")
	w.wantFloor("6", 1<<63-1, false)

	w.change("DELETE FROM products WHERE id = 1")
	rows.lost(1)
	lists.lost("toys")
	w.wantFloor("1", 2, true)

	w.change("UPDATE products SET id = 7, category = 'books', version = 5 WHERE id = 2")
	rows.lost(2, 7)
	lists.lost("toys", "books")
	w.wantFloor("2", 1, true)
	w.wantFloor("7", 5, false)

	w.change("UPDATE products SET category = NULL, version = CASE id WHEN 3 THEN -1 END WHERE id IN (3, 4)")
	rows.lost(3, 4)
	lists.lost("toys", "")

	w.change("TRUNCATE products")
	rows.lost(rows.keys...)
	lists.lost(lists.keys...)
	if s := f.Stats(); s.Changes != 7 || s.Clears != 4 || s.Lag != 0 || s.Err != nil {
		w.t.Fatalf("stats are %+v", s)
	}
}

func TestOnlyCommittedChangesAct(t *testing.T) {
	w := newWorld(t, products, "max_prepared_transactions = 1")
	w.follow(productRule)
	rows := watchKeys(w, "product", five...)

	w.change("BEGIN;" + raise + "; ROLLBACK; BEGIN;" + raise + "WHERE id = 1; PREPARE TRANSACTION 'later'")
	rows.lost()
	w.change("BEGIN;" + raise + "WHERE id = 2; SAVEPOINT s;" + raise + "WHERE id = 3; ROLLBACK TO s;" + raise + "WHERE id = 4; COMMIT")
	rows.lost(2, 4)
	w.change("COMMIT PREPARED 'later'")
	rows.lost(1)
}

func TestSeveralChangesToOneRow(t *testing.T) {
	w := newWorld(t, products)
	w.follow(productRule)
	rows := watchKeys(w, "product", five...)

	w.change(`BEGIN;` + strings.Repeat(raise+"WHERE id IN (1, 2);", 3) + `
		DELETE FROM products WHERE id IN (2, 3, 4);
		INSERT INTO products (id, version) VALUES (3, 2), (4, 1);
		COMMIT`)
	rows.lost(1, 2, 3, 4)
	w.wantFloor("1", 4, false)
	w.wantFloor("2", 4, true)
	w.wantFloor("3", 2, false)
	w.wantFloor("4", 1, false) // made again at its old version, and not fenced off
}

// No floor stops a replica's old row if the version stayed as it was, so ReplicaLag must.
func TestVersionThatDoesNotGrowIsAWriteWithoutOne(t *testing.T) {
	w := newWorld(t, products)
	rule := productRule
	rule.ReplicaLag = time.Hour
	w.follow(rule)
	w.change("")
	w.connect() // an instance that has not heard the new slot's clear
	cache, err := tiered.NewCache(w.client, tiered.CacheOptions[int, int64]{
		Name: "product", Scope: tiered.ScopeGlobal, TTL: 24 * time.Hour, ReplicaLag: time.Hour,
		Load: func(context.Context, int) (int64, error) { return 2, nil }, Version: func(v int64) int64 { return v },
	})
	check(t, err)
	// The token remembers the new slot's clear, which is a write without a version too.
	check(t, w.redis.(*testbed.Server).Admin().Del(t.Context(), "shop:#cache:product").Err())
	for id, script := range map[int]string{
		1: "UPDATE products SET price = 9 WHERE id = 1",
		2: "BEGIN; DELETE FROM products WHERE id = 2; INSERT INTO products (id) VALUES (2); COMMIT",
		3: raise + "WHERE id = 3",
	} {
		w.change(script)
		_, err = cache.Get(t.Context(), id)
		check(t, err)
		info, err := w.client.Inspect(t.Context(), "product", "", fmt.Sprint(id))
		check(t, err)
		if guarded := info.Redis.ExpiresIn <= time.Hour; guarded == strings.HasPrefix(script, raise) {
			t.Errorf("after %s, the value lives %v", script, info.Redis.ExpiresIn)
		}
	}
}

func TestKeysAreSpelledAsTheCacheSpellsThem(t *testing.T) {
	w := newWorld(t, `
		CREATE DOMAIN flag AS bool; CREATE DOMAIN strict_flag AS flag NOT NULL; CREATE TYPE mood AS ENUM ('so so');
		CREATE SCHEMA "Odd one";
		CREATE TABLE "Odd one"."It's" (
			n smallint, "Text" text, yes bool, no strict_flag, id uuid, code char(5), raw bytea, day date, m mood, ip inet, absent int);
		ALTER ROLE postgres SET datestyle = German; ALTER ROLE postgres SET bytea_output = escape;
		ALTER ROLE postgres SET client_encoding = LATIN1;`)
	rule := func(cache string, key ...string) pgcdc.Rule {
		return pgcdc.Rule{Table: "Odd one.It's", Cache: cache, Key: key}
	}
	opts := w.options(rule("composite", "n", "Text", "yes", "no", "raw", "day", "m", "ip"), rule("uuid", "id"),
		rule("bytes", "{id|hex}"), rule("char", "code"), rule("custom", "{{{n}}}:{m}"), rule("null", "absent"), rule("whole"))
	opts.Publication, opts.Slot = `it's "mine", too`, "1st"
	w.start(opts).until("it is active", active)

	type composite struct {
		n         int16
		text      string
		yes, no   bool
		raw       [2]byte
		day, mood string
		ip        netip.Addr
	}
	text := "é:{%}#" + strings.Repeat("long", 200)
	key := composite{-7, text, true, false, [2]byte{0xab, 0}, "2026-01-31", "so so", netip.MustParseAddr("2001:db8::1")}
	const id = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
	idBytes := [16]byte{0xa0, 0xee, 0xbc, 0x99, 0x9c, 0x0b, 0x4e, 0xf8, 0xbb, 0x6d, 0x6b, 0xb9, 0xbd, 0x38, 0x0a, 0x11}
	composites, uuids, bytes := watchKeys(w, "composite", key, composite{}), watchKeys(w, "uuid", id, ""), watchKeys(w, "bytes", idBytes, [16]byte{})
	chars, nulls, whole := watchKeys(w, "char", "ab", "ab ", "ab   "), watchKeys(w, "null", ""), watchKeys(w, "whole", 1)
	custom := watch(w, tiered.CacheOptions[int, bool]{Name: "custom", Key: func(n int) string { return fmt.Sprintf("{%d}:so so", n) }}, -7, 7)

	after := w.commit(`SET client_encoding = UTF8; INSERT INTO "Odd one"."It's" VALUES
		(-7, '` + text + `', true, false, '` + strings.ToUpper(id) + `', 'ab', '\xAB00', '2026-01-31', 'so so', '2001:DB8::1', NULL)`)
	w.await("SELECT confirmed_flush_lsn >= '" + after + "' FROM pg_replication_slots WHERE slot_name = '1st'")
	check(t, w.client.WaitConnected(t.Context()))
	composites.lost(key)
	uuids.lost(id)
	bytes.lost(idBytes)
	chars.lost("ab", "ab   ")
	custom.lost(-7)
	nulls.lost()
	whole.lost(1)
}

func TestTenants(t *testing.T) {
	w := newWorld(t, products+"ALTER TABLE products ADD tenant text DEFAULT 'a'")
	rowRule, listsRule := productRule, listRule
	rowRule.Tenant, listsRule.Tenant = "tenant", "tenant"
	w.follow(rowRule, listsRule)
	a := watch(w, tiered.CacheOptions[int, bool]{Name: "product", Scope: tiered.ScopeTenant}, 1, 2)
	aLists := watchLists(w, tiered.ScopeTenant, "toys")
	b, bLists := a.of("b:{1}"), aLists.of("b:{1}")

	w.change(raise + "WHERE id = 1")
	a.lost(1)
	aLists.lost("toys")
	b.lost()
	bLists.lost()

	w.change("UPDATE products SET tenant = 'b:{1}' WHERE id = 2")
	a.lost(2)
	aLists.lost("toys")
	b.lost(2)
	bLists.lost("toys")

	w.change("INSERT INTO products (id, tenant) VALUES (9, NULL)")
	a.lost(1, 2)
	b.lost(1, 2)
}

func TestLargeValuesThatDidNotChange(t *testing.T) {
	for name, identity := range map[string]string{"primary key": "DEFAULT", "full": "FULL"} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, `
				CREATE TABLE pages (url text PRIMARY KEY, body text, hits int);
				ALTER TABLE pages ALTER url SET STORAGE EXTERNAL, ALTER body SET STORAGE EXTERNAL, REPLICA IDENTITY `+identity+`;
				INSERT INTO pages VALUES (repeat('u', 2500), repeat('b', 100000), 0), ('short', repeat('b', 100000), 0), ('other', '', 0)`)
			w.follow(pgcdc.Rule{Table: "pages", Cache: "page", Key: []string{"url"}})
			long := strings.Repeat("u", 2500)
			pages := watchKeys(w, "page", long, "short", "other", "new")
			w.change("UPDATE pages SET hits = 1 WHERE url <> 'other'")
			pages.lost(long, "short")
			w.change("UPDATE pages SET url = 'new' WHERE url LIKE 'u%'")
			pages.lost(long, "new")
		})
	}
}

const partitions = `
	CREATE TABLE products (id bigint, price int DEFAULT 0, category text, version bigint DEFAULT 1) PARTITION BY LIST (category);
	CREATE TABLE toys PARTITION OF products FOR VALUES IN ('toys') PARTITION BY HASH (id);
	CREATE TABLE all_toys PARTITION OF toys FOR VALUES WITH (MODULUS 1, REMAINDER 0);
	CREATE TABLE books (version bigint, category text, price int, id bigint);
	ALTER TABLE products ATTACH PARTITION books FOR VALUES IN ('books');
	INSERT INTO products (id, category) VALUES (1, 'toys'), (2, 'toys'), (3, 'books');`

func TestPartitions(t *testing.T) {
	w := newWorld(t, partitions+"CREATE PUBLICATION nearcache FOR TABLE products")
	opts := w.options(productRule, listRule)
	logs := w.logOf(&opts)
	w.start(opts).until("it is active", active)
	if logs("a new partition refuses updates") == 0 {
		t.Error("no warning of a published parent with no primary key")
	}
	rows, lists := watchKeys(w, "product", five...), watchLists(w, 0, "toys", "books", "games")

	w.change(raise + "WHERE id IN (1, 3)")
	rows.lost(1, 3)
	lists.lost("toys", "books")

	w.change("UPDATE products SET category = 'books' WHERE id = 2")
	rows.lost(2)
	lists.lost("toys", "books")
	w.wantFloor("2", 1, false)

	w.sql("CREATE TABLE games PARTITION OF products FOR VALUES IN ('games'); ALTER TABLE games REPLICA IDENTITY FULL")
	w.change("INSERT INTO products (id, category) VALUES (4, 'games')")
	rows.lost(4)
	lists.lost("games")

	w.change("TRUNCATE books")
	rows.lost(five...)
}

func TestNewPartitionOutsideThePublicationClears(t *testing.T) {
	w := newWorld(t, partitions)
	w.watchEvery = 50 * time.Millisecond
	f := w.follow(productRule)
	rows := watchKeys(w, "product", five...)
	for _, script := range []string{
		"CREATE TABLE games PARTITION OF products FOR VALUES IN ('games')",
		"INSERT INTO products (id, category) VALUES (4, 'games')",
		raise + "WHERE id = 4",
	} {
		before := f.Stats().Clears
		w.sql(script)
		f.until(script, func(s pgcdc.Stats) bool {
			return s.Clears > before && strings.Contains(fmt.Sprint(s.Err), "ADD TABLE ONLY public.games")
		})
		check(t, w.client.WaitConnected(t.Context()))
		rows.lost(five...)
	}
	w.prepare(f.Follower)
	w.change(raise + "WHERE id = 4")
	w.wantFloor("4", 3, false)
}

func TestWhatChangedWhileNoFollowerRanClears(t *testing.T) {
	w := newWorld(t, products+"CREATE TABLE other (id int PRIMARY KEY)")
	rules := []pgcdc.Rule{productRule, {Table: "other", Cache: "other", Key: []string{"id"}}}
	w.follow(rules...).stop()
	rows, other, lists := watchKeys(w, "product", five...), watchKeys(w, "other", 1), watchLists(w, 0, "toys")

	w.sql("CREATE INDEX ON products (price); ANALYZE; ALTER TABLE other ALTER id TYPE int USING id + 1")
	w.follow(append(rules, listRule)...)
	w.change("")
	rows.lost()
	other.lost(1)
	lists.lost("toys") // its rule is new
}

func TestSchemaChangesInTheLog(t *testing.T) {
	w := newWorld(t, products)
	w.follow(listRule, productRule)
	rows, lists := watchKeys(w, "product", five...), watchLists(w, 0, "toys", "books")

	w.change(raise + "WHERE id = 1; ALTER TABLE products DROP price, ADD price int;" + raise + "WHERE id = 2")
	rows.lost(1, 2)
	lists.lost("toys")
	w.wantFloor("2", 2, false)

	w.change("ALTER TABLE products RENAME category TO shelf;" + raise + "WHERE id = 3")
	rows.lost(3)
	lists.lost("toys", "books")

	w.change("ALTER TABLE products RENAME shelf TO category; ALTER TABLE products REPLICA IDENTITY DEFAULT; DELETE FROM products WHERE id = 4")
	rows.lost(five...)
	lists.lost("toys", "books")

	w.change("ALTER TABLE products REPLICA IDENTITY FULL;" + raise + "WHERE id = 5")
	rows.lost(5)
	lists.lost("toys")
}

func TestChangesThatLeaveNoRowsInTheLog(t *testing.T) {
	w := newWorld(t, partitions+"CREATE TABLE other (id int PRIMARY KEY)")
	w.watchEvery = 50 * time.Millisecond
	f := w.follow(productRule, pgcdc.Rule{Table: "other", Cache: "other", Key: []string{"id"}})
	rows, other := watchKeys(w, "product", five...), watchKeys(w, "other", 1, 2)
	migrate := func(script, complaint string) {
		t.Helper()
		before := f.Stats().Clears
		w.sql(script)
		f.until(script, func(s pgcdc.Stats) bool {
			return s.Clears > before && strings.Contains(fmt.Sprint(s.Err), complaint)
		})
		check(t, w.client.WaitConnected(t.Context()))
		rows.lost(five...)
		other.lost()
	}
	migrate("ALTER TABLE products ALTER price TYPE int USING price * 100", "<nil>")
	migrate("ALTER TABLE products ADD colour text DEFAULT 'red'", "<nil>")
	migrate("ALTER TABLE products DETACH PARTITION books", "<nil>")
	migrate("BEGIN; ALTER TABLE products RENAME TO retired;"+products+"COMMIT", "ADD TABLE ONLY public.products")

	w.change("INSERT INTO other VALUES (1)") // one table's fault holds up no other
	other.lost(1)
	migrate("BEGIN; ALTER TABLE products REPLICA IDENTITY FULL; ALTER PUBLICATION nearcache ADD TABLE products; COMMIT", "<nil>")
	w.change(raise + "WHERE id = 2")
	rows.lost(2)
}

func TestLockedTableHoldsUpNothing(t *testing.T) {
	w := newWorld(t, products+"CREATE TABLE other (id int PRIMARY KEY)")
	rules := []pgcdc.Rule{productRule, {Table: "other", Cache: "other", Key: []string{"id"}}}
	w.follow(rules...).stop()
	conn, err := pgx.Connect(t.Context(), w.pg.URL())
	check(t, err)
	defer conn.Close(t.Context())
	_, err = conn.Exec(t.Context(), "BEGIN; LOCK other")
	check(t, err)

	w.follow(rules...)
	rows := watchKeys(w, "product", five...)
	w.change(raise + "WHERE id = 1")
	rows.lost(1)
}
