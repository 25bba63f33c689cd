package pgcdc_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/nearcache/nearcache/contrib/pgcdc"
)

const numbered = "id int GENERATED ALWAYS AS IDENTITY"

const reset = "DROP PUBLICATION IF EXISTS nearcache, theirs; DROP SCHEMA public CASCADE; CREATE SCHEMA public;"

func (w *world) session() *pgx.Conn {
	conn, err := pgx.Connect(w.t.Context(), w.pg.URL())
	check(w.t, err)
	w.t.Cleanup(func() { conn.Close(w.t.Context()) })
	return conn
}

// advice is the script that the check prints, or "".
func advice(t *testing.T, f *pgcdc.Follower) string {
	t.Helper()
	err := f.Check(t.Context())
	if setup, ok := errors.AsType[*pgcdc.SetupError](err); ok {
		return setup.SQL()
	}
	check(t, err)
	return ""
}

func hasSQL(script string) bool {
	return slices.ContainsFunc(slices.Collect(strings.Lines(script)), func(line string) bool { return !strings.HasPrefix(line, "--") })
}

// Whatever the application could do before the script, it can do after. And the script either satisfies the check,
// or changes nothing.
func TestAdviceKeepsEveryTableWritable(t *testing.T) {
	const partition = ") PARTITION BY LIST (part); CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1)"
	for name, layout := range map[string]string{
		"primary key":            ", PRIMARY KEY (id))",
		"numbered key":           ", PRIMARY KEY (id)); ALTER TABLE t ALTER id ADD GENERATED ALWAYS AS IDENTITY",
		"no key":                 ")",
		"deferrable key":         ", PRIMARY KEY (id) DEFERRABLE)",
		"full already":           ", PRIMARY KEY (id)); ALTER TABLE t REPLICA IDENTITY FULL",
		"identity index":         ", PRIMARY KEY (id), CONSTRAINT u UNIQUE (id, part)); ALTER TABLE t REPLICA IDENTITY USING INDEX u",
		"child":                  ", PRIMARY KEY (id)); CREATE TABLE t1 () INHERITS (t)",
		"partitions":             ", PRIMARY KEY (id, part)" + partition,
		"partitions with no key": partition,
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "")
			generated := []string{"", ", g int GENERATED ALWAYS AS (price * 2) STORED"}
			if w.since18() {
				generated = append(generated, ", g int GENERATED ALWAYS AS (price * 2) VIRTUAL")
			}
			conn, f, mended := w.session(), w.newFollower(w.options(pgcdc.Rule{Table: "t", Cache: "c", Key: []string{"id"}, Version: "version"})), 0
			for _, g := range generated {
				for _, version := range []string{"NOT NULL", "NULL"} {
					for _, publication := range []string{
						"",
						"nearcache FOR ALL TABLES WITH (publish = 'insert')",
						"nearcache FOR TABLE t WITH (publish = 'insert')",
						"nearcache FOR TABLE t (id, part) WHERE (id > 0) WITH (publish_via_partition_root)",
						"theirs FOR TABLE t",
						"theirs FOR TABLE t (id, part, price) WITH (publish_via_partition_root)",
						"theirs FOR TABLE t WHERE (part > 0) WITH (publish_via_partition_root)",
						"theirs FOR TABLES IN SCHEMA public",
					} {
						schema := "CREATE TABLE bystander (id int); CREATE TABLE t (id int NOT NULL, part int NOT NULL, price int, version int " + version + g + layout
						if publication != "" {
							schema += "; CREATE PUBLICATION " + publication
						}
						if tryAdvice(t, conn, f, schema) {
							mended++
						}
					}
				}
			}
			if mended < 10 {
				t.Errorf("only %d tables were set up", mended)
			}
		})
	}
}

