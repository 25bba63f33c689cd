// Package tieredtest gives a unit test working [tiered.Client]s on a Redis in memory, and cleans them up with the test.
//
// The test fails if a loaded value does not come back whole from its codec, or if it changes a value of a cache that is
// Shared. The package opens no socket, so it works inside [testing/synctest.Test], where it first moves the fake clock
// on to the present.
package tieredtest

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/internal/test/piped"
	"github.com/nearcache/nearcache/tiered"
)

// patience is long because test machines are busy. A Redis that is down fails at once, so nothing waits it out.
const patience = 30 * time.Second

// New returns a connected client with a Redis of its own. It is a [NewFleet] of one.
func New(tb testing.TB, opts tiered.Options) *tiered.Client {
	tb.Helper()
	return NewFleet(tb, 1, opts).Clients[0]
}

// Fleet is several instances of one service, on one Redis. Call its methods from the test's own goroutine.
type Fleet struct {
	Clients []*tiered.Client

	tb     testing.TB
	opts   tiered.Options
	redis  *memoryRedis
	writer *tiered.Writer // nil until it is asked for

	processes map[io.Closer]*process // of each Client and Writer
}

// NewFleet returns n connected instances. Three defaults differ from [tiered.New]'s: Service is "test", RedisTimeout
// is 30 s, and Logger writes to the test's output.
func NewFleet(tb testing.TB, n int, opts tiered.Options) *Fleet {
	tb.Helper()
	if n < 1 {
		tb.Fatalf("tieredtest: a fleet of %d instances: want at least 1", n)
	}
	server, err := piped.Start()
	if err != nil {
		tb.Fatalf("tieredtest: %v", err)
	}

	output := &testOutput{to: tb.Output()}
	opts.Service = cmp.Or(opts.Service, "test")
	opts.RedisTimeout = cmp.Or(opts.RedisTimeout, patience)
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.NewTextHandler(output, nil)))
	lost := new(losses)
	opts.Logger = slog.New(lossWatcher{opts.Logger.Handler(), lost})
	f := &Fleet{tb: tb, opts: opts, redis: &memoryRedis{server: server, conns: map[*process][]net.Conn{}}, processes: map[io.Closer]*process{}}
	shared := new(sharedCopies)
	tb.Cleanup(func() {
		f.redis.close()
		output.close()
		shared.check(tb)
		lost.check(tb)
	})
	for range n {
		client := connect(f, tiered.New)
		client.Observe(tiered.Hooks{Shared: shared.add})
		f.Clients = append(f.Clients, client)
	}
	f.Settle()
	return f
}

// connect opens a Client or a Writer, for the length of the test.
func connect[T io.Closer](f *Fleet, open func(redis.UniversalClient, tiered.Options) (T, error)) T {
	f.tb.Helper()
	p := new(process)
	rdb := f.redis.client(p)
	f.tb.Cleanup(func() { _ = rdb.Close() })
	opened, err := open(rdb, f.opts)
	if err != nil {
		f.tb.Fatalf("tieredtest: %v", err)
	}
	f.tb.Cleanup(func() {
		f.redis.setDown(false) // or Close would wait for deferred writes
		_ = opened.Close()     // a test that cares about what Close reports calls it itself
	})
	f.processes[opened] = p
	return opened
}

// RedisDown cuts every instance, and the Writer, off from Redis, which keeps its data. Reads go to the loader, and
// writes return [tiered.ErrDeferred].
func (f *Fleet) RedisDown() { f.redis.setDown(true) }

// RedisUp undoes RedisDown, and settles the fleet.
func (f *Fleet) RedisUp() {
	f.tb.Helper()
	f.redis.setDown(false)
	f.Settle()
}

// Settle waits until every instance has heard every write that has returned, deferred ones and the Writer's too.
// It leaves out whatever is closed, and fails the test if Redis is down.
func (f *Fleet) Settle() {
	f.tb.Helper()
	if f.redis.isDown() {
		f.tb.Fatal("tieredtest: Settle cannot finish while Redis is down: call RedisUp")
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if f.writer != nil {
		if err := waitWriterSent(ctx, f.writer); err != nil {
			f.tb.Fatalf("tieredtest: the writer did not settle within %v: %v", patience, err)
		}
	}
	// No instance can know that it has heard everything until all the others have sent it.
	for _, wait := range []func(*tiered.Client, context.Context) error{waitSent, (*tiered.Client).WaitConnected} {
		piped.Tick() // or on a fake clock a heartbeat from before a write would seem as new as it
		for i, client := range f.Clients {
			if err := wait(client, ctx); err != nil && !errors.Is(err, tiered.ErrClosed) {
				f.tb.Fatalf("tieredtest: instance %d did not settle within %v: %v", i, patience, err)
			}
		}
	}
}

// waitSent waits until a client uses Redis again, and has nothing left to send.
func waitSent(client *tiered.Client, ctx context.Context) error {
	if err := client.WaitConnected(ctx); err != nil {
		return err
	}
	return poll(ctx, func() bool { return hasSent(client.Stats()) })
}

func hasSent(stats tiered.ClientStats) bool {
	return stats.Outbox == 0 && !slices.ContainsFunc(stats.Shards, func(s tiered.ShardStats) bool { return s.BreakerOpen })
}

func poll(ctx context.Context, done func() bool) error {
	for !done() {
		if !tasks.Sleep(ctx, time.Millisecond) {
			return ctx.Err()
		}
	}
	return nil
}

// testOutput drops what a stray loader logs after the test, which would panic.
type testOutput struct {
	mu sync.Mutex // guards to
	to io.Writer
}

func (o *testOutput) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.to.Write(p)
}

func (o *testOutput) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.to = io.Discard
}
