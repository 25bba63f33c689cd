// Package pgtest starts PostgreSQL primaries and streaming replicas on loopback, in temporary directories.
//
// They trust every connection and do not fsync. PostgreSQL will not run as root, so root runs them as "nobody".
// On Linux a server dies with the process that started it. Elsewhere only Close ends it.
package pgtest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// ErrNoServer means that there is no server binary to run.
var ErrNoServer = errors.New("pgtest: no PostgreSQL server: install it, and put the directory of initdb on PATH")

// binaries finds the directory of the server's programs: beside initdb on PATH, or else Debian's newest.
func binaries() (string, error) {
	initdb, err := exec.LookPath("initdb")
	if err != nil {
		debian, _ := filepath.Glob("/usr/lib/postgresql/[1-9][0-9]/bin/initdb")
		if len(debian) == 0 {
			return "", ErrNoServer
		}
		initdb = debian[len(debian)-1]
	}
	if initdb, err = filepath.EvalSymlinks(initdb); err != nil {
		return "", fmt.Errorf("pgtest: %w", err)
	}
	return filepath.Dir(initdb), nil
}

// Require skips the test under -short. With no server binary it skips too, or fails if NEARCACHE_REQUIRE_POSTGRES is 1.
func Require(tb testing.TB) {
	tb.Helper()
	if testing.Short() {
		tb.Skip("needs a PostgreSQL server, and -short starts none")
	}
	if _, err := binaries(); err != nil && os.Getenv("NEARCACHE_REQUIRE_POSTGRES") == "1" {
		tb.Fatal(err)
	} else if err != nil {
		tb.Skip(err)
	}
}

// Run is [Start] for the length of a test. It implies [Require].
func Run(tb testing.TB, settings ...string) *Server {
	tb.Helper()
	Require(tb)
	s, err := Start(settings...)
	return closeLater(tb, s, err)
}

// RunReplica is [Server.StartReplica] for the length of a test.
func RunReplica(tb testing.TB, primary *Server, settings ...string) *Server {
	tb.Helper()
	s, err := primary.StartReplica(settings...)
	return closeLater(tb, s, err)
}

func closeLater(tb testing.TB, s *Server, err error) *Server {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(s.Close)
	return s
}