// tryAdvice reports whether the check passes after its script.
func tryAdvice(t *testing.T, conn *pgx.Conn, f *pgcdc.Follower, schema string) bool {
	const later = "CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2);"
	application := []string{
		"INSERT INTO t (id, part, version) OVERRIDING SYSTEM VALUE VALUES (1, 1, 1)", "UPDATE t SET price = 1, version = 2", "DELETE FROM t",
		"UPDATE bystander SET id = 1", later + "UPDATE t2 SET price = 1", later + "DELETE FROM t2",
	}
	attempt := func(statement string) error {
		_, err := conn.Exec(t.Context(), "BEGIN;"+statement)
		_, undone := conn.Exec(t.Context(), "ROLLBACK")
		check(t, undone)
		return err
	}
	_, err := conn.Exec(t.Context(), reset+schema)
	check(t, err)
	application = slices.DeleteFunc(application, func(statement string) bool { return attempt(statement) != nil })
	script := advice(t, f)
	if !hasSQL(script) {
		return script == ""
	}
	if _, err := conn.Exec(t.Context(), script); err != nil {
		t.Fatalf("%s\n%s%v", schema, script, err)
	}
	for _, statement := range application {
		if err := attempt(statement); err != nil {
			t.Errorf("%s\n%s%s: %v", schema, script, statement, err)
		}
	}
	if rest := advice(t, f); rest != "" {
		t.Errorf("%s\n%sleaves:\n%s", schema, script, rest)
	}
	return true
}

func TestFullIsAskedForOnlyWhereNoIndexWillDo(t *testing.T) {
	w := newWorld(t, "")
	f := w.newFollower(w.options(pgcdc.Rule{Table: "t", Cache: "c", Key: []string{"id"}, Namespaces: []string{"{shelf}"}}))
	const built, full = `ON public.t ("id", "shelf")`, "REPLICA IDENTITY FULL;"
	for _, c := range [][]string{
		{numbered + " PRIMARY KEY, shelf int NOT NULL)", built},
		{numbered + " UNIQUE, shelf varchar(255) NOT NULL)", built},
		{"id serial PRIMARY KEY, shelf int NOT NULL)", full, "ON CONFLICT", `make one on ("id", "shelf")`},
		{numbered + " PRIMARY KEY, shelf int NOT NULL); CREATE TABLE lines (id int REFERENCES t)", full, "deadlock"},
		{"id int PRIMARY KEY, shelf int NOT NULL, CONSTRAINT both_ UNIQUE (shelf, id))", `USING INDEX "both_"`},
		{"id int, shelf text, PRIMARY KEY (id, shelf)); ALTER TABLE t REPLICA IDENTITY NOTHING", "REPLICA IDENTITY DEFAULT"},
		{"id int PRIMARY KEY, shelf int)", full, `column "shelf" may be NULL`, "whole old row"},
		{"id int PRIMARY KEY, shelf text NOT NULL)", full, `cannot hold every value of column "shelf"`},
		{"id int PRIMARY KEY, shelf varchar(1000) NOT NULL)", full, "cannot hold"},
		{"id text PRIMARY KEY, shelf varchar(255) NOT NULL)", full, "cannot hold"},
		{"id int NOT NULL, shelf int NOT NULL)", full, "no primary key"},
		{"id int NOT NULL, shelf int NOT NULL); CREATE UNIQUE INDEX ON t (id) WHERE shelf > 0", full},
		{"id int PRIMARY KEY, shelf int); CREATE PUBLICATION theirs FOR TABLE t (id)", `publication "theirs" has only some of its columns`},
	} {
		w.sql(reset + "CREATE TABLE t (" + c[0])
		script := advice(t, f)
		if slices.ContainsFunc(c[1:], func(want string) bool { return !strings.Contains(script, want) }) || c[1] != full && strings.Contains(script, full) {
			t.Errorf("want %q, got:\n%s", c, script)
		}
		w.sql(script)
	}
}

