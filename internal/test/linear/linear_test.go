package linear_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

func TestMain(m *testing.M) {
	if encoded := os.Getenv(instanceVariable); encoded != "" {
		fmt.Fprintln(os.Stderr, "an instance has ended:", serveInstance(encoded))
		os.Exit(1)
	}
	testbed.Overlap(4)
	leaktest.Main(m)
}

func TestAStrictCacheIsLinearizable(t *testing.T) {
	t.Parallel()
	t.Run("sentinel", func(t *testing.T) {
		t.Parallel()
		s := testbed.RunSentinel(t)
		c := config{Strict: true, MasterName: testbed.MasterName}
		for _, sentinel := range s.Sentinels {
			c.Addrs = append(c.Addrs, sentinel.Addr())
		}
		checkUnderFaults(t, c, s.Roles, s.Failover)
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		c := testbed.RunCluster(t, true)
		shard, err := c.ShardOf(t.Context(), "shop:#bus:0") // it has the leases too
		must(t, err)
		checkUnderFaults(t, config{Strict: true, Addrs: c.Addrs()},
			func(ctx context.Context) (_, _ *testbed.Server, _ error) { return c.Roles(ctx, shard) },
			func(ctx context.Context) error { return c.Failover(ctx, shard) })
	})
}

// An instance that is cut off serves its copy for MaxStaleness, which here outlasts the test.
func TestACacheThatIsNotStrictFailsTheCheck(t *testing.T) {
	t.Parallel()
	f := newFleet(t, config{Addrs: testbed.RunServer(t).Addrs(), MaxStaleness: time.Minute})
	f.share(0)
	if result, why := f.history.check(); result != porcupine.Ok {
		t.Fatalf("before the write: %s: %s", result, why)
	}
	f.call(f.at(1), "SetNetwork", cutOff, new(bool))
	f.update(f.at(0), 0)
	f.getEverywhere(0)
	if result, _ := f.history.check(); result != porcupine.Illegal {
		t.Errorf("the check says %s", result)
	}
}

type roles func(context.Context) (primary, replica *testbed.Server, err error)

func checkUnderFaults(t *testing.T, c config, roles roles, failOver func(context.Context) error) {
	f := newFleet(t, c)
	stop := f.load()
	defer stop()
	// Each fault has a key to itself, which no write of the load puts right before it has been read.
	for key, fault := range []func(key int){
		f.stallReader,
		func(key int) { f.partition(key, cutOff) },
		func(key int) { f.partition(key, deaf) },
		f.killWriter,
		func(key int) { f.killPrimary(key, roles, failOver) },
		f.cutOffWriter,
	} {
		f.share(key)
		fault(key)
		testbed.Eventually(t, "an Update that returns nil", func() bool { return f.update(f.at(2), key) })
		f.getEverywhere(key)
	}
	stop()

	n := f.history.tally
	t.Logf("%+v", n)
	if result, why := f.history.check(); result != porcupine.Ok {
		t.Errorf("the check says %s for %s", result, why)
	}
	if n.localHits < n.reads/4 {
		t.Errorf("only %d of %d reads were local hits", n.localHits, n.reads)
	}
}

// load has each instance read all keys, and write the upper half, until stop.
func (f *fleet) load() (stop func()) {
	ctx, cancel := context.WithCancel(f.t.Context())
	var running sync.WaitGroup
	repeat := func(pause time.Duration, call func()) {
		running.Go(func() {
			for ctx.Err() == nil {
				call()
				time.Sleep(rand.N(2 * pause))
			}
		})
	}
	written := func() int { return keys/2 + rand.N(keys/2) }
	for number := range instances {
		repeat(10*time.Millisecond, func() { f.get(f.at(number), rand.N(keys)) })
		repeat(5*time.Millisecond, func() { f.get(f.at(number), written()) })
		repeat(100*time.Millisecond, func() { f.update(f.at(number), written()) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// announce begins an Update whose announcement is confirmed. On a busy machine one may not be.
func (f *fleet) announce(p *process, key int) (w *write) {
	testbed.Eventually(f.t, "a confirmed announcement", func() bool {
		if w = f.begin(p, key); !w.announced {
			w.commit()
			w.finish()
		}
		return w.announced
	})
	return w
}

// stallReader leaves a read waiting for a process that wakes with an old copy, and has yet to hear of the write.
func (f *fleet) stallReader(key int) {
	if !canStall {
		return
	}
	p := f.at(1)
	must(f.t, stall(p.cmd.Process))
	f.update(f.at(0), key)
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		f.get(p, key)
	}()
	select {
	case <-answered:
		f.t.Error("a stalled process has answered")
	case <-time.After(200 * time.Millisecond):
	}
	must(f.t, resume(p.cmd.Process))
	<-answered
}

// partition writes while a reader cannot hear of it.
func (f *fleet) partition(key, network int) {
	p := f.at(1)
	f.call(p, "SetNetwork", network, new(bool))
	defer f.call(p, "SetNetwork", healed, new(bool))
	w := f.announce(f.at(0), key)
	w.commit()
	f.getEverywhere(key)
	w.finish()
	f.getEverywhere(key)
	testbed.Eventually(f.t, "the partition to end a lease", func() bool {
		var leased bool
		return f.call(p, "Leased", 0, &leased) && !leased
	})
}

// cutOffWriter commits with no announcement.
func (f *fleet) cutOffWriter(key int) {
	p := f.at(0)
	f.call(p, "SetNetwork", cutOff, new(bool))
	defer f.call(p, "SetNetwork", healed, new(bool))
	w := f.begin(p, key)
	w.commit()
	f.getEverywhere(key)
	if returnedNil := w.finish(); returnedNil || w.announced {
		f.t.Errorf("without Redis, an Update was announced: %t, and returned nil: %t", w.announced, returnedNil)
	}
}

func (f *fleet) killWriter(key int) { f.commitAndDie(f.announce(f.at(0), key)) }

// commitAndDie leaves only the announcement to keep out the old value, which every instance has just read.
func (f *fleet) commitAndDie(w *write) {
	key := w.args.Key
	f.getEverywhere(key)
	w.commit()
	f.kill(w.process)
	if w.finish() {
		f.t.Error("a dead process has finished its Update")
	}
	// A process that cannot reach Redis reads the origin. The new value that it sees must not be followed by the old.
	witness := f.at((w.process.number + 1) % instances)
	f.call(witness, "SetNetwork", cutOff, new(bool))
	f.get(witness, key)
	f.call(witness, "SetNetwork", healed, new(bool))
	f.start(w.process.number)
	f.getEverywhere(key)
}

// killPrimary fails over between an announcement and its commit. The replica was connected, so it must have the intent.
func (f *fleet) killPrimary(key int, roles roles, failOver func(context.Context) error) {
	ctx := f.t.Context()
	primary, replica, err := roles(ctx)
	must(f.t, err)
	w := f.announce(f.at(0), key)
	primary.Kill()
	must(f.t, failOver(ctx))
	promoted, _, err := roles(ctx)
	must(f.t, err)
	if promoted != replica {
		f.t.Error("the replica has not been promoted")
	}
	f.share(0) // every instance has found the new primary
	f.commitAndDie(w)
}
