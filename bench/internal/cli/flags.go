package cli

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/nearcache/nearcache/bench/internal/load"
	"github.com/nearcache/nearcache/bench/internal/scenario"
	"github.com/nearcache/nearcache/bench/internal/trace"
	"github.com/nearcache/nearcache/bench/internal/way"
)

const (
	maxWorkers = 10_000 // in all
	day        = 24 * time.Hour
)

// options is a command line.
type options struct {
	load.Config
	scenario                scenario.Scenario
	ways                    []way.Way
	redis, html, trace      string
	column                  string
	log                     *trace.Log // nil without -trace
	json, quiet, adviceOnly bool
	flags                   *flag.FlagSet
}

// outputFlags do not shape the work. -redis may also hold a password.
var outputFlags = []string{"redis", "html", "json", "quiet", "advice-only"}

// replayFlags mean nothing to the advice.
var replayFlags = []string{
	"redis", "ways", "workers", "max-staleness", "redis-timeout", "not-found-ttl", "stale-while-revalidate", "max-wait", "max-loads", "max-batch",
}

func newOptions(s scenario.Scenario) *options {
	o := &options{Config: s.Defaults(), scenario: s, ways: s.Ways(), flags: flag.NewFlagSet("bench", flag.ContinueOnError)}
	f := o.flags
	f.SetOutput(io.Discard)
	f.String("scenario", s.Name, "the `name` of the work to run")
	f.StringVar(&o.trace, "trace", "", "replay the key log in this `file`, and advise on options: one key a line, a CSV or redis-cli MONITOR's output, gzipped or not")
	f.StringVar(&o.column, "trace-column", "", "read -trace as a CSV with a header, whose column of this `name` holds the keys")
	f.BoolVar(&o.adviceOnly, "advice-only", false, "give the advice of -trace without the replay, in seconds and with no Redis")
	f.StringVar(&o.redis, "redis", "", "use the server at this `address`, host:port or a redis:// URL, in place of an embedded miniredis")
	f.Var(ways(&o.ways), "ways", "the `list` of ways to run")
	f.BoolVar(&o.json, "json", false, "print JSON in place of the table")
	f.StringVar(&o.html, "html", "", "also write a report with plots to this `file`")
	f.BoolVar(&o.quiet, "quiet", false, "show no progress bar, even on a terminal")

	f.Var(count(&o.Instances, 1, 1000), "instances", "the `number` of instances")
	f.Var(count(&o.Workers, 1, maxWorkers), "workers", "the `number` of workers on each instance")
	f.Var(count(&o.Keys, 1, trace.MaxKeys), "keys", "the `number` of keys")
	f.Var(size(&o.ValueSize, 0, 4<<20), "value-size", "the `size` of a value's body")
	f.Var(decimal(&o.Skew, 0, 1000, false), "skew", "the Zipf `exponent`; 0 is uniform")
	f.Var(count(&o.Groups, 1, trace.MaxKeys), "groups", "the `number` of lists or tenants")
	f.Var(count(&o.Batch, 1, 100_000), "batch", "the `number` of keys in a request")
	f.Var(duration(&o.OriginLatency, 0, 5*time.Second, false), "origin-latency", "the `time` that a load takes")
	f.Var(decimal(&o.WriteShare, 0, 1, false), "writes", "the `share` of requests that are writes")
	f.Var(decimal(&o.WriteRate, 0.01, 1e6, true), "write-rate", "the `number` of writes a second, beside those of -writes")
	f.Var(decimal(&o.Rate, 0.01, 1e9, true), "rate", "a fixed `number` of requests a second over all instances; 0 is as fast as they go")
	f.Var(duration(&o.Duration, time.Millisecond, day, false), "duration", "the `time` for which each way is measured")
	f.Var(count(&o.Requests, 1, math.MaxInt), "requests", "end each way after this `number` of requests")
	f.Var(duration(&o.Warmup, 0, day, false), "warmup", "the `time` for which each way runs before it is measured")
	f.BoolVar(&o.Cold, "cold", o.Cold, "start with nothing in Redis, and no warm-up")
	f.Uint64Var(&o.Seed, "seed", o.Seed, "the `number` that seeds each worker's choices")

	option := func(name string, to *time.Duration, field string) {
		f.Var(duration(to, time.Millisecond, day, *to == 0), name, field+", a `time`")
	}
	f.Var(size(&o.LocalBytes, 1, 1<<40), "local-bytes", "Options.LocalBytes, a `size` for each instance")
	option("max-staleness", &o.MaxStaleness, "Options.MaxStaleness")
	option("redis-timeout", &o.RedisTimeout, "Options.RedisTimeout")
	option("ttl", &o.TTL, "CacheOptions.TTL, and cache-aside's")
	option("not-found-ttl", &o.NotFoundTTL, "CacheOptions.NotFoundTTL, and cache-aside's")
	option("local-ttl", &o.LocalTTL, "CacheOptions.LocalTTL")
	option("stale-while-revalidate", &o.StaleWhileRevalidate, "CacheOptions.StaleWhileRevalidate")
	option("max-wait", &o.MaxWait, "CacheOptions.MaxWait")
	f.Var(admission(&o.Admit), "admit", "CacheOptions.Admit, a `policy`: hot, all or none")
	f.Var(count(&o.HotReads, 1, 1_000_000), "hot-reads", "CacheOptions.HotReads, a `number`")
	f.Var(count(&o.MaxLoads, 1, 1_000_000), "max-loads", "CacheOptions.MaxLoads, a `number`")
	f.Var(count(&o.MaxBatch, 1, 1_000_000), "max-batch", "CacheOptions.MaxBatch, a `number`")
	return o
}

