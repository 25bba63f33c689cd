package chaos

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

func TestMain(m *testing.M) {
	logging.Disable()
	testbed.Overlap(3) // a round mostly waits for its faults, but more would starve each other under the race detector
	leaktest.Main(m)
}

func short(topology Topology) Config {
	return Config{Topology: topology, Seed: 1, Duration: 2 * time.Second, Instances: 3, Workers: 4, Keys: 16, Polls: 5, FailoverWeight: 1, Rest: 2 * time.Millisecond}
}

func run(t *testing.T, cfg Config) *Report {
	t.Helper()
	if cfg.Topology != embedded {
		testbed.RequireServer(t)
	}
	report, err := Run(t.Context(), cfg, func(line string) { t.Log(line) })
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func wantPromiseKept(t *testing.T, report *Report) {
	t.Helper()
	if err := report.Err(); err != nil {
		t.Errorf("%v\n%s", err, strings.Join(report.Examples, "\n\n"))
	}
}

func TestPromiseHolds(t *testing.T) {
	for _, topology := range topologies {
		t.Run(string(topology), func(t *testing.T) {
			t.Parallel()
			cfg := short(topology)
			cfg.everyFault, cfg.Counters, cfg.serversRest = true, true, maxStaleness
			report := run(t, cfg)
			wantPromiseKept(t, report)
			if report.LocalHits == 0 || report.RedisHits == 0 || report.StaleReads == 0 || report.DeferredCalls == 0 || report.Totals.Checked == 0 ||
				report.PastLocal == 0 || report.PastLocal == report.Reads || report.Failovers == 0 ||
				report.Strict.LocalHits == 0 || report.Strict.LeaseWaits == 0 || report.HeldMessages == 0 ||
				report.Sessions.Found == 0 || report.Sessions.Missing == 0 ||
				report.ReplicaHits == 0 && topology != Single && topology != OneAddress && topology != TLS {
				t.Errorf("the round tried too little: %+v", report.Findings)
			}
		})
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
		"-scanners":        func(c *Config) { c.Scanners = -1 },
		"-rest":            func(c *Config) { c.Rest = -1 },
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
