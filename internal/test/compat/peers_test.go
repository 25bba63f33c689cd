package main

import (
	"flag"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

var release = flag.String("release", "", "this program, as built in a release; without it, the head stands in")

// asPeer, as the first argument, makes the test binary the head's build of this program.
const asPeer = "peer"

// patience is how long a test waits for what must happen. It is long because test machines are busy.
const patience = time.Minute

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == asPeer {
		os.Args = os.Args[1:]
		main()
		return
	}
	m.Run()
}

// A build is the command that starts a peer.
type build []string

func headBuild() build { return build{os.Args[0], asPeer} }

func releaseBuild() build {
	if *release == "" {
		return headBuild()
	}
	return build{*release}
}

// site is a Redis that peers share.
type site struct {
	servers []*testbed.Server
	args    []string // for every peer
	lastID  int
}

// onEachTopology runs test on a single server and on a Cluster.
func onEachTopology(t *testing.T, test func(*testing.T, *site)) {
	t.Run("single", func(t *testing.T) {
		server := testbed.RunServer(t)
		test(t, &site{servers: []*testbed.Server{server}, args: []string{"-redis", server.Addr(), "-db", "3"}})
	})
	t.Run("cluster", func(t *testing.T) {
		cluster := testbed.RunCluster(t, false)
		test(t, &site{servers: cluster.Servers, args: []string{"-redis", strings.Join(cluster.Addrs(), ",")}})
	})
}

// newKey returns a key that no peer has used. Each is in another namespace than the one before.
func (s *site) newKey(cache string) Key {
	s.lastID++
	key := Key{Cache: cache, ID: s.lastID}
	if hasTenants(cache) {
		key.Tenant = awkward
	}
	return key
}

func hasTenants(cache string) bool { return cache == "cart" || cache == "session-tenant" }

// process is a running peer.
type process struct {
	rpc     *rpc.Client
	flushes uint64 // when it had connected
	stop    func() error
}

// start runs a peer until the test ends, and waits for it to connect.
func (s *site) start(t *testing.T, b build, args ...string) *process {
	t.Helper()
	cmd := exec.Command(b[0], b[1:]...)
	cmd.Args = append(append(cmd.Args, s.args...), args...)
	cmd.Stderr = t.Output()
	in, err := cmd.StdinPipe()
	check(t, err)
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	p := &process{rpc: rpc.NewClient(struct {
		io.Reader
		io.WriteCloser
	}{out, in})}
	p.stop = sync.OnceValue(func() error {
		defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
		_ = p.rpc.Close() // the peer ends with its input
		return cmd.Wait()
	})
	t.Cleanup(func() { check(t, p.stop()) })
	finish(t, p.rpc.Go("Peer.Settle", patience, &p.flushes, nil))
	return p
}

func finish(t *testing.T, call *rpc.Call) {
	t.Helper()
	select {
	case <-call.Done:
		if call.Error != nil {
			t.Fatalf("%s(%+v): %v", call.ServiceMethod, call.Args, call.Error)
		}
	case <-time.After(2 * patience):
		t.Fatalf("%s(%+v) did not return", call.ServiceMethod, call.Args)
	}
}

// settle waits until p has heard every write, and fails if it has ever dropped all its local copies.
func (p *process) settle(t *testing.T) {
	t.Helper()
	var flushes uint64
	finish(t, p.rpc.Go("Peer.Settle", patience, &flushes, nil))
	if more := flushes - p.flushes; more != 0 {
		p.flushes = flushes
		t.Fatalf("every local copy was dropped, %d times", more)
	}
}

func (p *process) write(t *testing.T, w Write) {
	t.Helper()
	finish(t, p.rpc.Go("Peer.Write", w, nil, nil))
}

// read reads a key, while the origin has the given row.
func (p *process) read(t *testing.T, key Key, origin Row) (result Result) {
	t.Helper()
	finish(t, p.rpc.Go("Peer.Read", Read{Key: key, Origin: origin}, &result, nil))
	return result
}

// load wants a key to come from the origin, which has row.
func (p *process) load(t *testing.T, key Key, row Row) Result {
	t.Helper()
	got := p.read(t, key, row)
	if got.Row != row || got.Source != tiered.SourceOrigin || got.Behind {
		t.Fatalf("%+v: got %+v, want %+v from the origin", key, got, row)
	}
	return got
}

// want wants a row from one of the cache's tiers.
func (p *process) want(t *testing.T, key Key, row Row, from tiered.Source) {
	t.Helper()
	if got := p.read(t, key, Row{Name: "not from the cache", Version: 1}); got.Row != row || got.Source != from {
		t.Fatalf("%+v: got %+v, want %+v from %v", key, got, row, from)
	}
}

// slowRead starts a read whose load has read old, and goes on only when resume is called. Later loads read now.
func (p *process) slowRead(t *testing.T, key Key, old, now Row) (resume func()) {
	t.Helper()
	read := p.rpc.Go("Peer.Read", Read{Key: key, Origin: now, Slow: &old}, new(Result), nil)
	finish(t, p.rpc.Go("Peer.Step", struct{}{}, nil, nil))
	resume = sync.OnceFunc(func() {
		finish(t, p.rpc.Go("Peer.Step", struct{}{}, nil, nil))
		finish(t, read)
	})
	t.Cleanup(resume)
	return resume
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
