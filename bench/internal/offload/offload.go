// Package offload counts which servers answer a fleet's hits, without and with Options.Replicas.
package offload

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

const patience = time.Minute

var topologies = []string{"single", "sentinel", "cluster"}

// Config describes a run. Its fields are named after the flags that set them.
type Config struct {
	Topology                        string
	Seed                            uint64
	Instances, Workers, Keys, Calls int
	Writes                          float64 // the share of calls
}

// Check names the flag of a bad field.
func (c *Config) Check() error {
	switch {
	case c.Topology != "all" && !slices.Contains(topologies, c.Topology):
		return fmt.Errorf("-topology must be single, sentinel, cluster or all, not %q", c.Topology)
	case c.Instances < 1 || c.Instances > 64:
		return errors.New("-instances must be from 1 to 64")
	case c.Workers < 1 || c.Workers > 1024:
		return errors.New("-workers must be from 1 to 1024")
	case c.Keys < 1 || c.Keys > 1_000_000:
		return errors.New("-keys must be from 1 to 1000000")
	case c.Calls < c.Instances*c.Workers:
		return errors.New("-calls must be at least one for each worker")
	case !(c.Writes >= 0 && c.Writes < 1):
		return errors.New("-writes must be a fraction below 1")
	}
	return nil
}

// Run starts each topology's servers, with two replicas for each primary.
func Run(ctx context.Context, cfg Config) (*Report, error) {
	report := &Report{Config: cfg}
	for _, topology := range topologies {
		if cfg.Topology != topology && cfg.Topology != "all" {
			continue
		}
		results, err := compare(ctx, cfg, topology)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", topology, err)
		}
		report.Results = append(report.Results, results...)
	}
	return report, nil
}

// servers is a topology, and its servers by role.
type servers struct {
	testbed.Replicated
	primaries, replicas []*testbed.Server
}

func start(ctx context.Context, topology string) (servers, error) {
	switch topology {
	case "single":
		star, err := testbed.StartStar(2)
		if err != nil {
			return servers{}, err
		}
		return servers{star, []*testbed.Server{star.Server}, star.Replicas}, nil
	case "sentinel":
		group, err := testbed.StartSentinelWith(1)
		if err != nil {
			return servers{}, err
		}
		return servers{group, group.Servers[:1], slices.Concat(group.Servers[1:], group.Readers)}, nil
	}
	cluster, err := testbed.StartCluster(true)
	if err != nil {
		return servers{}, err
	}
	if err := cluster.AddReaders(ctx); err != nil {
		cluster.Close()
		return servers{}, err
	}
	return servers{cluster, cluster.Servers[:testbed.Shards], slices.Concat(cluster.Servers[testbed.Shards:], cluster.Readers)}, nil
}

func compare(ctx context.Context, cfg Config, topology string) (results []Result, err error) {
	s, err := start(ctx, topology)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	for _, replicas := range []bool{false, true} {
		f := &fleet{Config: cfg, servers: s, proxy: testbed.NewProxy(), versions: make([]atomic.Int64, cfg.Keys)}
		result, err := f.run(ctx, replicas)
		if err != nil {
			return nil, err
		}
		result.Topology = topology
		results = append(results, result)
	}
	return results, nil
}

// fleet is the instances of one way, and their origin, whose rows are only versions.
type fleet struct {
	Config
	servers  servers
	proxy    *testbed.Proxy
	versions []atomic.Int64
	caches   []*tiered.Cache[int, int64]
	closers  []func() error
	stale    atomic.Int64
}

