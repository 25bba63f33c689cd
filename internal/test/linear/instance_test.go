package linear_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/rpc"
	"os"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// instanceVariable holds the config of a process that is to be an instance.
const instanceVariable = "NEARCACHE_LINEAR_INSTANCE"

type config struct {
	Origin       string
	Addrs        []string
	MasterName   string // if Addrs are sentinels
	Strict       bool
	MaxStaleness time.Duration
}

// pipes joins the two directions between a parent and its child.
type pipes struct {
	io.Reader
	io.WriteCloser
}

// Instance is what a child process serves.
type Instance struct {
	client  *tiered.Client
	cache   *tiered.Cache[int, int64]
	proxy   *testbed.Proxy
	updates sync.Map // of *pending, by id
}

// pending is an Update that waits for the parent to commit.
type pending struct {
	version chan int64
	done    chan error
}

type pendingKey struct{}

// serveInstance returns when its input ends, so it does not outlive its parent.
func serveInstance(encoded string) error {
	var c config
	if err := json.Unmarshal([]byte(encoded), &c); err != nil {
		return err
	}
	origin, err := rpc.Dial("tcp", c.Origin)
	if err != nil {
		return err
	}
	in := &Instance{proxy: testbed.NewProxy()}
	redis.SetLogger(silent{})
	rdb := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: c.Addrs, MasterName: c.MasterName, Dialer: in.proxy.Dial})
	in.client, err = tiered.New(rdb, tiered.Options{Service: "shop", MaxStaleness: c.MaxStaleness, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	in.client.Observe(tiered.Hooks{Start: noteAnnouncement})
	in.cache, err = tiered.NewCache(in.client, tiered.CacheOptions[int, int64]{
		Name: "grant", Strict: c.Strict, Version: func(version int64) int64 { return version },
		Load: func(_ context.Context, key int) (version int64, err error) {
			err = origin.Call("Origin.Load", key, &version)
			return version, err
		},
	})
	if err != nil {
		return err
	}
	server := rpc.NewServer()
	if err := server.Register(in); err != nil {
		return err
	}
	server.ServeConn(pipes{exitAtEnd{os.Stdin}, os.Stdout})
	return nil
}

// exitAtEnd keeps ServeConn from waiting for calls that only the parent could end.
type exitAtEnd struct{ io.Reader }

func (r exitAtEnd) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil {
		os.Exit(0)
	}
	return n, nil
}

type silent struct{}

func (silent) Printf(context.Context, string, ...any) {}

// noteAnnouncement keeps the outcome of an Update's first write, which Update itself does not report.
func noteAnnouncement(ctx context.Context, _ tiered.Operation) (context.Context, func(error)) {
	return ctx, func(err error) {
		if first, ok := ctx.Value(pendingKey{}).(chan error); ok {
			select {
			case first <- err:
			default:
			}
		}
	}
}

func (in *Instance) Get(key int, entry *tiered.Entry[int64]) (err error) {
	*entry, err = in.cache.GetEntry(context.Background(), key)
	return err
}

// Write names one Update.
type Write struct {
	ID, Version int64
	Key         int
}

// Begin runs an Update as far as its commit.
func (in *Instance) Begin(w Write, announced *bool) error {
	p := &pending{version: make(chan int64), done: make(chan error, 1)}
	in.updates.Store(w.ID, p)
	first, reached := make(chan error, 1), make(chan error)
	go func() {
		p.done <- in.cache.Update(context.WithValue(context.Background(), pendingKey{}, first), w.Key, func(context.Context) (int64, error) {
			reached <- <-first
			return <-p.version, nil
		})
	}()
	select {
	case err := <-reached:
		*announced = err == nil
		return nil
	case err := <-p.done:
		return errors.Join(errors.New("the Update did not call commit"), err)
	}
}

// Finish has commit return, and waits for the Update.
func (in *Instance) Finish(w Write, deferred *bool) error {
	stored, _ := in.updates.LoadAndDelete(w.ID)
	p := stored.(*pending)
	p.version <- w.Version
	err := <-p.done
	if *deferred = errors.Is(err, tiered.ErrDeferred); *deferred {
		return nil
	}
	return err
}

// The states of an instance's network.
const (
	healed = iota
	cutOff
	deaf
)

func (in *Instance) SetNetwork(state int, _ *bool) error {
	switch state {
	case cutOff:
		in.proxy.Blackhole()
	case deaf:
		in.proxy.Deafen()
	default:
		in.proxy.Heal()
	}
	return nil
}

func (in *Instance) Leased(_ int, leased *bool) error {
	*leased = in.client.Stats().Leased
	return nil
}

func (in *Instance) WaitConnected(_ int, _ *bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return in.client.WaitConnected(ctx)
}
