//go:build linux

package crashes_test

import (
	"database/sql"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

// runMariaDB starts a server on a socket in a temporary directory, for the length of a test, and returns its DSN. It skips
// the test under -short. With no server binary it skips too, or fails if NEARCACHE_REQUIRE_MARIADB is 1.
func runMariaDB(t *testing.T) (dsn string) {
	t.Helper()
	if testing.Short() {
		t.Skip("needs a MariaDB server, and -short starts none")
	}
	binary, err := exec.LookPath("mariadbd")
	if err != nil {
		binary, err = exec.LookPath("/usr/sbin/mariadbd") // on Debian, only root has that directory on PATH
	}
	if err != nil && os.Getenv("NEARCACHE_REQUIRE_MARIADB") == "1" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}

	dir, err := os.MkdirTemp("", "nearcache-mariadb-") // t.TempDir may be too long for a socket's name
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	check(t, os.Mkdir(filepath.Join(dir, "shop"), 0o700)) // a database is a directory
	socket := filepath.Join(dir, "socket")
	// With no grant tables it needs no mariadb-install-db, which takes seconds.
	server := exec.Command(binary, "--no-defaults", "--datadir="+dir, "--socket="+socket, "--skip-networking", "--skip-grant-tables",
		"--innodb-log-file-size=4M", "--innodb-buffer-pool-size=16M", "--innodb-flush-log-at-trx-commit=0", "--log-warnings=0", "--user=root")
	server.Stderr, server.SysProcAttr = t.Output(), &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(t, server.Start())
	t.Cleanup(func() { kill(server) })

	dsn = "root@unix(" + socket + ")/shop"
	db, err := sql.Open("mysql", dsn)
	check(t, err)
	defer db.Close()
	testbed.Eventually(t, "MariaDB to start", func() bool { return db.PingContext(t.Context()) == nil })
	return dsn
}
