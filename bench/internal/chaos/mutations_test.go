package chaos

import (
	"cmp"
	"context"
	"flag"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

var allMutations = flag.Bool("mutations", false, "take out every rule in turn, as scripts/mutations does")

// mutation takes a rule out of nearcache by editing a script on its way to Redis. The script marks the rule's line with
// a trailing "-- rule: NAME".
type mutation struct {
	script, rule string
	code         string // finds a line by what it says, in place of a rule
	instead      string // of that line; $1 is its code
	hidesRecords bool   // a Set sees no record, so the rules that Go applies to one find nothing

	edited atomic.Bool
}

func (m *mutation) edit(cmd redis.Cmder) {
	words := cmd.Args()
	if cmd.Name() != "eval" || (testbed.Command{"eval", text(words[1])}).Script() != m.script {
		return
	}
	source, line := text(words[1]), regexp.MustCompile(`(?m)^(.*) -- rule: `+m.rule+`$`)
	if m.code != "" {
		line = regexp.MustCompile("(" + regexp.QuoteMeta(m.code) + ")")
	}
	if line.MatchString(source) {
		m.edited.Store(true)
		// Redis never learns the original, so each EVALSHA of it fails, and the source comes this way again.
		words[1] = line.ReplaceAllString(source, m.instead)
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
			if m.hidesRecords && cmd.Name() == "getrange" {
				cmd.Args()[1] = text(cmd.Args()[1]) + ":hidden"
			}
		}
		return next(ctx, cmds)
	}
}

func (m *mutation) run(t *testing.T, cfg Config) *Report {
	t.Helper()
	cfg.hook = m
	report := run(t, cfg)
	if !m.edited.Load() {
		t.Fatalf("the %s script has no line with %q", m.script, cmp.Or(m.code, "-- rule: "+m.rule))
	}
	return report
}

// search returns the first violation's history. A rule may matter only in a rare race, so it tries seeds, as a long run would.
func (m *mutation) search(t *testing.T, cfg Config) string {
	t.Helper()
	const seeds = 50
	for cfg.Seed = range uint64(seeds) {
		if report := m.run(t, cfg); report.Violations > 0 {
			t.Log(report.Examples[0])
			return report.Examples[0]
		}
	}
	t.Fatalf("no violation in %d rounds", seeds)
	return ""
}

// quiet is a round with no fault, which needs no server under -short. Under the race detector miniredis is too slow for it.
func quiet() Config {
	cfg := short(Single)
	if testing.Short() {
		cfg.Topology, cfg.Duration = embedded, 3*maxStaleness
	}
	cfg.Instances, cfg.Workers, cfg.onlyFault = 2, 2, "none"
	return cfg
}

func only(fault string) Config {
	cfg := short(Single)
	cfg.onlyFault = fault
	return cfg
}

func TestCatchesAMissingRule(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		mutation *mutation
		round    Config
		slow     bool // so only scripts/mutations runs it
	}{
		"a write leaves a tombstone": {&mutation{script: "write", rule: "write-leaves-tombstone"}, quiet(), false},
		"a bump replaces the token":  {&mutation{script: "token", rule: "bump-replaces-token"}, quiet(), false},
		"a write is published":       {&mutation{script: "publish", rule: "message-has-marks"}, quiet(), false},

		"a fill needs its lease":       {&mutation{script: "fill", rule: "swap-compares"}, short(Single), false},
		"a late Set stores nothing":    {&mutation{script: "write", rule: "swap-compares"}, only(brokenInFlight), false},
		"a later write stands":         {&mutation{script: "write", rule: "later-write-stands"}, only(brokenInFlight), false},
		"a write raises the floor":     {&mutation{script: "write", rule: "write-raises-floor"}, short(Single), true},
		"a Set yields to a newer one":  {&mutation{script: "write", rule: "swap-compares", hidesRecords: true}, only("none"), true},
		"a higher version stands":      {&mutation{script: "write", rule: "higher-version-stands"}, short(Single), true},
		"a message moves the position": {&mutation{script: "publish", rule: "message-moves-position"}, short(Single), true},
		"a write reaches every key copy": {
			&mutation{script: "write", rule: "write-leaves-tombstone", instead: "if not string.find(key, '#1$$') then $1 end"}, short(Single), true,
		},
	} {
		if c.slow && !*allMutations {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c.mutation.search(t, c.round)
		})
	}
	if *allMutations {
		t.Run("a lost write is repeated", catchesTheRepairSwitchedOff)
		t.Run("a replica proves that it is fresh", catchesAReplicaThatIsTakenForFresh)
	}
}

// So the rounds of TestCatchesAMissingRule pass with every rule in.
func TestHarmlessEditIsNotCaught(t *testing.T) {
	t.Parallel()
	rounds := map[string]Config{"quiet": quiet(), "broken connections": only(brokenInFlight), lateMessages: only(lateMessages)}
	scanned := quiet()
	scanned.Scanners, scanned.Scan, scanned.Rescans = 1, scanned.Keys, 3
	rounds["scanners"] = scanned
	if *allMutations {
		flood := only(floodedWitnesses)
		flood.Floods, flood.everyFault = true, true
		rounds["any fault"], rounds["flood"] = short(Single), flood
	}
	for name, cfg := range rounds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := &mutation{script: "write", rule: "write-leaves-tombstone", instead: "do $1 end"}
			wantPromiseKept(t, m.run(t, cfg))
		})
	}
}

// The witness claims every number, so no writer learns of a loss. The same faults pass with the repair on.
func catchesTheRepairSwitchedOff(t *testing.T) {
	t.Parallel()
	cfg := short(Named)
	cfg.Duration, cfg.onlyFault, cfg.everyFault = 3*time.Second, behindFailover, true
	wantPromiseKept(t, run(t, cfg))
	off := &mutation{script: "witness", rule: "witness-adds-one-number", instead: "replies[i] = add(1, number)"}
	if !strings.Contains(off.search(t, cfg), "its repair was due at") {
		t.Error("the history does not tell of the repair")
	}
}
