package linear_test

import (
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

const (
	instances    = 3
	keys         = 12
	firstVersion = 1
)

// Origin is the database: a register for each key.
type Origin struct{ commits [keys]atomic.Int64 }

// Load answers late, so that commits overtake loads.
func (o *Origin) Load(key int, version *int64) error {
	*version = firstVersion + o.commits[key].Load()
	time.Sleep(rand.N(4 * time.Millisecond))
	return nil
}

// process is the parent's end of an Instance.
type process struct {
	number int
	cmd    *exec.Cmd
	rpc    *rpc.Client
	killed atomic.Bool
}

// fleet makes calls on its processes, and records them.
type fleet struct {
	t         *testing.T
	config    config
	origin    Origin
	history   history
	processes [instances]atomic.Pointer[process]
	lastID    atomic.Int64
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newFleet(t *testing.T, c config) *fleet {
	f := &fleet{t: t, config: c, history: history{began: time.Now()}}
	server := rpc.NewServer()
	must(t, server.Register(&f.origin))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	f.config.Origin = listener.Addr().String()
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() { server.ServeConn(conn) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		serving.Wait()
	})
	for number := range instances {
		f.start(number)
	}
	return f
}

func (f *fleet) at(number int) *process { return f.processes[number].Load() }

// start runs a process, in place of any that had this number.
func (f *fleet) start(number int) {
	binary, err := os.Executable()
	must(f.t, err)
	encoded, err := json.Marshal(f.config)
	must(f.t, err)
	cmd := exec.Command(binary)
	// A process that is killed has no exit code to report a race with.
	cmd.Env = append(os.Environ(), instanceVariable+"="+string(encoded), "GORACE=halt_on_error=1")
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, ownGroup()
	input, err := cmd.StdinPipe()
	must(f.t, err)
	output, err := cmd.StdoutPipe()
	must(f.t, err)
	must(f.t, cmd.Start())
	p := &process{number: number, cmd: cmd, rpc: rpc.NewClient(pipes{output, input})}
	f.t.Cleanup(func() { f.kill(p) })
	f.call(p, "WaitConnected", 0, new(bool))
	f.processes[number].Store(p)
}

func (f *fleet) kill(p *process) {
	if p.killed.Swap(true) {
		return
	}
	err := p.cmd.Process.Kill()
	if p.cmd.Wait() == nil || err != nil {
		f.t.Errorf("instance %d was not killed: %v, %v", p.number, p.cmd.ProcessState, err)
	}
	p.rpc.Close()
}

// call reports whether there was an answer. Only a process that has been killed may fail to give one.
func (f *fleet) call(p *process, method string, args, reply any) bool {
	err := p.rpc.Call("Instance."+method, args, reply)
	if _, answered := errors.AsType[rpc.ServerError](err); answered || err != nil && !p.killed.Load() {
		f.t.Errorf("%s on instance %d: %v", method, p.number, err)
	}
	return err == nil
}

// get reports whether it was a local hit.
func (f *fleet) get(p *process, key int) (local bool) {
	var entry tiered.Entry[int64]
	call := f.history.now()
	if !f.call(p, "Get", key, &entry) {
		return false
	}
	local = entry.Source == tiered.SourceLocal
	f.history.read(key, p.number, entry.Value, local, call, f.history.now())
	return local
}

// getEverywhere reads twice on each instance in turn, so that one which has the old value follows one that has the new.
func (f *fleet) getEverywhere(key int) {
	for i := range 2 * instances {
		f.get(f.at(i%instances), key)
	}
}

// share waits until each instance has a local copy.
func (f *fleet) share(key int) {
	f.t.Helper()
	testbed.Eventually(f.t, "a local hit on every instance", func() bool {
		all := true
		for number := range instances {
			all = f.get(f.at(number), key) && all
		}
		return all
	})
}

// write is an Update that the parent takes step by step.
type write struct {
	fleet     *fleet
	process   *process
	args      Write
	call      int64
	reached   bool // its commit
	announced bool
}

func (f *fleet) begin(p *process, key int) *write {
	w := &write{fleet: f, process: p, args: Write{ID: f.lastID.Add(1), Key: key}, call: f.history.now()}
	w.reached = f.call(p, "Begin", w.args, &w.announced)
	return w
}

func (w *write) commit() {
	w.args.Version = firstVersion + w.fleet.origin.commits[w.args.Key].Add(1)
}

// finish follows commit, and reports whether the Update returned nil.
func (w *write) finish() bool {
	f, args, end := w.fleet, w.args, int64(never)
	if args.Key%2 == 1 {
		args.Version = 0 // these keys get no help from the version fence
	}
	var deferred bool
	if f.call(w.process, "Finish", args, &deferred) && !deferred {
		end = f.history.now()
	}
	f.history.wrote(args.Key, w.process.number, w.args.Version, w.announced, w.call, end)
	return end != never
}

// update reports whether it returned nil.
func (f *fleet) update(p *process, key int) bool {
	w := f.begin(p, key)
	if !w.reached {
		return false
	}
	w.commit()
	time.Sleep(rand.N(10 * time.Millisecond)) // the origin's answer is on its way
	return w.finish()
}
