package pgcdc_test

import (
	"testing"

	"github.com/nearcache/nearcache/contrib/pgcdc"
	"github.com/nearcache/nearcache/tiered"
)

func TestBytesThatAreNotText(t *testing.T) {
	for encoding, bad := range map[string]string{"SQL_ASCII": `\xe9`, "WIN1252": `\x81`, "EUC_JP": `\xa9\xa1`} {
		t.Run(encoding, func(t *testing.T) {
			w := newWorld(t, `CREATE DATABASE other TEMPLATE template0 ENCODING '`+encoding+`';
				\c template1
				DROP DATABASE postgres; ALTER DATABASE other RENAME TO postgres;
				\c postgres
				ALTER ROLE postgres SET client_encoding = UTF8; SET client_encoding = UTF8;
				CREATE TABLE "pagés" ("clé" text PRIMARY KEY, body text);
				INSERT INTO "pagés" VALUES ('café'), ('tea'), ('other')`)
			opts := w.options(pgcdc.Rule{Table: "pagés", Cache: "page", Key: []string{"clé"}})
			opts.Publication = "publiée"
			logs := w.logOf(&opts)
			f := w.start(opts).until("it is active", active)
			pages := watchKeys(w, "page", "café", "tea", "other")

			w.change(`UPDATE "pagés" SET body = E'` + bad + `' WHERE "clé" <> 'other'`)
			pages.lost("café", "tea")
			if s := f.Stats(); s.Unmapped != 0 || s.Err != nil {
				t.Fatalf("stats are %+v", s)
			}

			w.change(`INSERT INTO "pagés" VALUES (E'a` + bad + `'), (E'b` + bad + `')`)
			pages.lost(pages.keys...)
			if s := f.Stats(); s.Unmapped != 2 || s.Err != nil || logs("no spelling in UTF-8\"") != 1 {
				t.Fatalf("stats are %+v, and want one line in the log", s)
			}
			w.change(`DELETE FROM "pagés" WHERE "clé" = 'café'`)
			pages.lost("café")
		})
	}
}

// In hex it passes the 1 GB that PostgreSQL can allocate.
func TestRowTooLargeToSend(t *testing.T) {
	w := newWorld(t, products+"ALTER TABLE products ADD image bytea COMPRESSION lz4")
	f := w.follow(productRule)
	rows := watchKeys(w, "product", five...)
	w.sql("UPDATE products SET image = repeat(repeat('x', 1 << 20), 513)::bytea WHERE id = 1")
	f.until("it has gone past the row", func(s pgcdc.Stats) bool { return s.Unmapped == 1 && s.Active })
	w.change("")
	rows.lost(five...)
	w.change(raise + "WHERE id = 2")
	rows.lost(2)
}

func TestOddRowsAreCountedOnlyIfTheyClear(t *testing.T) {
	w := newWorld(t, "CREATE TABLE t (id text, tenant text, shelf text, version bigint)")
	f := w.follow(pgcdc.Rule{Table: "t", Cache: "c", Key: []string{"id"}, Tenant: "tenant", Version: "version", Namespaces: []string{"{shelf}"}})
	rows := watch(w, tiered.CacheOptions[string, bool]{Name: "c", Scope: tiered.ScopeTenant}, "", "\n\x01{}", "other")
	w.change(`INSERT INTO t VALUES ('', 'a', '', -9223372036854775808), (E'\n\x01{}', 'a', NULL, 9223372036854775807),
		(NULL, 'a', NULL, NULL), (repeat('k', 1 << 20), repeat('t', 1 << 20), repeat('s', 1 << 20), 0)`)
	w.change("DELETE FROM t")
	rows.lost("", "\n\x01{}")
	w.change("INSERT INTO t (id, tenant) VALUES ('x', ''), ('y', NULL)")
	rows.lost(rows.keys...)
	if s := f.Stats(); s.Unmapped != 2 || s.Err != nil {
		t.Fatalf("stats are %+v", s)
	}
}

func TestValuesWithSeveralSpellings(t *testing.T) {
	w := newWorld(t, `
		CREATE EXTENSION citext; CREATE DOMAIN handle AS citext; CREATE DOMAIN money2 AS numeric(8, 2);
		CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
		CREATE TABLE t (slug citext, owner handle, title text COLLATE loose, size numeric, price money2)`)
	for want, rule := range map[string]pgcdc.Rule{
		"write {slug|lower} in the rule":  {Key: []string{"slug"}},
		"write {owner|lower} in the rule": {Key: []string{"price"}, Tenant: "owner"},
		"write {size|trim} in the rule":   {Namespaces: []string{"size:{size}"}},
		"nondeterministic collation":      {Key: []string{"{title|lower}"}},
	} {
		rule.Table, rule.Cache = "t", "c"
		w.refusal(w.options(rule), want)
	}

	w.follow(pgcdc.Rule{Table: "t", Cache: "slug", Key: []string{"{slug|lower}"}, Tenant: "{owner|lower}"},
		pgcdc.Rule{Table: "t", Cache: "size", Key: []string{"{size|trim}"}}, pgcdc.Rule{Table: "t", Cache: "price", Key: []string{"price"}})
	slugs := watch(w, tiered.CacheOptions[string, bool]{Name: "slug", Scope: tiered.ScopeTenant}, "blue-mug", "red-mug")
	sizes, prices := watchKeys(w, "size", "1.5", "100", "1"), watchKeys(w, "price", "2.5", "2.50", "10", "10.00", "1")
	w.change("INSERT INTO t VALUES ('Blue-Mug', 'A', '', 1.500, 2.5), ('x', 'a', '', 100, 10)")
	slugs.lost("blue-mug")
	sizes.lost("1.5", "100")
	prices.lost("2.5", "2.50", "10", "10.00")
}
