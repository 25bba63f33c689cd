// Package shares counts how the reads of one hot key fall on the shards of a Cluster, without key copies and with them.
package shares

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// Config describes a run. Its fields are named after the flags that set them.
type Config struct {
	Copies     int
	Reads      int
	WriteEvery int // reads
}

// Check names the flag that is out of range.
func (c *Config) Check() error {
	switch {
	case c.Copies < 2 || c.Copies > 64:
		return errors.New("-copies must be from 2 to 64")
	case c.Reads < 1 || c.Reads > 10_000_000:
		return errors.New("-reads must be from 1 to 10000000")
	case c.WriteEvery < 1:
		return errors.New("-write-every must be at least 1")
	}
	return nil
}

// Report is a run.
type Report struct {
	Reads   int      `json:"reads"`
	Writes  int      `json:"writes"`
	Results []Result `json:"results"`
}

// Result is one way. Commands are those that name the key or a copy of it.
type Result struct {
	Copies     int                   `json:"copies"`
	ShardReads [testbed.Shards]int64 `json:"shard_reads"`
	Scripts    int64                 `json:"scripts"`
	Loads      int64                 `json:"loads"`
	Stale      int                   `json:"stale"`
}

// Run starts a Cluster of its own. A stale read is not an error here: see Report.Err.
func Run(ctx context.Context, cfg Config) (*Report, error) {
	cluster, err := testbed.StartCluster(false)
	if err != nil {
		return nil, err
	}
	defer cluster.Close()
	report := &Report{Reads: cfg.Reads, Writes: (cfg.Reads - 1) / cfg.WriteEvery}
	for _, copies := range []int{0, cfg.Copies} {
		result, err := measure(ctx, cfg, cluster, copies)
		if err != nil {
			return nil, fmt.Errorf("with %d copies: %w", copies, err)
		}
		report.Results = append(report.Results, result)
	}
	return report, nil
}

// measure has one reader, since reads that run together share a command.
func measure(ctx context.Context, cfg Config, cluster *testbed.Cluster, copies int) (Result, error) {
	result, service := Result{Copies: copies}, "copies"+strconv.Itoa(copies)
	var shardReads [testbed.Shards]atomic.Int64
	var scripts, loads, version atomic.Int64
	proxy := testbed.NewProxy()
	defer proxy.Close()
	for i, addr := range cluster.Addrs() {
		proxy.Watch(func(c testbed.Command) {
			if !slices.ContainsFunc(c, func(word string) bool { return strings.HasPrefix(word, service+":home:") }) {
				return
			}
			if testbed.Is("eval", "evalsha")(c) {
				scripts.Add(1)
			} else {
				shardReads[i].Add(1)
			}
		}, addr)
	}
	rdb := cluster.Client(testbed.ClientOptions{Proxy: proxy})
	defer rdb.Close()
	client, err := tiered.New(rdb, tiered.Options{Service: service, RedisTimeout: 5 * time.Second, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return result, err
	}
	defer client.Close()
	cache, err := tiered.NewCache(client, tiered.CacheOptions[string, int64]{
		Name: "home", Admit: tiered.AdmitNone, Copies: copies, TTL: time.Hour, Version: func(v int64) int64 { return v },
		Load: func(context.Context, string) (int64, error) { loads.Add(1); return version.Load(), nil },
	})
	if err == nil {
		err = client.WaitConnected(ctx)
	}
	for i := 1; i <= cfg.Reads && err == nil; i++ {
		var got int64
		if got, err = cache.Get(ctx, "screen"); got != version.Load() {
			result.Stale++
		}
		if err == nil && i%cfg.WriteEvery == 0 && i < cfg.Reads {
			err = cache.Invalidate(ctx, "screen", version.Add(1))
		}
	}
	for i := range shardReads {
		result.ShardReads[i] = shardReads[i].Load()
	}
	result.Scripts, result.Loads = scripts.Load(), loads.Load()
	return result, err
}

// Share is a shard's part of the reads that Redis got, from 0 to 1.
func (r *Result) Share(shard int) float64 {
	var all int64
	for _, n := range r.ShardReads {
		all += n
	}
	return float64(r.ShardReads[shard]) / float64(max(all, 1))
}

// Err is nil if no read was stale.
func (r *Report) Err() error {
	for _, result := range r.Results {
		if result.Stale > 0 {
			return fmt.Errorf("with %d copies, %d reads were stale", result.Copies, result.Stale)
		}
	}
	return nil
}

// Print writes the report as a table.
func (r *Report) Print(out io.Writer) error {
	fmt.Fprintf(out, "%d reads and %d writes of one key under AdmitNone, on a Cluster of %d shards\n\n", r.Reads, r.Writes, testbed.Shards)
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(w, "copies\treads of shard 1\tshard 2\tshard 3\tscripts\tloads\tstale\t")
	for _, result := range r.Results {
		fmt.Fprintf(w, "%d\t", result.Copies)
		for shard, n := range result.ShardReads {
			fmt.Fprintf(w, "%d (%.0f%%)\t", n, 100*result.Share(shard))
		}
		fmt.Fprintf(w, "%d\t%d\t%d\t\n", result.Scripts, result.Loads, result.Stale)
	}
	return w.Flush()
}
