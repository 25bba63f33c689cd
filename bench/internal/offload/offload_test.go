package offload

import (
	"slices"
	"strings"
	"testing"

	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

var short = Config{Topology: "single", Seed: 1, Instances: 2, Workers: 2, Keys: 100, Calls: 3000, Writes: 0.001}

func TestReplicasTakeTheHits(t *testing.T) {
	testbed.RequireServer(t)
	report, err := Run(t.Context(), short)
	if err != nil || report.Err() != nil {
		t.Fatal(err, report)
	}
	without, with := report.Results[0], report.Results[1]
	if without.PrimaryShare() != 1 || slices.Max(without.AskedOfReplicas) != 0 || with.PrimaryShare() > 0.4 ||
		slices.Min(with.AskedOfReplicas) == 0 || with.AskedOfPrimaries[0] > without.AskedOfPrimaries[0]/2 {
		t.Errorf("got %+v", report.Results)
	}
	var out strings.Builder
	if err := report.Print(&out); err != nil || !strings.Contains(out.String(), "100.0%") {
		t.Errorf("printed %q, %v", out.String(), err)
	}
}

func TestBadConfigNamesItsFlag(t *testing.T) {
	for flag, spoil := range map[string]func(*Config){
		"-topology":  func(c *Config) { c.Topology = "ring" },
		"-instances": func(c *Config) { c.Instances = 0 },
		"-workers":   func(c *Config) { c.Workers = 0 },
		"-keys":      func(c *Config) { c.Keys = 0 },
		"-calls":     func(c *Config) { c.Calls = 3 },
		"-writes":    func(c *Config) { c.Writes = 1 },
	} {
		cfg := short
		if spoil(&cfg); cfg.Check() == nil || !strings.Contains(cfg.Check().Error(), flag) {
			t.Errorf("%s: got %v", flag, cfg.Check())
		}
	}
}
