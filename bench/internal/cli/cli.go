// Package cli is the harness's command line.
package cli

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/nearcache/nearcache/bench/internal/advice"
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
	r := &report.Report{
		Scenario: o.scenario.Name, About: o.scenario.About,
		Machine: fmt.Sprintf("%s %s/%s, GOMAXPROCS %d", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0)),
		Config:  o.Config, Flags: o.settings(),
	}
	if f, ok := stderr.(*os.File); o.quiet || !ok || !term.IsTerminal(int(f.Fd())) {
		stderr = io.Discard
	}
	var err error
	if !o.adviceOnly {
		err = o.measure(ctx, r, stderr)
	}
	if err == nil && o.log != nil {
		err = o.advise(ctx, r, stderr)
	}
	if err != nil {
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

// newBar is a spinner if steps is negative. A bar that cannot be drawn is no reason to stop, so its errors are ignored.
func newBar(w io.Writer, steps int) *progressbar.ProgressBar {
	return progressbar.NewOptions(steps,
		progressbar.OptionSetWriter(w), progressbar.OptionSetWidth(30), progressbar.OptionSetSpinnerChangeInterval(0),
		progressbar.OptionThrottle(200*time.Millisecond), progressbar.OptionSetPredictTime(false), progressbar.OptionClearOnFinish())
}

func (o *options) measure(ctx context.Context, r *report.Report, progress io.Writer) error {
	srv, err := server.Open(ctx, o.redis)
	if err != nil {
		return fmt.Errorf("-redis: %w", err)
	}
	defer srv.Close()
	r.Server, r.Embedded = srv.String(), srv.Embedded()
	if o.scenario.Caveats != nil {
		r.Caveats = o.scenario.Caveats(o.Config)
	}
	const steps = 1000 // for each way
	bar := newBar(progress, steps*len(o.ways))
	defer func() { _ = bar.Finish() }()
	for i, w := range o.ways {
		bar.Describe(fmt.Sprintf("%-19s", w.Title))
		result, err := load.Measure(ctx, srv, w, o.Config, o.scenario.Plan, func(done float64) {
			_ = bar.Set(i*steps + int(done*(steps-1)))
		})
		if err != nil {
			return err
		}
		r.Results = append(r.Results, result)
	}
	return nil
}

func (o *options) advise(ctx context.Context, r *report.Report, progress io.Writer) (err error) {
	bar := newBar(progress, -1)
	defer func() { _ = bar.Finish() }()
	bar.Describe("trying settings")
	r.Caveats = slices.Concat(o.log.Notes, r.Caveats)
	r.Advice, err = advice.Give(ctx, o.log, o.Config, o.scenario.Defaults().Tuning, func() { _ = bar.Add(1) })
	return err
}
