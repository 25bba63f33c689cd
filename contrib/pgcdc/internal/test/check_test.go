package pgcdc_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/contrib/pgcdc"
	"github.com/nearcache/nearcache/internal/test/pgtest"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

// refusal returns the script with which Run refuses to start, which must mention each of wants.
func (w *world) refusal(opts pgcdc.Options, wants ...string) string {
	w.t.Helper()
	f := w.newFollower(opts)
	if f.Check(w.t.Context()) == nil {
		w.t.Fatalf("the checks pass, want %q", wants)
	}
	err := f.Run(w.t.Context())
	setup, ok := errors.AsType[*pgcdc.SetupError](err)
	if !ok {
		w.t.Fatalf("got %v, want %q", err, wants)
	}
	for _, want := range wants {
		if !strings.Contains(err.Error(), want) {
			w.t.Fatalf("no %q in: %v", want, err)
		}
	}
	return setup.SQL()
}

func TestOneScriptFixesAFreshServer(t *testing.T) {
	w := newWorld(t, `CREATE SCHEMA private; SET search_path = private;`+products+`CREATE ROLE "Cache's" LOGIN`,
		"wal_level = minimal", "max_wal_senders = 0", "max_replication_slots = 0")
	rule := productRule
	rule.Table = "private.products"
	opts := w.options(rule)
	opts.Postgres = w.pg.URLAs("Cache's")

	w.sql(w.refusal(opts, "wal_level", "max_wal_senders", "max_replication_slots", "REPLICATION;", "REPLICA IDENTITY", "CREATE PUBLICATION"))
	check(t, w.pg.Restart())
	w.run(w.newFollower(opts)).until("it is active", active)
	rows := watchKeys(w, "product", five...)
	w.change("SET search_path = private;" + raise + "WHERE id = 1")
	rows.lost(1)
}

// This is a stock server with the signs by which the check knows RDS, which cannot be run here.
func TestAdviceForRDS(t *testing.T) {
	w := newWorld(t, products+"CREATE ROLE rds_replication; CREATE ROLE cdc LOGIN",
		"rds.logical_replication = 0", "wal_level = replica", "max_replication_slots = 1")
	opts := w.options(productRule)
	opts.Postgres = w.pg.URLAs("cdc")
	script := w.refusal(opts, "Set rds.logical_replication = 1 in the parameter group", "Set max_replication_slots = 10 in the parameter group",
		`GRANT rds_replication TO "cdc";`)
	if strings.Contains(script, "ALTER SYSTEM") || strings.Contains(script, "ALTER ROLE") {
		t.Fatalf("RDS allows neither ALTER SYSTEM nor ALTER ROLE ... REPLICATION:\n%s", script)
	}
	w.sql(script + "ALTER SYSTEM SET wal_level = logical; ALTER SYSTEM SET max_replication_slots = 10")
	check(t, w.pg.Restart())
	check(t, w.newFollower(opts).Check(t.Context()))
}

func TestAdviceWhereAlterSystemIsNotAllowed(t *testing.T) {
	w := newWorld(t, products, "wal_level = replica")
	w.refusal(w.options(productRule), "Where ALTER SYSTEM is not allowed, set wal_level = logical")
	if !w.since18() {
		return // no setting tells
	}
	locked := newWorldOn(t, w.redis, products, "wal_level = replica", "allow_alter_system = off")
	locked.sql(locked.refusal(locked.options(productRule), "set wal_level = logical in the server's configuration"))
}

func TestEachFixWorks(t *testing.T) {
	w := newWorld(t, "")
	const published = products + "ALTER TABLE products REPLICA IDENTITY FULL; CREATE PUBLICATION nearcache FOR TABLE products;"
	for _, c := range []struct{ schema, want string }{
		{published + "ALTER PUBLICATION nearcache DROP TABLE products", "is not in publication"},
		{published + "ALTER PUBLICATION nearcache SET (publish = 'insert, update, delete')", "kinds of change"},
		{published + "ALTER PUBLICATION nearcache SET TABLE products WHERE (id > 3)", "only some rows"},
		{published + "ALTER PUBLICATION nearcache SET TABLE products (id, price)", "only some rows or columns"},
		{published + "ALTER TABLE products REPLICA IDENTITY NOTHING", "lacks old values"},
		{published + "ALTER TABLE products REPLICA IDENTITY DEFAULT, DROP CONSTRAINT products_pkey, ADD PRIMARY KEY (id) INCLUDE (version)", "lacks old values"},
		{published + "CREATE TABLE child () INHERITS (products)", "public.child is not in publication"},
		{products + "ALTER TABLE products SET UNLOGGED", "not logged"},
		{partitions + "CREATE PUBLICATION nearcache FOR ALL TABLES WITH (publish_via_partition_root)", "TRUNCATE of a partition"},
	} {
		w.sql("DROP PUBLICATION IF EXISTS nearcache; DROP TABLE IF EXISTS products CASCADE;" + c.schema)
		w.sql(w.refusal(w.options(productRule), c.want))
		check(t, w.newFollower(w.options(productRule)).Check(t.Context()))
	}
}

func TestNarrowIdentityAndWidePublicationPass(t *testing.T) {
	w := newWorld(t, products+`
		ALTER TABLE products ALTER version SET NOT NULL;
		CREATE UNIQUE INDEX identity ON products (id, version);
		ALTER TABLE products REPLICA IDENTITY USING INDEX identity;
		CREATE TABLE other (id int);
		CREATE PUBLICATION nearcache FOR TABLES IN SCHEMA public`)
	w.run(w.newFollower(w.options(productRule))).until("it is active", active)
	rows := watchKeys(w, "product", five...)
	w.change("UPDATE products SET price = 9 WHERE id = 1;" + raise + "WHERE id = 2; DELETE FROM products WHERE id = 3; INSERT INTO other VALUES (4)")
	rows.lost(1, 2, 3)
	w.wantFloor("3", 1, true)
}

