package pgtest

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// patience bounds the wait for a server. It is long because test machines are busy.
const patience = time.Minute

// Server is one PostgreSQL server. It keeps its port and its data across restarts.
// Restart, Stop, Crash and Close must not run at the same time.
type Server struct {
	bin, dir string
	port     int
	claim    net.PacketConn
	attr     *syscall.SysProcAttr
	process  *os.Process
	exited   chan struct{}
}

// Start starts a primary. settings are lines of postgresql.conf, such as "wal_level = logical".
func Start(settings ...string) (*Server, error) {
	return start(settings, "initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C")
}

// StartReplica starts a streaming replica, which inherits the settings of s. Its name as a standby is "replica".
func (s *Server) StartReplica(settings ...string) (*Server, error) {
	return start(append([]string{"cluster_name = replica"}, settings...),
		"pg_basebackup", "--dbname="+s.URL(), "--write-recovery-conf", "--checkpoint=fast")
}

// start has program make the data directory.
func start(settings []string, program string, args ...string) (*Server, error) {
	bin, err := binaries()
	if err != nil {
		return nil, err
	}
	s := &Server{bin: bin}
	if err = s.create(settings, program, args); err == nil {
		err = s.Restart()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) create(settings []string, program string, args []string) (err error) {
	if s.port, s.claim, err = claimPort(); err != nil {
		return err
	}
	if s.dir, err = os.MkdirTemp("", "nearcache-postgres-"); err != nil {
		return err
	}
	if s.attr, err = handOver(s.dir); err != nil {
		return fmt.Errorf("pgtest: %w", err)
	}
	if output, err := s.asOwner(program, append(args, "--no-sync")...).CombinedOutput(); err != nil {
		return fmt.Errorf("pgtest: %s: %w: %s", program, err, output)
	}
	conf, err := os.OpenFile(filepath.Join(s.dir, "data", "postgresql.conf"), os.O_APPEND|os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(conf, "listen_addresses = '127.0.0.1'\nport = %d\nunix_socket_directories = ''\nfsync = off\n%s\n",
		s.port, strings.Join(settings, "\n"))
	return errors.Join(err, conf.Close())
}

// claimPort picks a port below the ephemeral range. Holding the UDP port of the same number keeps other servers of
// this package, in any process, off it while this one is down.
func claimPort() (port int, claim net.PacketConn, err error) {
	for range 100 {
		port = 30000 + rand.IntN(2700)
		addr := "127.0.0.1:" + strconv.Itoa(port)
		if claim, err = net.ListenPacket("udp", addr); err != nil {
			continue
		}
		var l net.Listener
		if l, err = net.Listen("tcp", addr); err == nil {
			return port, claim, l.Close()
		}
		claim.Close()
	}
	return 0, nil, fmt.Errorf("pgtest: no free port: %w", err)
}

// URL connects to the database postgres as its superuser.
func (s *Server) URL() string { return s.URLAs("postgres") }

// URLAs connects to the database postgres as role.
func (s *Server) URLAs(role string) string {
	return fmt.Sprintf("postgres://%s@127.0.0.1:%d/postgres?sslmode=disable", role, s.port)
}

// Command prepares one of the server's own client programs, such as pgbench, with the server's URL as its last argument.
func (s *Server) Command(program string, args ...string) *exec.Cmd {
	return exec.Command(filepath.Join(s.bin, program), append(args, s.URL())...)
}

// Psql types a script into psql, which stops at the first error. It returns the rows, with | between columns.
func (s *Server) Psql(script string) (string, error) {
	var stderr bytes.Buffer
	cmd := s.Command("psql", "--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--set=ON_ERROR_STOP=1")
	cmd.Stdin, cmd.Stderr = strings.NewReader(script), &stderr
	rows, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("pgtest: psql: %w: %s", err, &stderr)
	}
	return strings.TrimSpace(string(rows)), nil
}

func (s *Server) asOwner(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, program), append(args, "-D", "data")...)
	cmd.Dir, cmd.SysProcAttr = s.dir, s.attr
	return cmd
}

// Restart stops the server if it is running, starts it, and waits until it takes connections.
func (s *Server) Restart() error {
	s.Stop()
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := s.asOwner("postgres")
	cmd.Stderr = log
	started, exited := make(chan error), make(chan struct{})
	go func() {
		runtime.LockOSThread() // Linux signals the child when this thread ends
		defer runtime.UnlockOSThread()
		defer close(exited)
		started <- cmd.Start()
		_ = cmd.Wait()
	}()
	if err := <-started; err != nil {
		return fmt.Errorf("pgtest: %w", err)
	}
	s.process, s.exited = cmd.Process, exited

	for timeout := time.After(patience); !s.ready(); {
		select {
		case <-time.After(10 * time.Millisecond):
			continue
		case <-exited:
		case <-timeout:
		}
		output, _ := os.ReadFile(log.Name())
		return fmt.Errorf("pgtest: postgres did not start: %s", output)
	}
	return nil
}

// ready reads the status that the server keeps on the last line of its lock file, as pg_ctl does.
func (s *Server) ready() bool {
	lock, _ := os.ReadFile(filepath.Join(s.dir, "data", "postmaster.pid"))
	return bytes.HasSuffix(bytes.TrimSpace(lock), []byte("\nready"))
}

// Stop shuts the server down in good order and waits for it.
func (s *Server) Stop() { s.end(syscall.SIGINT) }

// Crash ends the server without a checkpoint, so that it must recover when it starts again.
func (s *Server) Crash() { s.end(syscall.SIGQUIT) }

func (s *Server) end(sig os.Signal) {
	if s.process == nil {
		return
	}
	if s.process.Signal(sig) != nil {
		_ = s.process.Kill()
	}
	<-s.exited
}

// Close ends the server and removes its files.
func (s *Server) Close() {
	s.Crash()
	if s.claim != nil {
		s.claim.Close()
	}
	os.RemoveAll(s.dir)
}