func (f *fleet) run(ctx context.Context, replicas bool) (Result, error) {
	defer f.proxy.Close()
	defer func() {
		for _, end := range slices.Backward(f.closers) {
			_ = end() // the counts have been taken
		}
	}()
	service := fmt.Sprint("offload-", replicas)
	for range f.Instances {
		if err := f.add(ctx, service, replicas); err != nil {
			return Result{}, err
		}
	}
	keys := make([]int, f.Keys)
	for key := range keys {
		keys[key] = key
	}
	if _, err := f.caches[0].GetMany(ctx, keys); err != nil {
		return Result{}, err
	}
	before := f.stats()
	primaries, others := f.watch(service, f.servers.primaries), f.watch(service, f.servers.replicas)
	group, ctx := errgroup.WithContext(ctx)
	for worker := range f.Instances * f.Workers {
		group.Go(func() error { return f.work(ctx, worker) })
	}
	err := group.Wait()
	after := f.stats()
	return Result{
		Replicas: replicas, RedisHits: after.RedisHits - before.RedisHits, ReplicaHits: after.ReplicaHits - before.ReplicaHits,
		Loads: after.Loads - before.Loads, StaleOwnReads: f.stale.Load(), AskedOfPrimaries: primaries(), AskedOfReplicas: others(),
	}, err
}

// add returns once the instance is connected, and uses every replica that it knows.
func (f *fleet) add(ctx context.Context, service string, replicas bool) error {
	via := testbed.ClientOptions{Proxy: f.proxy}
	rdb := f.servers.Client(via)
	f.closers = append(f.closers, rdb.Close)
	// Workers, proxies and servers share the processors, so the default timeout would count their waits too.
	opts := tiered.Options{Service: service, RedisTimeout: 2 * time.Second, Logger: slog.New(slog.DiscardHandler)}
	if replicas {
		opts.Replicas = f.servers.ReplicaClient(via)
		f.closers = append(f.closers, opts.Replicas.Close)
	}
	client, err := tiered.New(rdb, opts)
	if err != nil {
		return err
	}
	f.closers = append(f.closers, client.Close)
	cache, err := tiered.NewCache(client, tiered.CacheOptions[int, int64]{
		Name: "row", TTL: time.Hour, HotReads: 1 << 30, // no key gets a local copy
		Load:    func(_ context.Context, key int) (int64, error) { return f.versions[key].Load(), nil },
		Version: func(version int64) int64 { return version },
	})
	if err != nil {
		return err
	}
	f.caches = append(f.caches, cache)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for replicas {
		known := client.Stats().Replicas
		if len(known) > 0 && !slices.ContainsFunc(known, func(r tiered.ReplicaStats) bool { return !r.InUse }) {
			break
		}
		if !tasks.Sleep(ctx, 10*time.Millisecond) {
			return fmt.Errorf("waiting for the replicas %v: %w", known, ctx.Err())
		}
	}
	return client.WaitConnected(ctx)
}

// work reads each of its own writes back.
func (f *fleet) work(ctx context.Context, worker int) error {
	cache, rng := f.caches[worker%f.Instances], rand.New(rand.NewPCG(f.Seed, uint64(worker)))
	zipf := rand.NewZipf(rng, 1.1, 1, uint64(f.Keys-1))
	for range f.Calls / (f.Instances * f.Workers) {
		key, written := int(zipf.Uint64()), int64(0)
		if rng.Float64() < f.Writes {
			written = f.versions[key].Add(1)
			if err := cache.Invalidate(ctx, key, written); err != nil {
				return err
			}
		}
		got, err := cache.Get(ctx, key)
		if err != nil {
			return err
		}
		if got < written {
			f.stale.Add(1)
		}
	}
	return nil
}

func (f *fleet) stats() (sum tiered.Stats) {
	for _, cache := range f.caches {
		stats := cache.Stats()
		sum.RedisHits += stats.RedisHits
		sum.ReplicaHits += stats.ReplicaHits
		sum.Loads += stats.Loads
	}
	return sum
}

// watch counts, on the wire, the records that each server is asked for.
func (f *fleet) watch(service string, on []*testbed.Server) (counts func() []int64) {
	asked, isRead, record := make([]atomic.Int64, len(on)), testbed.Is("mget"), service+":row:"
	for i, server := range on {
		f.proxy.Watch(func(c testbed.Command) {
			for _, word := range c {
				if isRead(c) && strings.HasPrefix(word, record) {
					asked[i].Add(1)
				}
			}
		}, server.Addr())
	}
	return func() (counts []int64) {
		for i := range asked {
			counts = append(counts, asked[i].Load())
		}
		return counts
	}
}
