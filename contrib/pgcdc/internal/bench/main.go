// Command bench measures whether a follower keeps up with pgbench at full rate, and how long after a commit an
// instance drops its copy. It starts its own PostgreSQL and Redis. contrib/pgcdc/README.md describes the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"text/tabwriter"
	"time"
)

type settings struct {
	duration      time.Duration
	clients, rows int
	fsync         bool
}

func main() {
	var s settings
	flag.DurationVar(&s.duration, "duration", 30*time.Second, "length of each of the two runs, in whole seconds")
	flag.IntVar(&s.clients, "clients", 8, "pgbench's connections")
	flag.IntVar(&s.rows, "rows", 100_000, "rows that pgbench updates")
	flag.BoolVar(&s.fsync, "fsync", false, "wait for the disk at each commit, which slows pgbench")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, s, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, s settings, out io.Writer) error {
	if s.duration < time.Second || s.duration%time.Second != 0 || s.clients < 1 || s.rows < 1 {
		return errors.New("-duration must be a whole number of seconds, and -clients and -rows at least 1")
	}
	r := &rig{settings: s}
	defer r.close()
	if err := r.start(ctx); err != nil {
		return err
	}
	full, err := r.measure(ctx, 0)
	if err != nil {
		return err
	}
	half, err := r.measure(ctx, full.rate/2)
	if err != nil {
		return err
	}

	fmt.Fprintf(out, "%d cores, %d clients, %d rows, %v each, fsync %v\n\n", runtime.NumCPU(), s.clients, s.rows, s.duration, s.fsync)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "rate\tupdates/s\tupdates\tconfirmed\tcaught up after\tprobes\tcommit-to-dropped p50\tp99\tmax")
	full.print(table, "full")
	half.print(table, "half")
	return table.Flush()
}

func (m *measurement) print(out io.Writer, name string) {
	round := func(d time.Duration) time.Duration { return d.Round(10 * time.Microsecond) }
	percentile := func(p int) time.Duration { return round(m.delays[(len(m.delays)*p+99)/100-1]) }
	fmt.Fprintf(out, "%s\t%.0f\t%d\t%d\t%v\t%d\t%v\t%v\t%v\n",
		name, m.rate, m.updates, m.confirmed, round(m.catchUp), len(m.delays), percentile(50), percentile(99), percentile(100))
}
