package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"time"

	"github.com/nearcache/nearcache/bench/internal/cli"
	"github.com/nearcache/nearcache/bench/internal/counts"
	"github.com/nearcache/nearcache/bench/internal/server"
)

func runCounters(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	var cfg counts.Config
	set := flag.NewFlagSet("bench -scenario counters", flag.ContinueOnError)
	set.SetOutput(stderr)
	set.String("scenario", "counters", "the scenario")
	address := set.String("redis", "", "use the server at this address, host:port or a redis:// URL, in place of an embedded miniredis")
	set.DurationVar(&cfg.Duration, "duration", 3*time.Second, "length of each way")
	set.Uint64Var(&cfg.Seed, "seed", 1, "seed of each worker's keys")
	set.IntVar(&cfg.Instances, "instances", 4, "instances")
	set.IntVar(&cfg.Workers, "workers", 4, "goroutines on each instance")
	set.IntVar(&cfg.Keys, "keys", 100, "keys, added to with a Zipf skew")
	set.DurationVar(&cfg.OriginLatency, "origin-latency", 5*time.Millisecond, "time that a transaction takes")
	set.DurationVar(&cfg.SaveEvery, "save-every", time.Second, "the counter's SaveEvery")
	output := faultFlags{set, set.Bool("json", false, "print the report as JSON")}
	err := set.Parse(args)
	if err == nil && set.NArg() > 0 {
		err = fmt.Errorf("unexpected argument %q", set.Arg(0))
	} else if err == nil {
		err = cfg.Check()
	}
	if err != nil {
		return cli.UsageError{Err: err}
	}
	srv, err := server.Open(ctx, *address)
	if err != nil {
		return fmt.Errorf("-redis: %w", err)
	}
	defer srv.Close()
	report, err := counts.Run(ctx, cfg, srv)
	if err != nil {
		return err
	}
	return output.print(report, stdout)
}