// The first index makes an upsert wait after it has looked for a conflict, and before it enters the primary key.
func TestAdviceKeepsRacingUpsertsWorking(t *testing.T) {
	w := newWorld(t, `
		CREATE FUNCTION held(id int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
			'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN id; END';
		CREATE TABLE t (id int NOT NULL, version int NOT NULL DEFAULT 1);
		CREATE INDEX ON t (held(id)); ALTER TABLE t ADD PRIMARY KEY (id)`)
	w.sql(advice(t, w.newFollower(w.options(pgcdc.Rule{Table: "t", Cache: "c", Key: []string{"id"}, Version: "version"}))))
	const upsert = "INSERT INTO t (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET version = t.version + 1"
	winner, loser, lost := w.session(), w.session(), make(chan error, 1)
	run := func(conn *pgx.Conn, sql string) error { _, err := conn.Exec(t.Context(), sql); return err }
	check(t, run(winner, "SELECT pg_advisory_lock(1)"))
	go func() { lost <- run(loser, upsert) }()
	w.sql("DO 'BEGIN WHILE NOT EXISTS (SELECT FROM pg_locks WHERE NOT granted) LOOP PERFORM pg_sleep(0.01); END LOOP; END'")
	check(t, run(winner, upsert))
	check(t, run(winner, "SELECT pg_advisory_unlock(1)"))
	if err := <-lost; err != nil {
		t.Errorf("the second upsert failed: %v", err)
	}
}

// Two transactions each add a line to an order, and then raise the order's version.
func TestAdviceLetsUpdatesPassForeignKeys(t *testing.T) {
	w := newWorld(t, `
		CREATE TABLE t (`+numbered+` PRIMARY KEY, version int NOT NULL DEFAULT 1);
		CREATE TABLE lines (id int REFERENCES t); INSERT INTO t DEFAULT VALUES`)
	w.sql(advice(t, w.newFollower(w.options(pgcdc.Rule{Table: "t", Cache: "c", Key: []string{"id"}, Version: "version"}))))
	_, err := w.session().Exec(t.Context(), "BEGIN; INSERT INTO lines VALUES (1)")
	check(t, err)
	if _, err := w.session().Exec(t.Context(), "SET lock_timeout = '5s'; INSERT INTO lines VALUES (1); UPDATE t SET version = 2"); err != nil {
		t.Errorf("the update waits for the other transaction, whose own would wait for it: %v", err)
	}
}

// With one more column, the row would no longer fit the archive.
func TestAdviceAddsNoColumn(t *testing.T) {
	w := newWorld(t, "CREATE TABLE t (id int PRIMARY KEY, price int); CREATE TABLE archive (LIKE t)")
	rule := pgcdc.Rule{Table: "t", Cache: "c", Key: []string{"id"}, Version: "version"}
	w.sql(w.refusal(w.options(rule), `no column "version". Name one of id, price`))
	w.sql("WITH gone AS (DELETE FROM t RETURNING *) INSERT INTO archive SELECT * FROM gone")
}

func TestLargeTableIsIndexedWithoutALockAndAFailurePublishesNothing(t *testing.T) {
	w := newWorld(t, `
		CREATE TABLE products (`+numbered+` UNIQUE, price int DEFAULT 0, version bigint NOT NULL DEFAULT 1);
		INSERT INTO products (price) SELECT generate_series(1, 20000); ANALYZE`)
	script := w.refusal(w.options(productRule), "CREATE UNIQUE INDEX CONCURRENTLY")

	// psql goes on after an error, unless it is told not to.
	w.sql("\\set ON_ERROR_STOP off\n" + strings.Replace(script, `("id", "version")`, `("version")`, 1))
	w.sql(raise + "WHERE id = 1")
	w.sql(w.refusal(w.options(productRule), "CREATE PUBLICATION"))
	w.sql("\\set ON_ERROR_STOP off\n" + script) // once more, as after a restart for some setting
	w.sql(raise + "WHERE id = 3")

	w.follow(productRule)
	rows := watchKeys(w, "product", five...)
	w.change(raise + "WHERE id = 1; DELETE FROM products WHERE id = 2")
	rows.lost(1, 2)
	w.wantFloor("2", 1, true)
}

