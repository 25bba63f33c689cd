package load

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/bench/internal/origin"
	"github.com/nearcache/nearcache/bench/internal/server"
	"github.com/nearcache/nearcache/bench/internal/way"
	"github.com/nearcache/nearcache/internal/test/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestZipfGivesEachRankItsShare(t *testing.T) {
	const n, draws = 20, 200_000
	for _, skew := range []float64{0, 0.5, 0.99, 1, 2, 1000} {
		zipf, r := NewZipf(n, skew), rand.New(rand.NewPCG(1, 2))
		var drawn [n]float64
		for range draws {
			drawn[zipf.Draw(r)]++
		}
		var sum float64
		for k := range n {
			sum += math.Pow(float64(k+1), -skew)
		}
		for k, got := range drawn {
			if want := draws * math.Pow(float64(k+1), -skew) / sum; math.Abs(got-want) > 5*math.Sqrt(want) {
				t.Errorf("skew %v: rank %d was drawn %v times, want about %.0f", skew, k, got, want)
			}
		}
	}
}

// direct has no cache. It calls before ahead of each read.
type direct struct {
	way.Instance
	origin *origin.Origin
	before func() error
}

func (d direct) Get(ctx context.Context, key string) (origin.Value, error) {
	if err := d.before(); err != nil {
		return origin.Value{}, err
	}
	return d.origin.Load(ctx, key)
}

// measureDirect reads and writes one row.
func measureDirect(t *testing.T, cfg Config, before func() error) *Result {
	t.Helper()
	srv, err := server.Open(t.Context(), "")
	if err != nil {
		t.Fatal(err)
	}
	defer srv.Close()
	w := way.Plain
	w.Open = func(ctx context.Context, rdb *redis.Client, setup way.Setup) (way.Instance, error) {
		plain, err := way.Plain.Open(ctx, rdb, setup)
		return direct{plain, setup.Origin, before}, err
	}
	cfg.Instances, cfg.Workers = max(cfg.Instances, 1), max(cfg.Workers, 1)
	result, err := Measure(t.Context(), srv, w, cfg, func(ctx context.Context, _ Config, o *origin.Origin) Plan {
		row := o.Add("", "k")
		return Plan{
			Read:  func(w *Worker) { w.Read(ctx, row) },
			Write: func(w *Worker) { w.Run.Write(ctx, w.Instance, way.Change{}, row) },
		}
	}, func(done float64) {
		if !(done >= 0 && done <= 1) {
			t.Errorf("progress %v", done)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func nothing() error { return nil }

func TestFixedRateIsNeverExceeded(t *testing.T) {
	t.Parallel()
	result := measureDirect(t, Config{Instances: 2, Workers: 4, Rate: 500, Requests: 101}, nothing)
	if result.Reads != 101 || result.Total.To < 200*time.Millisecond {
		t.Errorf("%d reads in %v, want 101 in 200ms or more", result.Reads, result.Total.To)
	}
}

func TestFixedRateChargesAStallToEveryRequestBehindIt(t *testing.T) {
	t.Parallel()
	const stall = 300 * time.Millisecond
	var stalled atomic.Bool
	// All are due within 10 ms, and only the first is slow itself.
	result := measureDirect(t, Config{Rate: 10_000, Requests: 100}, func() error {
		if !stalled.Swap(true) {
			time.Sleep(stall)
		}
		return nil
	})
	if p50 := result.Percentile(50); p50 < stall*9/10 {
		t.Errorf("p50 is %v after a stall of %v", p50, stall)
	}
}

func TestWarmupIsLeftOut(t *testing.T) {
	t.Parallel()
	result := measureDirect(t, Config{Warmup: 100 * time.Millisecond, Requests: 3000, WriteShare: 0.1}, nothing)
	if result.Reads+result.Writes != 3000 || result.Total.Loads != result.Reads || result.Latency.TotalCount() != result.Reads ||
		result.Total.Invalidated != result.Writes {
		t.Errorf("%d reads, %d writes, %d timed, %+v", result.Reads, result.Writes, result.Latency.TotalCount(), result.Total)
	}
	if result.Writes < 200 || result.Writes > 400 {
		t.Errorf("%d writes, want about 300", result.Writes)
	}
}

func TestSeedFixesAWorkersChoices(t *testing.T) {
	t.Parallel()
	writes := func(seed uint64) int64 {
		return measureDirect(t, Config{Requests: 500, WriteShare: 0.2, Seed: seed}, nothing).Writes
	}
	if a, again, b := writes(1), writes(1), writes(2); a != again || a == b {
		t.Errorf("writes: %d and %d with one seed, %d with another", a, again, b)
	}
}

func TestFailedReadsAreCountedAndExplained(t *testing.T) {
	t.Parallel()
	result := measureDirect(t, Config{Requests: 5}, func() error { return errors.New("disk on fire") })
	if result.Reads != 0 || result.Errors != 5 || result.Warning == nil || !strings.Contains(result.Warning.Error(), "disk on fire") {
		t.Errorf("%d reads, %d errors, warning %v", result.Reads, result.Errors, result.Warning)
	}
}

func TestLongTimelineIsMergedWithoutLoss(t *testing.T) {
	line := &timeline{run: &Run{judge: new(origin.Judge), Setup: way.Setup{Origin: new(origin.Origin)}}, cancel: func() {}, done: make(chan struct{})}
	close(line.done)
	for i := range time.Duration(1234) {
		line.samples = append(line.samples, Sample{From: i, To: i + 1, Counts: way.Counts{Local: 2}, Loads: 1, Stale: 3, Oldest: i % 700})
	}
	merged := line.stop()
	if total := sum(merged); len(merged) != maxSamples || total.Local != 2*1234 || total.Loads != 1234 || total.Stale != 3*1234 || total.Oldest != 699 {
		t.Errorf("%d samples, %+v", len(merged), total)
	}
}
