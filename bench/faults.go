package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/nearcache/nearcache/bench/internal/chaos"
	"github.com/nearcache/nearcache/bench/internal/cli"
	"github.com/nearcache/nearcache/bench/internal/outage"
	"github.com/nearcache/nearcache/bench/internal/overload"
)

// faultFlags is the flags of a scenario that injects faults.
type faultFlags struct {
	*flag.FlagSet
	json *bool
}

// faultReport is the result of such a scenario. Err says whether the promise held.
type faultReport interface {
	Print(io.Writer) error
	Err() error
}

func newFaultFlags(scenario string, seed *uint64, stderr io.Writer) faultFlags {
	set := flag.NewFlagSet("bench -scenario "+scenario, flag.ContinueOnError)
	set.SetOutput(stderr)
	set.String("scenario", scenario, "the scenario")
	set.String("redis", "", "refused: this scenario starts its own servers")
	set.Uint64Var(seed, "seed", 0, "seed of the random choices (default random)")
	*seed = rand.Uint64N(1_000_000_000)
	return faultFlags{set, set.Bool("json", false, "print the report as JSON")}
}

func (f faultFlags) parse(args []string) error {
	err := f.Parse(args)
	if err == nil && f.NArg() > 0 {
		err = fmt.Errorf("unexpected argument %q", f.Arg(0))
	}
	f.Visit(func(given *flag.Flag) {
		if given.Name == "redis" {
			err = errors.New("-redis is refused: this scenario injects faults or overload, and only into servers that it has started itself; " +
				"to choose the server program, set NEARCACHE_REDIS_SERVER")
		}
	})
	if err != nil {
		return cli.UsageError{Err: err}
	}
	return nil
}

func (f faultFlags) print(report faultReport, stdout io.Writer) error {
	if !*f.json {
		return errors.Join(report.Print(stdout), report.Err())
	}
	encoder := json.NewEncoder(stdout)
	encoder.SetIndent("", "  ")
	return errors.Join(encoder.Encode(report), report.Err())
}

func runChaos(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	var cfg chaos.Config
	flags := newFaultFlags("chaos", &cfg.Seed, stderr)
	flags.StringVar((*string)(&cfg.Topology), "topology", string(chaos.Single), "single, sentinel, cluster, named, one-address, tls, or all in turn")
	flags.IntVar(&cfg.Seeds, "seeds", 0, "rounds, each with the next seed and fresh servers (default one for each topology)")
	flags.Int64Var(&cfg.Reads, "reads", 0, "add rounds until this many reads have been checked")
	flags.Int64Var(&cfg.PastLocal, "past-local", 0, "add rounds until this many checked reads have got past the local tier")
	flags.Int64Var(&cfg.Failovers, "failovers", 0, "add rounds until there have been this many failovers and restores")
	flags.Int64Var(&cfg.Writes, "writes", 0, "add rounds until this many keys and namespaces have been written")
	flags.DurationVar(&cfg.Duration, "duration", 20*time.Second, "length of each round")
	flags.IntVar(&cfg.Instances, "instances", 4, "instances, each behind its own fault proxy")
	flags.IntVar(&cfg.Workers, "workers", 24, "goroutines on each instance")
	flags.IntVar(&cfg.Keys, "keys", 256, "rows in each table")
	flags.IntVar(&cfg.Polls, "polls", 100, "repeats of a read while the local tier answers; fewer leave more time for Redis and for races")
	flags.DurationVar(&cfg.Rest, "rest", 0, "a worker's pause after each action, which leaves the processors to the scanners")
	flags.IntVar(&cfg.Scan, "scan", 0, "rows in a scanner's batch read; with 0 there are no scanners")
	flags.IntVar(&cfg.Scanners, "scanners", 2, "goroutines on each instance that only read, a good fifth of the time past the local tier")
	flags.IntVar(&cfg.Rescans, "rescans", 7, "repeats of a batch read in a cache with no local copies, which are mostly Redis hits")
	flags.IntVar(&cfg.FailoverWeight, "failover-weight", 1, "how many times as often as another fault of Redis each failover or restore comes")
	flags.BoolVar(&cfg.Counters, "counters", true, "run a write-behind counter too, and check its totals")
	flags.BoolVar(&cfg.Floods, "floods", true, "let one fault be a flood of deletions, which keeps a processor busy for seconds")
	if err := flags.parse(args); err != nil {
		return err
	}
	report, err := chaos.Run(ctx, cfg, func(line string) { fmt.Fprintln(stderr, line) })
	if len(report.Rounds) == 0 {
		return err
	}
	return errors.Join(err, flags.print(report, stdout))
}

func runOutage(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	var cfg outage.Config
	flags := newFaultFlags("outage", &cfg.Seed, stderr)
	flags.StringVar(&cfg.Server, "server", "embedded", "embedded, which needs only Go, or real")
	flags.DurationVar(&cfg.Duration, "duration", 12*time.Second, "length of the run; Redis is dark for the middle third")
	flags.IntVar(&cfg.Instances, "instances", 2, "instances of each subject")
	flags.IntVar(&cfg.Workers, "workers", 256, "reads that an instance serves at once")
	flags.IntVar(&cfg.Keys, "keys", 2000, "keys, read with a Zipf skew")
	flags.IntVar(&cfg.Rate, "rate", 2000, "reads a second, for each subject")
	flags.DurationVar(&cfg.Deadline, "deadline", 200*time.Millisecond, "deadline of each read")
	flags.DurationVar(&cfg.OriginLatency, "origin-latency", 5*time.Millisecond, "time that a load takes")
	flags.IntVar(&cfg.MaxLoads, "max-loads", 16, "nearcache's cap on an instance's concurrent loads")
	if err := flags.parse(args); err != nil {
		return err
	}
	report, err := outage.Run(ctx, cfg)
	if err != nil {
		return err
	}
	return flags.print(report, stdout)
}

func runOverload(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	var cfg overload.Config
	flags := newFaultFlags("overload", &cfg.Seed, stderr)
	flags.StringVar(&cfg.Server, "server", "real", "real, or embedded, which shares the heap that is measured")
	flags.DurationVar(&cfg.Step, "step", 3*time.Second, "how long each rate is offered")
	flags.IntVar(&cfg.InFlight, "in-flight", 10_000, "reads that the instance admits at once; the rest are refused")
	flags.IntVar(&cfg.Keys, "keys", 200_000, "keys, all in Redis and read evenly")
	flags.DurationVar(&cfg.Deadline, "deadline", time.Second, "deadline of each read, from when it was due")
	flags.DurationVar(&cfg.OriginLatency, "origin-latency", 5*time.Millisecond, "time that a load takes")
	if err := flags.parse(args); err != nil {
		return err
	}
	report, err := overload.Run(ctx, cfg)
	if err != nil {
		return err
	}
	return flags.print(report, stdout)
}
