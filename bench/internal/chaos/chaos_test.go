package chaos

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

func TestMain(m *testing.M) {
	logging.Disable()
	leaktest.Main(m)
}

func short(topology Topology) Config {
	return Config{Topology: topology, Seed: 1, Duration: 2 * time.Second, Instances: 3, Workers: 4, Keys: 16, Polls: 5, FailoverWeight: 1, workerRest: 2 * time.Millisecond}
}

func run(t *testing.T, cfg Config) *Report {
	t.Helper()
	testbed.RequireServer(t)
	report, err := Run(t.Context(), cfg, func(line string) { t.Log(line) })
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func TestPromiseHolds(t *testing.T) {
	for _, topology := range topologies {
		t.Run(string(topology), func(t *testing.T) {
			t.Parallel()
			cfg := short(topology)
			cfg.everyFault, cfg.Counters = true, true
			report := run(t, cfg)
			if err := report.Err(); err != nil {
				t.Errorf("%v\n%s", err, strings.Join(report.Examples, "\n\n"))
			}
			if report.LocalHits == 0 || report.RedisHits == 0 || report.StaleReads == 0 || report.DeferredCalls == 0 || report.Totals.Checked == 0 ||
				report.PastLocal == 0 || report.PastLocal == report.Reads || report.Failovers == 0 ||
				report.ReplicaHits == 0 && topology != Single && topology != OneAddress {
				t.Errorf("the round tried too little: %+v", report.Findings)
			}
		})
	}
}

// mutation takes a rule out of nearcache by editing a script on its way to Redis.
type mutation struct {
	script, old, new string

	edited atomic.Bool
}

func (m *mutation) edit(cmd redis.Cmder) {
	words := cmd.Args()
	if cmd.Name() == "eval" && strings.HasPrefix(words[1].(string), "-- nearcache:"+m.script+"\n") {
		source := words[1].(string)
		if strings.Contains(source, m.old) {
			m.edited.Store(true)
		}
		// Redis never learns the original, so each EVALSHA of it fails, and the source comes this way again.
		words[1] = strings.Replace(source, m.old, m.new, 1)
	}
}

func (m *mutation) DialHook(next redis.DialHook) redis.DialHook { return next }

func (m *mutation) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		m.edit(cmd)
		return next(ctx, cmd)
	}
}

func (m *mutation) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			m.edit(cmd)
		}
		return next(ctx, cmds)
	}
}

func (m *mutation) run(t *testing.T, seed uint64) *Report {
	t.Helper()
	cfg := short(Single)
	cfg.Seed, cfg.hook = seed, m
	report := run(t, cfg)
	if !m.edited.Load() {
		t.Fatalf("the %s script no longer has %q", m.script, m.old)
	}
	return report
}

func TestCatchesAMissingRule(t *testing.T) {
	for rule, m := range map[string]*mutation{
		"a fill needs its lease":         {script: "fill", old: "r.nonce ~= nonce", new: "false"},
		"a write raises the floor":       {script: "write", old: "rank ~= '' and not below(rank, floor)", new: "false"},
		"a lone write raises the floor":  {script: "write", old: "'nc1|' .. rank .. '|'", new: "'nc1||'"},
		"a Set yields to a newer one":    {script: "write", old: "not (outdated or unordered or late or full)", new: "true"},
		"a bump replaces the token":      {script: "token", old: "mode == 'bump'", new: "false"},
		"a write reaches every key copy": {script: "write", old: "force(key, spell(", new: "if string.find(key, '#1$') then return '' end force(key, spell("},
		"a write is published":           {script: "publish", old: "ARGV[4]", new: "''"},
		"a message moves the position":   {script: "publish", old: "string.format('%d', tonumber(seq) + 1) .. '|' .. fresh .. 'm'", new: "seq .. '|' .. id"},
	} {
		t.Run(rule, func(t *testing.T) {
			t.Parallel()
			// A rule may matter only under one kind of fault, so this searches, as a long run would.
			const seeds = 50
			for seed := range uint64(seeds) {
				if report := m.run(t, seed); report.Err() != nil && report.Violations > 0 {
					t.Log(report.Examples[0])
					return
				}
			}
			t.Fatalf("no violation in %d rounds", seeds)
		})
	}
}

// The witness claims every number, so no writer learns of a loss. The same faults pass with the repair on.
func TestCatchesTheRepairSwitchedOff(t *testing.T) {
	t.Parallel()
	cfg := short(Named)
	cfg.Duration, cfg.onlyFault, cfg.everyFault = 3*time.Second, behindFailover, true
	if report := run(t, cfg); report.Err() != nil {
		t.Fatalf("with the repair: %v\n%s", report.Err(), strings.Join(report.Examples, "\n\n"))
	}
	off := &mutation{script: "witness", old: "add(number, number)", new: "add(1, number)"}
	cfg.hook = off
	// A busy machine stretches the repair's time, and the workers may have replaced every lost write by its end.
	const seeds = 20
	for cfg.Seed = range uint64(seeds) {
		report := run(t, cfg)
		if !off.edited.Load() {
			t.Fatalf("the witness script no longer has %q", off.old)
		}
		if report.Violations > 0 {
			if t.Log(report.Examples[0]); !strings.Contains(report.Examples[0], "its repair was due at") {
				t.Error("the history does not tell of the repair")
			}
			return
		}
	}
	t.Fatalf("no violation in %d rounds", seeds)
}

func TestHarmlessEditIsNotCaught(t *testing.T) {
	t.Parallel()
	report := (&mutation{script: "write", old: "local full", new: "local  full"}).run(t, 0)
	if err := report.Err(); err != nil {
		t.Errorf("%v\n%s", err, strings.Join(report.Examples, "\n\n"))
	}
}

func TestBadConfigNamesItsFlag(t *testing.T) {
	for flag, spoil := range map[string]func(*Config){
		"-topology":        func(c *Config) { c.Topology = "ring" },
		"-seeds":           func(c *Config) { c.Seeds = -1 },
		"-duration":        func(c *Config) { c.Duration = 0 },
		"-instances":       func(c *Config) { c.Instances = 0 },
		"-workers":         func(c *Config) { c.Workers = 0 },
		"-keys":            func(c *Config) { c.Keys = 0 },
		"-scan":            func(c *Config) { c.Scan = c.Keys + 1 },
		"-failovers":       func(c *Config) { c.Failovers = -1 },
		"-failover-weight": func(c *Config) { c.FailoverWeight = 0 },
		"-polls":           func(c *Config) { c.Polls = -1 },
	} {
		cfg := short(Single)
		spoil(&cfg)
		if _, err := Run(t.Context(), cfg, nil); err == nil || !strings.Contains(err.Error(), flag) {
			t.Errorf("%s: got %v", flag, err)
		}
	}
}

func TestCancelEndsARound(t *testing.T) {
	testbed.RequireServer(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cfg := short(Single)
	cfg.Duration = 10 * time.Minute
	if _, err := Run(ctx, cfg, func(string) { time.AfterFunc(time.Second, cancel) }); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
}
