// Command nearcache looks into a service's caches and invalidates them, for the person on call.
// docs/operating/runbook.md says what to type when.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"reflect"
	"regexp"
	"syscall"

	"github.com/alecthomas/kong"
	"github.com/redis/go-redis/v9/logging"
	"golang.org/x/term"
)

const (
	exitFailed   = 1
	exitUsage    = 2
	exitFindings = 3
)

const description = `Look into a service's caches, and invalidate them in Redis and on every instance.

Examples:

  export NEARCACHE_REDIS=redis://HOST NEARCACHE_SERVICE=shop
  nearcache caches
  nearcache inspect product 42
  nearcache drop product 42 43
  nearcache drop product < keys.txt

The password comes from NEARCACHE_PASSWORD, or the URL; the sentinels' from NEARCACHE_SENTINEL_PASSWORD.

Exit codes: 0 done; 1 Redis failed, a write was not confirmed, or the answer was no; 2 bad input, and nothing was written; 3 doctor found an error.`

type commandLine struct {
	Target target `embed:""`

	Tenant string `placeholder:"ID" help:"The tenant, for a tenant's cache or namespace."`
	Force  bool   `help:"Go ahead with a cache that no instance describes."`
	JSON   bool   `name:"json" help:"Print JSON; for watch, one object a line."`

	Caches     cachesCmd     `cmd:"" help:"List the caches that running instances describe."`
	Inspect    inspectCmd    `cmd:"" help:"Explain what Redis holds for a key."`
	Drop       dropCmd       `cmd:"" help:"Invalidate keys. Their floors stay, or rise to a version."`
	Bump       bumpCmd       `cmd:"" help:"Invalidate every key of some namespaces."`
	Clear      clearCmd      `cmd:"" help:"Invalidate a whole cache, for every tenant."`
	DropTenant dropTenantCmd `cmd:"" help:"Invalidate all that is cached for a tenant."`
	Doctor     doctorCmd     `cmd:"" help:"Report what is wrong with this Redis, and what mends it."`
	Watch      watchCmd      `cmd:"" help:"Show writes as the bus carries them."`
}

// console is the process's side of a run.
type console struct {
	in       io.Reader
	out, err io.Writer
	terminal bool // in is one
}

func main() {
	logging.Disable() // what go-redis logs comes back as an error too
	os.Exit(run(context.Background(), os.Args[1:], console{os.Stdin, os.Stdout, os.Stderr, term.IsTerminal(int(os.Stdin.Fd()))}))
}

// untilInterrupted is for a command whose normal end is a signal. The others die of one.
func untilInterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
}

// exitError is an error with an exit code other than exitFailed.
type exitError struct {
	error
	code int
}

func badInput(format string, args ...any) error {
	return exitError{fmt.Errorf(format, args...), exitUsage}
}

// credentials matches those of a URL, which kong repeats if it is in the wrong place.
var credentials = regexp.MustCompile(`(rediss?://).*@`)

// verbatimStrings replaces kong's own reading, which goes through JSON and so changes a key that is not UTF-8.
var verbatimStrings = kong.KindMapper(reflect.String, kong.MapperFunc(func(ctx *kong.DecodeContext, target reflect.Value) error {
	token, err := ctx.Scan.PopValue("string")
	target.SetString(fmt.Sprint(token.Value))
	return err
}))

func run(ctx context.Context, args []string, c console) int {
	var line commandLine
	helped := false
	parser := kong.Must(&line, kong.Name("nearcache"), kong.Description(description), kong.Writers(c.out, c.err),
		kong.Exit(func(int) { helped = true }), kong.ConfigureHelp(kong.HelpOptions{Compact: true}), verbatimStrings)
	if len(args) == 0 {
		_, _ = parser.Parse([]string{"--help"})
		return exitUsage
	}
	parsed, err := parser.Parse(args)
	switch {
	case helped:
		return 0
	case err != nil:
		err = badInput("%w; see nearcache --help", err)
	default:
		s := &session{ctx: ctx, console: c, line: &line}
		defer s.close()
		if err = s.connect(); err == nil {
			err = parsed.Run(s)
		}
	}
	if err == nil {
		return 0
	}
	fmt.Fprintln(c.err, "nearcache:", printable(credentials.ReplaceAllString(err.Error(), "$1***@")))
	if exit, ok := errors.AsType[exitError](err); ok {
		return exit.code
	}
	return exitFailed
}
