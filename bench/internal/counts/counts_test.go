package counts

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/bench/internal/server"
	"github.com/nearcache/nearcache/internal/test/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

var short = Config{Duration: 50 * time.Millisecond, Instances: 2, Workers: 2, Keys: 20, OriginLatency: time.Millisecond, SaveEvery: time.Second}

func embedded(t *testing.T) *server.Server {
	srv, err := server.Open(t.Context(), "")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(srv.Close)
	return srv
}

func TestEveryWayCountsEveryAddAndLeavesNothing(t *testing.T) {
	srv := embedded(t)
	report, err := Run(t.Context(), short, srv)
	if err != nil || report.Err() != nil {
		t.Fatal(err, report)
	}
	through, incr, behind := report.Results[0], report.Results[1], report.Results[2]
	if through.Transactions != through.Adds || incr.RedisCommands < incr.Adds || behind.Adds == 0 || behind.Transactions == 0 {
		t.Errorf("got %+v", report.Results)
	}
	rdb := srv.Client(new(server.Meter), 1)
	defer rdb.Close()
	if left := rdb.Keys(t.Context(), "*").Val(); len(left) > 0 {
		t.Errorf("Redis still has %v", left)
	}
	var text strings.Builder
	if err := report.Print(&text); err != nil || !strings.Contains(text.String(), "counter") {
		t.Errorf("printed %q: %v", text.String(), err)
	}
}

func TestAWrongTotalFailsTheRun(t *testing.T) {
	result, err := measure(t.Context(), short, embedded(t), way{"twice", func(f *fleet) ([]func(int) error, func(context.Context) ([]int64, error), error) {
		f.db.rows[3].total.Add(1)
		return writeThrough(f)
	}})
	if report := (Report{Results: []Result{result}}); err != nil || result.WrongTotals != 1 || report.Err() == nil {
		t.Fatalf("got %+v, %v", result, err)
	}
}

func TestBadConfigNamesItsFlag(t *testing.T) {
	for flag, spoil := range map[string]func(*Config){
		"-duration":       func(c *Config) { c.Duration = 0 },
		"-instances":      func(c *Config) { c.Instances = 0 },
		"-workers":        func(c *Config) { c.Workers = 0 },
		"-keys":           func(c *Config) { c.Keys = 0 },
		"-origin-latency": func(c *Config) { c.OriginLatency = -1 },
		"-save-every":     func(c *Config) { c.SaveEvery = 0 },
	} {
		cfg := short
		spoil(&cfg)
		if err := cfg.Check(); err == nil || !strings.Contains(err.Error(), flag) {
			t.Errorf("%s: got %v", flag, err)
		}
	}
}