// scenarioIn finds -scenario without parsing the other flags, whose defaults and very names depend on it.
func scenarioIn(args []string) string {
	name := scenario.All[0].Name
	for i, arg := range args {
		if flagName, text, joined := strings.Cut(arg, "="); flagName != "-scenario" && flagName != "--scenario" {
			continue
		} else if joined {
			name = text
		} else if i+1 < len(args) {
			name = args[i+1]
		}
	}
	return name
}

// parse returns options with flag.ErrHelp too.
func parse(args []string, others []Command) (*options, error) {
	name := scenarioIn(args)
	i := slices.IndexFunc(scenario.All, func(s scenario.Scenario) bool { return s.Name == name })
	if i < 0 {
		var names []string
		for _, c := range commands(others) {
			names = append(names, c.Name)
		}
		return nil, fmt.Errorf("invalid value %q for flag -scenario: want one of %s", name, strings.Join(names, ", "))
	}
	o := newOptions(scenario.All[i])
	if err := o.flags.Parse(args); err != nil {
		return o, err
	}
	if o.given("trace") {
		log, err := trace.ReadFile(o.trace, strings.TrimSpace(o.column))
		if err != nil {
			return nil, fmt.Errorf("-trace: %w", err)
		}
		o = newOptions(scenario.Replay(log))
		o.log = log
		if err := o.flags.Parse(args); err != nil {
			return o, err
		}
	}
	if o.given("requests") && !o.given("duration") {
		o.Duration = 0
	}
	return o, o.check()
}

func (o *options) given(name string) (given bool) {
	o.flags.Visit(func(f *flag.Flag) { given = given || f.Name == name })
	return given
}

// check looks at what no single flag can tell.
func (o *options) check() error {
	if i := slices.IndexFunc(o.scenario.Unused, o.given); i >= 0 {
		return fmt.Errorf("-%s does not apply to the %s scenario", o.scenario.Unused[i], o.scenario.Name)
	}
	if i := slices.IndexFunc(replayFlags, o.given); i >= 0 && o.adviceOnly {
		return fmt.Errorf("-%s does not apply with -advice-only", replayFlags[i])
	}
	switch {
	case o.flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: bench takes only flags", o.flags.Arg(0))
	case o.given("trace-column") && (o.log == nil || strings.TrimSpace(o.column) == ""):
		return errors.New("-trace-column needs -trace, and the name of a column")
	case o.adviceOnly && o.log == nil:
		return errors.New("-advice-only needs -trace")
	case o.given("redis") && o.redis == "":
		return errors.New("-redis is empty: want host:port or a redis:// URL")
	case o.given("html") && o.html == "":
		return errors.New("-html is empty: want a file name")
	case o.Instances*o.Workers > maxWorkers && !o.adviceOnly:
		return fmt.Errorf("-instances times -workers is %d: want at most %d", o.Instances*o.Workers, maxWorkers)
	case o.Groups > o.Keys:
		return fmt.Errorf("-groups is %d: want no more than -keys, which is %d", o.Groups, o.Keys)
	case o.Batch > o.Keys:
		return fmt.Errorf("-batch is %d: want no more than -keys, which is %d", o.Batch, o.Keys)
	case o.Cold && o.given("warmup"):
		return errors.New("-warmup does not apply with -cold")
	}
	return nil
}

// settings returns the flags that shaped the work.
func (o *options) settings() map[string]string {
	settings := map[string]string{}
	o.flags.VisitAll(func(f *flag.Flag) {
		off := f.Value.String() == "" || f.Name == "requests" && o.Requests == 0 || f.Name == "duration" && o.Duration == 0 ||
			f.Name == "warmup" && o.Cold || o.adviceOnly && slices.Contains(replayFlags, f.Name)
		if !off && !slices.Contains(outputFlags, f.Name) && !slices.Contains(o.scenario.Unused, f.Name) {
			settings[f.Name] = f.Value.String()
		}
	})
	return settings
}

func (o *options) usage(w io.Writer, others []Command) {
	fmt.Fprint(w, "Usage: bench [flags]\n\n"+
		"Runs the same work as plain cache-aside, as nearcache without its local tier, and as nearcache, and judges\n"+
		"every read against the origin. It fails if nearcache breaks its promise.\n\n"+
		"Scenarios (-scenario NAME -h shows the flags and defaults of one):\n")
	for _, c := range commands(others) {
		fmt.Fprintf(w, "  %-12s %s\n", c.Name, c.About)
	}
	fmt.Fprintln(w, "\nFlags of", o.scenario.Name+":")
	used := flag.NewFlagSet("", flag.ContinueOnError)
	o.flags.VisitAll(func(f *flag.Flag) {
		if !slices.Contains(o.scenario.Unused, f.Name) {
			used.Var(f.Value, f.Name, f.Usage)
		}
	})
	used.SetOutput(w)
	used.PrintDefaults()
}

// commands names every scenario.
func commands(others []Command) (all []Command) {
	for _, s := range scenario.All {
		all = append(all, Command{Name: s.Name, About: s.About})
	}
	return append(all, others...)
}
