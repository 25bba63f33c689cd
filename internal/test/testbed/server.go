package testbed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const loopback = "127.0.0.1"

// ErrNoServer means that there is no server binary to run.
var ErrNoServer = errors.New("testbed: no Redis server: install redis-server, or name one in NEARCACHE_REDIS_SERVER")

// Binary finds the server to run: $NEARCACHE_REDIS_SERVER, or else redis-server on PATH.
func Binary() (string, error) {
	path, err := exec.LookPath(cmp.Or(os.Getenv("NEARCACHE_REDIS_SERVER"), "redis-server"))
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrNoServer, err)
	}
	return path, nil
}

// Server is one real Redis process. It keeps its port and its directory across restarts.
type Server struct {
	binary, dir string
	args        []string
	port        int
	claim       net.PacketConn
	admin       *redis.Client

	mu      sync.Mutex // guards process and exited
	process *os.Process
	exited  chan struct{}
}

// StartServer starts a server without persistence. args follow the defaults, as in "--maxmemory", "2mb".
func StartServer(args ...string) (*Server, error) { return startServer("", args) }

func startServer(config string, args []string) (*Server, error) {
	binary, err := Binary()
	if err != nil {
		return nil, err
	}
	port, claim, err := claimPort()
	if err != nil {
		return nil, err
	}
	s := &Server{binary: binary, port: port, claim: claim}
	s.admin = redis.NewClient(&redis.Options{Addr: s.Addr(), MaxRetries: -1, ContextTimeoutEnabled: true})
	if s.dir, err = os.MkdirTemp("", "nearcache-redis-"); err != nil {
		s.Close()
		return nil, err
	}
	file := filepath.Join(s.dir, "redis.conf")
	s.args = append([]string{file, "--bind", loopback, "--port", strconv.Itoa(port), "--logfile", "log"}, args...)
	if err = os.WriteFile(file, []byte(cmp.Or(config, "save \"\"\nrepl-diskless-sync-delay 0\n")), 0o600); err == nil {
		err = s.Restart()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// claimPort picks a port below the ephemeral range, with room for the cluster bus at port+10000. Holding the UDP port
// of the same number keeps other testbeds, in any process, off it while the server is down.
func claimPort() (port int, claim net.PacketConn, err error) {
	for range 100 {
		port = 10000 + rand.IntN(10000)
		if claim, err = net.ListenPacket("udp", address(port)); err != nil {
			continue
		}
		if err = errors.Join(vacant(port), vacant(port+10000)); err == nil {
			return port, claim, nil
		}
		claim.Close()
	}
	return 0, nil, fmt.Errorf("testbed: no free port: %w", err)
}

func vacant(port int) error {
	l, err := net.Listen("tcp", address(port))
	if err != nil {
		return err
	}
	return l.Close()
}

func address(port int) string { return net.JoinHostPort(loopback, strconv.Itoa(port)) }

// Addr is the server's host and port.
func (s *Server) Addr() string { return address(s.port) }

// Addrs implements Redis.
func (s *Server) Addrs() []string { return []string{s.Addr()} }

// Client implements Redis.
func (s *Server) Client(o ClientOptions) redis.UniversalClient { return o.single(s.Addr()) }

// Admin is a direct client without retries, for CONFIG SET, FLUSHALL and the like. The Server closes it.
func (s *Server) Admin() *redis.Client { return s.admin }

// Restart kills the server if it is running, starts it on the same port, and waits until it listens.
// It comes back empty, unless it saved its data or is a replica.
func (s *Server) Restart() error { return s.restart(s.args) }

// RestartAsReplica is Restart for a server that must never take a write, not even before Settle. It is not for a Cluster's nodes.
func (s *Server) RestartAsReplica(primary *Server) error {
	return s.restart(slices.Concat(s.args, []string{"--replicaof", loopback, strconv.Itoa(primary.port)}))
}

func (s *Server) restart(args []string) error {
	s.Kill()
	var output strings.Builder
	cmd := exec.Command(s.binary, args...)
	cmd.Dir, cmd.SysProcAttr, cmd.Stderr, cmd.WaitDelay = s.dir, daemon(), &output, time.Second
	started, exited := make(chan error), make(chan struct{})
	go func() {
		// The parent whose death Linux signals is the thread, so it must outlast the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		started <- cmd.Start()
		_ = cmd.Wait()
	}()
	if err := <-started; err != nil {
		return fmt.Errorf("testbed: %w", err)
	}
	s.mu.Lock()
	s.process, s.exited = cmd.Process, exited
	s.mu.Unlock()

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	return await(ctx, s.binary, func(context.Context) error {
		if !s.Running() {
			cancel()
			log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
			return fmt.Errorf("it exited: %s%s", output.String(), log)
		}
		conn, err := net.Dial("tcp", s.Addr())
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// Running says whether the process exists, paused or not.
func (s *Server) Running() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-s.exited:
		return false
	default:
		return s.process != nil
	}
}

// Kill ends the process with SIGKILL and waits for it.
func (s *Server) Kill() { s.end(os.Kill) }

// Stop shuts the server down in good order and waits for it.
func (s *Server) Stop() {
	_ = s.Resume() // a paused process would not act on the signal
	s.end(os.Interrupt)
}

func (s *Server) end(sig os.Signal) {
	if s.signal(sig) != nil && s.signal(os.Kill) != nil {
		return
	}
	s.mu.Lock()
	exited := s.exited
	s.mu.Unlock()
	<-exited
}

func (s *Server) signal(sig os.Signal) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process == nil {
		return os.ErrProcessDone
	}
	return s.process.Signal(sig)
}

// Close kills the server and removes its files.
func (s *Server) Close() {
	s.admin.Close()
	s.Kill()
	s.claim.Close()
	os.RemoveAll(s.dir)
}

// DropSnapshot removes what SAVE, or a replica's first sync, left for Restart to load.
func (s *Server) DropSnapshot() error { return os.RemoveAll(filepath.Join(s.dir, "dump.rdb")) }

// AwaitLoaded waits until a restarted server has read its snapshot.
func (s *Server) AwaitLoaded(ctx context.Context) error {
	return await(ctx, "the snapshot to load", func(ctx context.Context) error { return s.reports(ctx, "persistence", "\nloading:0") })
}

// CatchUp waits until s, a replica, has all that primary had taken before the call.
func (s *Server) CatchUp(ctx context.Context, primary *Server) error {
	wanted, err := primary.offset(ctx)
	if err != nil {
		return err
	}
	return await(ctx, "the replica to catch up", func(ctx context.Context) error {
		if err := s.follows(ctx, primary); err != nil {
			return err
		}
		offset, err := s.offset(ctx)
		if err == nil && offset < wanted {
			return fmt.Errorf("it is at offset %d of %d", offset, wanted)
		}
		return err
	})
}

func (s *Server) offset(ctx context.Context) (int64, error) {
	info := s.admin.InfoMap(ctx, "replication")
	if err := info.Err(); err != nil {
		return 0, err
	}
	return strconv.ParseInt(info.Item("Replication", "master_repl_offset"), 10, 64)
}

// reports checks that one section of INFO has the given line.
func (s *Server) reports(ctx context.Context, section, line string) error {
	info, err := s.admin.Info(ctx, section).Result()
	if err == nil && !strings.Contains(info, line+"\r\n") {
		return fmt.Errorf("%s does not report %s", s.Addr(), line)
	}
	return err
}

// follows checks that s is a replica of primary, with its link up.
func (s *Server) follows(ctx context.Context, primary *Server) error {
	return errors.Join(
		s.reports(ctx, "replication", "master_port:"+strconv.Itoa(primary.port)),
		s.reports(ctx, "replication", "master_link_status:up"),
	)
}

func addrsOf(servers []*Server) []string {
	addrs := make([]string, len(servers))
	for i, s := range servers {
		addrs[i] = s.Addr()
	}
	return addrs
}