func TestWhatNoSQLCanFix(t *testing.T) {
	w := newWorld(t, products+`
		ALTER TABLE products ADD made timestamptz;
		CREATE VIEW cheap AS SELECT * FROM products;
		SELECT pg_create_physical_replication_slot('theirs')`)
	for want, rule := range map[string]pgcdc.Rule{
		`no column "prize". Name one`: {Table: "products", Key: []string{"id"}, Columns: []string{"prize"}},
		"|lower is for text":          {Table: "products", Key: []string{"{id|lower}"}},
		`no table "public.Products"`:  {Table: "Products"},
		"public.cheap is not a table": {Table: "cheap"},
		"a version is an integer":     {Table: "products", Key: []string{"id"}, Version: "made"},
		"no one spelling":             {Table: "products", Key: []string{"made"}},
		"|hex is for a uuid":          {Table: "products", Key: []string{"{id|hex}"}},
	} {
		rule.Cache = "c"
		w.refusal(w.options(rule), want)
	}
	opts := w.options(productRule)
	opts.Slot = "theirs"
	w.refusal(opts, "another database or program")

	opts = w.options(productRule)
	opts.Postgres = w.pg.URLAs("nobody_at_all")
	if err := w.newFollower(opts).Run(t.Context()); err == nil || !strings.Contains(err.Error(), "nobody_at_all") {
		t.Fatalf("got %v", err)
	}
}

func TestReplicasAndSynchronousStandbys(t *testing.T) {
	w := newWorld(t, products)
	opts := w.options(productRule)
	w.prepare(w.newFollower(opts))
	opts.Postgres = pgtest.RunReplica(t, w.pg).URL()
	w.refusal(opts, "Connect to the primary")

	w.await("SELECT count(*) = 1 FROM pg_stat_replication WHERE application_name = 'replica'")
	w.sql("ALTER SYSTEM SET synchronous_standby_names = 'ANY 1 (*)'; SELECT pg_reload_conf()")
	w.await("SELECT current_setting('synchronous_standby_names') <> ''")
	w.sql(w.refusal(w.options(productRule), `'ANY 1 ("replica")'`))
	w.await("SELECT current_setting('synchronous_standby_names') LIKE '%replica%'")
	w.follow(productRule)
	rows := watchKeys(w, "product", five...)
	w.change(raise + "WHERE id = 1")
	rows.lost(1)
}

func TestBadOptionsAreNamed(t *testing.T) {
	rdb := testbed.Connect(t, testbed.RunEmbedded(t), testbed.ClientOptions{})
	for want, spoil := range map[string]func(*pgcdc.Options, *pgcdc.Rule){
		"connection string is required":      func(o *pgcdc.Options, _ *pgcdc.Rule) { o.Postgres = "" },
		"the Postgres connection string":     func(o *pgcdc.Options, _ *pgcdc.Rule) { o.Postgres = "postgres://me:secret@db:port/" },
		`Slot is "My-slot"`:                  func(o *pgcdc.Options, _ *pgcdc.Rule) { o.Slot = "My-slot" },
		"up to 63 bytes":                     func(o *pgcdc.Options, _ *pgcdc.Rule) { o.Publication = strings.Repeat("p", 64) },
		"RedisTimeout is -1s":                func(o *pgcdc.Options, _ *pgcdc.Rule) { o.RedisTimeout = -time.Second },
		"at least one rule":                  func(o *pgcdc.Options, _ *pgcdc.Rule) { o.Rules = nil },
		`rule 2 (table "s."): a Table is`:    func(_ *pgcdc.Options, r *pgcdc.Rule) { r.Table = "s." },
		`rule 2 (table "t"): a Service is`:   func(_ *pgcdc.Options, r *pgcdc.Rule) { r.Service = "" },
		"a Cache is required":                func(_ *pgcdc.Options, r *pgcdc.Rule) { r.Cache = "" },
		"a Version needs a Key":              func(_ *pgcdc.Options, r *pgcdc.Rule) { r.Key, r.Version = nil, "v" },
		"in Key: a part is empty":            func(_ *pgcdc.Options, r *pgcdc.Rule) { r.Key = []string{""} },
		`in Namespaces: cannot read "c:{id"`: func(_ *pgcdc.Options, r *pgcdc.Rule) { r.Namespaces = []string{"c:{id"} },
		"in Columns: a name is empty":        func(_ *pgcdc.Options, r *pgcdc.Rule) { r.Columns = []string{""} },
		`in Tenant: cannot read`:             func(_ *pgcdc.Options, r *pgcdc.Rule) { r.Tenant = "{t|upper}" },
		"FenceTTL is 10ns":                   func(_ *pgcdc.Options, r *pgcdc.Rule) { r.FenceTTL = 10 },
		`rule 1 gives cache "c" another`:     func(_ *pgcdc.Options, r *pgcdc.Rule) { r.Tenant = "tenant" },
		"number of Key parts":                func(_ *pgcdc.Options, r *pgcdc.Rule) { r.Key = []string{"a", "b"} },
	} {
		good := pgcdc.Rule{Table: "t", Service: "s", Cache: "c", Key: []string{"id"}}
		opts := pgcdc.Options{Postgres: "dbname=unused", Rules: []pgcdc.Rule{good, good}}
		spoil(&opts, &opts.Rules[1])
		if _, err := pgcdc.New(rdb, opts); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
