package pgcdc_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/nearcache/nearcache/contrib/pgcdc"
	"github.com/nearcache/nearcache/internal/test/pgtest"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

const walsender = "FROM pg_stat_activity WHERE backend_type = 'walsender' AND application_name = 'pgcdc'"

// openTransaction writes, and keeps its transaction open until commit is called.
func (w *world) openTransaction() (commit func()) {
	ctx := w.t.Context()
	conn, err := pgx.Connect(ctx, w.pg.URL())
	check(w.t, err)
	_, err = conn.Exec(ctx, "BEGIN; SELECT pg_current_xact_id()")
	check(w.t, err)
	return func() {
		_, err := conn.Exec(ctx, "COMMIT")
		check(w.t, err)
		check(w.t, conn.Close(ctx))
	}
}

// overflow is more than the follower's queue and the sockets hold, so that the server has to wait inside it.
const overflow = "INSERT INTO products (id, category) SELECT generate_series(6, 50000), repeat('x', 500)"

func TestServerTimeoutsCutNothingOff(t *testing.T) {
	w := newWorld(t, products+"CREATE ROLE cdc LOGIN REPLICATION")
	w.sql(`SELECT format('ALTER ROLE cdc SET %I = 500', name) FROM pg_settings WHERE name LIKE '%\_timeout' AND context = 'user' \gexec`)
	opts := w.options(listRule)
	opts.Postgres = w.pg.URLAs("cdc")
	logs := w.logOf(&opts)
	f := w.newFollower(opts)
	w.prepare(f)
	outlast := func(state string) {
		w.await("SELECT bool_or(clock_timestamp() - state_change > '1s') FROM pg_stat_activity WHERE usename = 'cdc' AND " + state)
	}

	// Making the slot waits for a lock while other connections idle, and then for Redis while its own does.
	commit, heal := w.openTransaction(), w.proxy.Refuse()
	running := w.run(f)
	outlast("wait_event_type = 'Lock'")
	commit()
	outlast("state = 'idle' AND query LIKE '%pg_create_logical%'")
	heal()
	running.until("it is active", active)
	lists := watchLists(w, 0, "toys")

	// The server replays a transaction for as long as the follower does not read.
	heal = w.proxy.Refuse()
	w.sql("BEGIN;" + overflow + ";" + raise + "WHERE id = 1; COMMIT")
	w.await("SELECT bool_or(wait_event ILIKE 'WalSenderWriteData') " + walsender)
	w.sql("SELECT pg_sleep(1.5)") // for the timeouts to pass
	heal()
	w.change("")
	lists.lost("toys")
	if s := f.Stats(); s.Err != nil || logs("cannot follow the log") != 0 {
		t.Fatalf("it was cut off: stats are %+v", s)
	}
}

func TestFollowerThatIsCutOffFailsUntilItGetsFurther(t *testing.T) {
	w := newWorld(t, products)
	f := w.follow(listRule)
	release := w.stuckCommit(raise + "WHERE id = 1")
	holdsCommit := func(s pgcdc.Stats) bool { return s.Active && s.Lag > 0 }
	for range 2 { // the first replay may find a position just before the commit, which is further
		f.until("it holds the commit", holdsCommit)
		w.sql("SELECT pg_terminate_backend(pid) " + walsender)
		f.until("it is cut off", func(s pgcdc.Stats) bool { return !s.Active })
	}
	if f.until("it holds the commit again", holdsCommit).Stats().Err == nil {
		t.Error("it counts as healthy, though it has got no further")
	}
	release()
	f.until("it has recovered", healthy)

	w.sql("SELECT pg_terminate_backend(pid) " + walsender) // with nothing new to read
	f.until("it is cut off", func(s pgcdc.Stats) bool { return s.Err != nil })
	f.until("it has recovered", healthy)
}

func TestNoProgressCountsAsFailing(t *testing.T) {
	w := newWorld(t, products)
	w.watchEvery, w.stallAfter = 50*time.Millisecond, 300*time.Millisecond
	stalled := func(s pgcdc.Stats) bool { return s.Err != nil && strings.Contains(s.Err.Error(), "no progress") }
	opts := w.options(listRule)
	logs := w.logOf(&opts)
	f := w.newFollower(opts)
	w.prepare(f)

	commit := w.openTransaction()
	running := w.run(f).until("making the slot has stalled", stalled)
	commit()
	running.until("it has recovered", healthy)

	release := w.stuckCommit(raise + "WHERE id = 1")
	running.until("the commit has stalled it", func(s pgcdc.Stats) bool { return stalled(s) && s.Lag > w.stallAfter })
	testbed.Eventually(t, "the log to say so", func() bool { return logs("gets no further") > 0 })
	release()
	running.until("it has recovered", healthy)
}

// This is the connection string that the README gives for Patroni.
func TestFollowsAPromotedReplica(t *testing.T) {
	w := newWorld(t, products)
	w.prepare(w.newFollower(w.options(productRule)))
	replica := pgtest.RunReplica(t, w.pg)
	port := func(s *pgtest.Server) uint16 {
		config, err := pgx.ParseConfig(s.URL())
		check(t, err)
		return config.Port
	}
	opts := w.options(productRule)
	opts.Postgres = fmt.Sprintf("postgres://postgres@127.0.0.1:%d,127.0.0.1:%d/postgres?sslmode=disable&target_session_attrs=primary",
		port(replica), port(w.pg))
	f := w.start(opts).until("it is active", active)
	rows := watchKeys(w, "product", five...)
	w.change(raise + "WHERE id = 1")
	rows.lost(1)

	w.pg.Crash()
	w.pg = replica
	w.sql("SELECT pg_promote()")
	f.until("it has made a new slot", func(s pgcdc.Stats) bool { return healthy(s) && s.Clears == 2 })
	w.change("")
	rows.lost(five...)
	w.change(raise + "WHERE id = 2")
	rows.lost(2)
}
