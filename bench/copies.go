package main

import (
	"context"
	"flag"
	"io"

	"github.com/nearcache/nearcache/bench/internal/cli"
	"github.com/nearcache/nearcache/bench/internal/shares"
)

func runCopies(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	var cfg shares.Config
	set := flag.NewFlagSet("bench -scenario copies", flag.ContinueOnError)
	set.SetOutput(stderr)
	set.String("scenario", "copies", "the scenario")
	set.String("redis", "", "refused: this scenario starts its own servers")
	set.IntVar(&cfg.Copies, "copies", 8, "the cache's Copies")
	set.IntVar(&cfg.Reads, "reads", 20_000, "reads of the key, in each way")
	set.IntVar(&cfg.WriteEvery, "write-every", 1000, "reads between two writes of the key")
	flags := faultFlags{set, set.Bool("json", false, "print the report as JSON")}
	if err := flags.parse(args); err != nil {
		return err
	}
	if err := cfg.Check(); err != nil {
		return cli.UsageError{Err: err}
	}
	report, err := shares.Run(ctx, cfg)
	if err != nil {
		return err
	}
	return flags.print(report, stdout)
}
