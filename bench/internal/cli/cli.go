// Package cli is the harness's command line.
package cli

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"runtime"
	"slices"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/nearcache/nearcache/bench/internal/load"
	"github.com/nearcache/nearcache/bench/internal/report"
	"github.com/nearcache/nearcache/bench/internal/server"
)

// Exit statuses.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitInterrupted = 130
)

// Command is a scenario with flags of its own. Run gets every argument, -scenario too.
type Command struct {
	Name, About string
	Run         func(ctx context.Context, args []string, stdout, stderr io.Writer) error
}

// UsageError is a fault in the command line.
type UsageError struct{ Err error }

func (e UsageError) Error() string { return e.Err.Error() }
func (e UsageError) Unwrap() error { return e.Err }

// Main runs the harness until it is done or ctx ends, and returns the exit status.
func Main(ctx context.Context, args []string, stdout, stderr io.Writer, others ...Command) int {
	return status(ctx, dispatch(ctx, args, stdout, stderr, others), stderr)
}

func status(ctx context.Context, err error, stderr io.Writer) int {
	switch {
	case err == nil || errors.Is(err, flag.ErrHelp):
		return 0
	case ctx.Err() != nil:
		fmt.Fprintln(stderr, "bench: interrupted")
		return exitInterrupted
	case errors.As(err, new(UsageError)):
		fmt.Fprintf(stderr, "bench: %v (see -h)\n", err)
		return exitUsage
	}
	fmt.Fprintln(stderr, "bench:", err)
	return exitFailed
}

func dispatch(ctx context.Context, args []string, stdout, stderr io.Writer, others []Command) error {
	if i := slices.IndexFunc(others, func(c Command) bool { return c.Name == scenarioIn(args) }); i >= 0 {
		return others[i].Run(ctx, args, stdout, stderr)
	}
	o, err := parse(args, others)
	if errors.Is(err, flag.ErrHelp) {
		o.usage(stdout, others)
		return nil
	} else if err != nil {
		return UsageError{err}
	}
	return o.run(ctx, stdout, stderr)
}

func (o *options) run(ctx context.Context, stdout, stderr io.Writer) error {
	if err := o.checkPage(); err != nil {
		return UsageError{fmt.Errorf("-html: %w", err)}
	}
	srv, err := server.Open(ctx, o.redis)
	if err != nil {
		return fmt.Errorf("-redis: %w", err)
	}
	defer srv.Close()
	r := &report.Report{
		Scenario: o.scenario.Name, About: o.scenario.About, Server: srv.String(), Embedded: srv.Embedded(),
		Machine: fmt.Sprintf("%s %s/%s, GOMAXPROCS %d", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0)),
		Config:  o.Config, Flags: o.settings(),
	}
	if o.scenario.Caveats != nil {
		r.Caveats = o.scenario.Caveats(o.Config)
	}
	if r.Results, err = o.measure(ctx, srv, stderr); err != nil {
		return err
	}
	write := r.Table
	if o.json {
		write = r.JSON
	}
	if n := r.Violations(); n > 0 {
		err = fmt.Errorf("nearcache broke its promise in %d reads", n)
	}
	return errors.Join(err, write(stdout), o.writePage(r))
}

func (o *options) measure(ctx context.Context, srv *server.Server, stderr io.Writer) (results []*load.Result, err error) {
	const steps = 1000 // for each way
	bar := progressbar.NewOptions(steps*len(o.ways),
		progressbar.OptionSetWriter(stderr), progressbar.OptionSetVisibility(!o.quiet), progressbar.OptionSetWidth(30),
		progressbar.OptionThrottle(200*time.Millisecond), progressbar.OptionSetPredictTime(false), progressbar.OptionClearOnFinish())
	defer func() { _ = bar.Finish() }() // a bar that cannot be drawn is no reason to stop
	for i, w := range o.ways {
		bar.Describe(fmt.Sprintf("%-19s", w.Title))
		result, err := load.Measure(ctx, srv, w, o.Config, o.scenario.Plan, func(done float64) {
			_ = bar.Set(i*steps + int(done*(steps-1)))
		})
		if err != nil {
			return nil, err
		}
		results = append(results, result)
	}
	return results, nil
}
