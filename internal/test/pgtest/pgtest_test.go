package pgtest_test

import (
	"strings"
	"testing"

	"github.com/nearcache/nearcache/internal/test/pgtest"
)

func psql(t *testing.T, s *pgtest.Server, script string) string {
	t.Helper()
	rows, err := s.Psql(script)
	if err != nil {
		t.Fatal(err)
	}
	return rows
}

func TestReplicaFollowsAcrossRestarts(t *testing.T) {
	t.Parallel()
	primary := pgtest.Run(t)
	psql(t, primary, "CREATE TABLE t (n int)")
	replica := pgtest.RunReplica(t, primary, "wal_retrieve_retry_interval = 50ms")
	psql(t, primary, "ALTER SYSTEM SET synchronous_standby_names = replica")
	for _, end := range []func(){primary.Stop, primary.Crash} {
		end()
		if _, err := primary.Psql("SELECT 1"); err == nil {
			t.Fatal("it still answers")
		}
		if err := primary.Restart(); err != nil {
			t.Fatal(err)
		}
		psql(t, primary, "SET synchronous_commit = remote_apply; INSERT INTO t VALUES (1)")
	}
	if got := psql(t, replica, "SELECT count(*), pg_is_in_recovery() FROM t"); got != "2|t" {
		t.Fatalf("the replica says %q", got)
	}
}

func TestBadSettingIsNamed(t *testing.T) {
	t.Parallel()
	pgtest.Require(t)
	if _, err := pgtest.Start("no_such_setting = 1"); err == nil || !strings.Contains(err.Error(), "no_such_setting") {
		t.Fatalf("got %v", err)
	}
}