// A table joins a publication of all tables as soon as it is logged.
func TestUnloggedTableStaysWritableInAnotherPublication(t *testing.T) {
	w := newWorld(t, "")
	conn, f := w.session(), w.newFollower(w.options(pgcdc.Rule{Table: "t", Cache: "c", Key: []string{"id"}}))
	const table = "CREATE PUBLICATION theirs FOR ALL TABLES; CREATE UNLOGGED TABLE t (id int NOT NULL, part int, price int, version int"
	for _, rest := range []string{")", ", g int GENERATED ALWAYS AS (price) STORED, PRIMARY KEY (id)); ALTER TABLE t REPLICA IDENTITY FULL"} {
		if !tryAdvice(t, conn, f, table+rest) {
			t.Errorf("%s: not set up", rest)
		}
	}
	w.sql(reset + table + ")")
	w.sql("\\set ON_ERROR_STOP off\n" + strings.Replace(advice(t, f), "CREATE PUBLICATION", "FAIL", 1))
	w.sql("DELETE FROM t")
}

func TestGeneratedColumns(t *testing.T) {
	w := newWorld(t, `
		CREATE TABLE t (id int PRIMARY KEY, name text, slug text GENERATED ALWAYS AS (lower(name)) STORED);
		INSERT INTO t VALUES (1, 'Mug'), (2, 'Cup'); CREATE PUBLICATION nearcache`)
	bySlug := pgcdc.Rule{Table: "t", Cache: "slug", Key: []string{"slug"}}
	if !w.since18() {
		if script := w.refusal(w.options(bySlug), `leaves out the generated column "slug"`); hasSQL(script) {
			t.Fatalf("no SQL can mend that and keep the column:\n%s", script)
		}
		return
	}
	w.refusal(w.options(bySlug), "publish_generated_columns = stored", "Do not add a generated column")
	f := w.follow(bySlug)
	slugs := watchKeys(w, "slug", "mug", "cup", "jug")
	w.change("UPDATE t SET name = 'Jug' WHERE id = 1")
	slugs.lost("mug", "jug")
	f.stop()

	// Now the table refuses updates, and the check says so. It mends that where an index will do.
	w.sql("ALTER TABLE t ADD shout text GENERATED ALWAYS AS (upper(name)) VIRTUAL")
	w.refusal(w.options(bySlug), `column "slug" may be NULL`, `column "shout" is virtual`)
	w.refusal(w.options(pgcdc.Rule{Table: "t", Cache: "c", Key: []string{"shout"}}), `leaves out the generated column "shout"`)
	w.sql(w.refusal(w.options(pgcdc.Rule{Table: "t", Cache: "c", Key: []string{"id"}}), "has a virtual column"))
	w.sql("UPDATE t SET name = 'Pot'; DELETE FROM t")
}

// contrib/pgcdc/README.md has the figures that this logs.
func TestWhatEachIdentityCosts(t *testing.T) {
	w := newWorld(t, "", "full_page_writes = off")
	for _, size := range []int{200, 10000} {
		var costs []int
		for _, identity := range []string{
			"ALTER TABLE t REPLICA IDENTITY DEFAULT",
			"CREATE UNIQUE INDEX identity ON t (id, version); ALTER TABLE t REPLICA IDENTITY USING INDEX identity",
			"ALTER TABLE t REPLICA IDENTITY FULL",
		} {
			cost, err := strconv.Atoi(w.sql(reset + fmt.Sprintf(`
				CREATE TABLE t (id bigint PRIMARY KEY, version bigint NOT NULL, body text);
				ALTER TABLE t ALTER body SET STORAGE EXTERNAL; %s;
				INSERT INTO t SELECT generate_series(1, 1000), 1, repeat('b', %d);
				SELECT pg_current_wal_insert_lsn() AS before \gset
				UPDATE t SET version = 2;
				SELECT round((pg_current_wal_insert_lsn() - :'before') / 1000)`, identity, size)))
			check(t, err)
			costs = append(costs, cost)
		}
		t.Logf("with %d bytes of text, an update logs %v bytes", size, costs)
		if costs[1] > costs[0]+150 || costs[2] < costs[0]+size {
			t.Error("want the index to add one entry, and FULL the whole row")
		}
	}
}
