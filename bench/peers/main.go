// Command peers measures nearcache beside other caches, and as its work grows, on a Redis that it starts.
// README.md gives the method.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime/pprof"
	"slices"
	"time"
)

type config struct {
	only                    *regexp.Regexp
	rounds, shrink          int
	round, staleness        time.Duration
	list                    bool
	traces                  []string
	cpuProfile, json, chart string
}

func main() {
	if err := run(os.Args[1:], os.Stdout, os.Stderr); err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "peers:", err)
		os.Exit(1)
	}
}

func parse(args []string, usage io.Writer) (config, error) {
	c := config{only: regexp.MustCompile("")}
	flags := flag.NewFlagSet("peers", flag.ContinueOnError)
	flags.SetOutput(usage)
	flags.Func("only", "run the cases whose names match `REGEXP`", func(s string) (err error) {
		c.only, err = regexp.Compile(s)
		return err
	})
	flags.Func("traces", "replay each *.txt.gz in `DIR`, which has a key on each line, in the trace and hitratio cases", func(dir string) (err error) {
		if c.traces, err = filepath.Glob(filepath.Join(dir, "*.txt.gz")); err == nil && len(c.traces) == 0 {
			err = errors.New("it has no *.txt.gz")
		}
		return err
	})
	flags.BoolVar(&c.list, "list", false, "print the names of the cases, and run nothing")
	flags.IntVar(&c.rounds, "rounds", 5, "rounds for each contender")
	flags.DurationVar(&c.round, "time", 200*time.Millisecond, "length of a round; cases that need longer take a multiple")
	flags.DurationVar(&c.staleness, "staleness", time.Second, "nearcache's MaxStaleness")
	flags.IntVar(&c.shrink, "shrink", 1, "divide keys, tenants and local memory by `N`, to try a case out")
	flags.StringVar(&c.cpuProfile, "cpuprofile", "", "write a CPU profile to `FILE`; timed work has the label \"timed\"")
	flags.StringVar(&c.json, "json", "", "write every round's figures to `FILE`")
	flags.StringVar(&c.chart, "chart", "", "draw the cases trace/*"+charted+" as SVG in `FILE`")
	switch err := flags.Parse(args); {
	case err != nil:
		return c, err
	case flags.NArg() > 0:
		return c, fmt.Errorf("unexpected argument %q: choose cases with -only", flags.Arg(0))
	case c.rounds < 1 || c.round <= 0 || c.shrink < 1:
		return c, errors.New("-rounds, -time and -shrink must be positive")
	case c.chart != "" && !slices.ContainsFunc(choose(c), func(t trial) bool { return isCharted(t.caseName(2)) }):
		return c, fmt.Errorf("-chart needs -traces, and an -only that matches a case trace/*%s", charted)
	}
	return c, nil
}

func run(args []string, out, progress io.Writer) error {
	c, err := parse(args, progress)
	if err != nil {
		return err
	}
	chosen := choose(c)
	if len(chosen) == 0 {
		return fmt.Errorf("no case matches %q: -list prints their names", c.only)
	}
	if c.list {
		for _, t := range chosen {
			for _, cores := range t.cores {
				fmt.Fprintln(out, t.caseName(cores))
			}
		}
		return nil
	}

	// The files are made first, so that a bad path does not cost a whole run.
	var profile, figures, chart *os.File
	for file, path := range map[**os.File]string{&profile: c.cpuProfile, &figures: c.json, &chart: c.chart} {
		if path != "" {
			if *file, err = os.Create(path); err != nil {
				return err
			}
			defer (*file).Close()
		}
	}
	if profile != nil {
		if err := pprof.StartCPUProfile(profile); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	results, err := runTrials(c, chosen, progress)
	results.markdown(out)
	if figures != nil {
		err = errors.Join(err, json.NewEncoder(figures).Encode(results))
	}
	if chart != nil && err == nil {
		err = results.chart(chart)
	}
	return err
}
