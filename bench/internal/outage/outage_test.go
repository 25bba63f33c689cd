package outage

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

func TestMain(m *testing.M) {
	logging.Disable()
	leaktest.Main(m)
}

// short has a deadline that a busy machine can keep.
func short() Config {
	return Config{
		Server: "embedded", Duration: 3 * time.Second, Seed: 1, Instances: 2, Workers: 64, Keys: 100, Rate: 200,
		Deadline: 30 * time.Second, OriginLatency: 20 * time.Millisecond, MaxLoads: 2,
	}
}

func run(t *testing.T, cfg Config) *Report {
	t.Helper()
	report, err := Run(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func TestReadsSurviveAndLoadsKeepUnderTheCap(t *testing.T) {
	t.Parallel()
	for _, server := range []string{"embedded", "real"} {
		t.Run(server, func(t *testing.T) {
			t.Parallel()
			cfg := short()
			if cfg.Server = server; server == "real" {
				testbed.RequireServer(t)
			}
			report := run(t, cfg)
			if err := report.Err(); err != nil {
				t.Error(err)
			}
			for i, s := range report.Seconds {
				if s.Dark != (i == 1) || s.Nearcache.Reads != 200 || s.CacheAside.Reads != 200 {
					t.Errorf("second %d: %+v", i, s)
				}
			}
			if near, aside := report.Nearcache.Loads, report.CacheAside.Loads; near == 0 || near >= aside {
				t.Errorf("the origin took %d loads from nearcache and %d from cache-aside", near, aside)
			}
			var text strings.Builder
			if err := report.Print(&text); err != nil || !strings.Contains(text.String(), "     1  dark  |") {
				t.Errorf("printed %v:\n%s", err, &text)
			}
		})
	}
}

func TestFailedReadsFailTheRun(t *testing.T) {
	t.Parallel()
	cfg := short()
	cfg.Deadline, cfg.OriginLatency = 20*time.Millisecond, time.Minute
	if err := run(t, cfg).Err(); err == nil || !strings.Contains(err.Error(), "reads failed") {
		t.Fatalf("got %v", err)
	}
}

func TestLoadsPastTheCapFailTheRun(t *testing.T) {
	if err := (&Report{MaxLoads: 2, Nearcache: Figures{PeakLoads: 3}}).Err(); err == nil || !strings.Contains(err.Error(), "MaxLoads") {
		t.Fatalf("got %v", err)
	}
}

func TestBadConfigNamesItsFlag(t *testing.T) {
	for flag, spoil := range map[string]func(*Config){
		"-server":    func(c *Config) { c.Server = "" },
		"-duration":  func(c *Config) { c.Duration = time.Second },
		"-instances": func(c *Config) { c.Instances = 0 },
		"-workers":   func(c *Config) { c.Workers = 0 },
		"-keys":      func(c *Config) { c.Keys = 0 },
		"-rate":      func(c *Config) { c.Rate = 0 },
		"-deadline":  func(c *Config) { c.Deadline = 0 },
		"-max-loads": func(c *Config) { c.MaxLoads = 0 },
	} {
		cfg := short()
		spoil(&cfg)
		if _, err := Run(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), flag) {
			t.Errorf("%s: got %v", flag, err)
		}
	}
}
