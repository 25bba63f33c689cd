package overload

import (
	"context"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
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
	return Config{Server: "embedded", Seed: 1, Step: 50 * time.Millisecond, InFlight: 32, Keys: 100, Deadline: time.Minute}
}

func TestEveryAdmittedReadIsAnswered(t *testing.T) {
	for _, server := range []string{"embedded", "real"} {
		t.Run(server, func(t *testing.T) {
			cfg := short()
			if cfg.Server = server; server == "real" {
				testbed.RequireServer(t)
			}
			report, err := Run(t.Context(), cfg)
			if err != nil {
				t.Fatal(err)
			}
			for _, subject := range []Subject{report.Nearcache, report.CacheAside} {
				var good int64
				for i, s := range subject.Steps {
					wanted := loads[i] * subject.Capacity * s.Seconds
					if good += s.Good; math.Abs(float64(s.Offered)-wanted) > 1.5 || s.Good != s.Admitted || s.HeapBytes == 0 {
						t.Errorf("step %d should offer %.0f reads: %+v", i, wanted, s)
					}
				}
				if good == 0 {
					t.Errorf("nothing was answered: %+v", subject)
				}
			}
			var text strings.Builder
			if err := report.Print(&text); err != nil || strings.Count(text.String(), "\n   10 ") != 8 {
				t.Errorf("printed %v:\n%s", err, &text)
			}
		})
	}
}

func TestTheDoorRefusesWhatHasNoPlace(t *testing.T) {
	in, stuck := newInstance(short()), make(chan struct{})
	in.get = func(ctx context.Context, key int) (string, error) {
		<-stuck
		return in.load(ctx, key+1)
	}
	d, tally := &door{instance: in, keys: rand.New(rand.NewPCG(1, 1))}, &tally{micros: hdrhistogram.New(1, slowest.Microseconds(), 2)}
	d.offer(t.Context(), tally, time.Now(), time.Second/8, 8000)
	close(stuck)
	d.serving.Wait()
	if s := tally.Step; s.Offered != 1000 || s.Admitted != 32 || s.Good != 0 || !strings.Contains(s.Error, "read as") || in.loads.Load() != 32 {
		t.Fatalf("got %+v", s)
	}
}

func TestEachTargetCanFailTheRun(t *testing.T) {
	for want, spoil := range map[string]func([]Step){
		"":                 func([]Step) {},
		"gave 800 good":    func(s []Step) { s[5].Good, s[6].Good, s[9].Good, s[14].Good = 800, 800, 800, 800 },
		"500 in its worst": func(s []Step) { s[5].Good = 500 },
		"second to 790":    func(s []Step) { s[12].Good, s[13].Good, s[14].Good = 790, 790, 790 },
		"to the origin":    func(s []Step) { s[5].Loads = 20 },
		"240 of 250":       func(s []Step) { s[16].Good = 240 },
		"p99 was 8.0 ms":   func(s []Step) { s[16].P99MS = 8 },
	} {
		var steps []Step
		for _, load := range loads {
			served := int64(1000 * min(load, 1))
			steps = append(steps, Step{Load: load, Seconds: 1, Offered: int64(1000 * load), Admitted: served, Good: served, P99MS: 1})
		}
		spoil(steps)
		if err := (&Report{Nearcache: Subject{Steps: steps}}).Err(); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestBadConfigNamesItsFlag(t *testing.T) {
	for flag, spoil := range map[string]func(*Config){
		"-server":         func(c *Config) { c.Server = "" },
		"-step":           func(c *Config) { c.Step = 0 },
		"-in-flight":      func(c *Config) { c.InFlight = 0 },
		"-keys":           func(c *Config) { c.Keys = 0 },
		"-deadline":       func(c *Config) { c.Deadline = 0 },
		"-origin-latency": func(c *Config) { c.OriginLatency = -1 },
	} {
		cfg := short()
		spoil(&cfg)
		if _, err := Run(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), flag) {
			t.Errorf("%s: got %v", flag, err)
		}
	}
}
