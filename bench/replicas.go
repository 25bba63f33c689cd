package main

import (
	"context"
	"flag"
	"fmt"
	"io"

	"github.com/nearcache/nearcache/bench/internal/cli"
	"github.com/nearcache/nearcache/bench/internal/offload"
)

func runReplicas(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	var cfg offload.Config
	set := flag.NewFlagSet("bench -scenario replicas", flag.ContinueOnError)
	set.SetOutput(stderr)
	set.String("scenario", "replicas", "the scenario")
	set.StringVar(&cfg.Topology, "topology", "all", "single, sentinel, cluster or all; each primary has two replicas")
	set.Uint64Var(&cfg.Seed, "seed", 1, "seed of each worker's calls")
	set.IntVar(&cfg.Instances, "instances", 4, "instances")
	set.IntVar(&cfg.Workers, "workers", 8, "goroutines on each instance")
	set.IntVar(&cfg.Keys, "keys", 10_000, "keys, read and written with a Zipf skew")
	set.IntVar(&cfg.Calls, "calls", 100_000, "calls in each way")
	set.Float64Var(&cfg.Writes, "writes", 0.001, "share of the calls that write first")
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
	report, err := offload.Run(ctx, cfg)
	if err != nil {
		return err
	}
	return output.print(report, stdout)
}
