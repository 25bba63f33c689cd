package advice

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/nearcache/nearcache/bench/internal/load"
	"github.com/nearcache/nearcache/bench/internal/trace"
	"github.com/nearcache/nearcache/bench/internal/way"
	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/tiered"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

var defaults = way.Tuning{LocalBytes: 64 << 20, TTL: time.Minute}

// cycle reads so many keys in turn.
func cycle(keys, reads int) *trace.Log {
	log := new(trace.Log)
	for i := range keys {
		log.Keys = append(log.Keys, strconv.Itoa(i))
	}
	for i := range reads {
		log.Lines = append(log.Lines, uint32(i%keys))
	}
	return log
}

func give(t *testing.T, log *trace.Log, adjust func(*load.Config)) *Advice {
	t.Helper()
	cfg := load.Config{Instances: 1, Requests: int64(len(log.Lines)), ValueSize: 200, Tuning: defaults}
	adjust(&cfg)
	a, err := Give(t.Context(), log, cfg, defaults, func() {})
	if err != nil {
		t.Fatal(err)
	}
	for _, o := range []Outcome{a.Default, a.Current, a.Chosen} {
		if !slices.Contains(a.Outcomes, o) {
			t.Errorf("%+v is not among %+v", o, a.Outcomes)
		}
	}
	if a.Outcomes[0] != a.Default {
		t.Errorf("the defaults do not lead %+v", a.Outcomes)
	}
	return a
}

// Each case reads one key 1,000 times, once a second.
func TestPredictionFollowsTime(t *testing.T) {
	for name, c := range map[string]struct {
		adjust       func(*load.Config)
		want, within float64
	}{
		"a copy lives LocalTTL":       {func(c *load.Config) { c.LocalTTL = 5 * time.Second }, 0.8, 0},
		"a hit promotes a copy":       {func(c *load.Config) { c.Admit = tiered.AdmitHot }, 0.966, 0},
		"so does coming back":         {func(c *load.Config) { c.Admit, c.Rate = tiered.AdmitHot, 0.1 }, 0.666, 0.002},
		"but not too late":            {func(c *load.Config) { c.Admit, c.Rate = tiered.AdmitHot, 0.01 }, 0, 0},
		"and no longer than TTL":      {func(c *load.Config) { c.TTL = 3500 * time.Millisecond }, 0.75, 0},
		"a slow key is never hot":     {func(c *load.Config) { c.Admit, c.HotReads, c.Rate = tiered.AdmitHot, 4, 0.25 }, 0, 0},
		"a quick one stays hot":       {func(c *load.Config) { c.Admit, c.HotReads, c.Rate = tiered.AdmitHot, 4, 10 }, 0.993, 0.002},
		"reads wait for a load":       {func(c *load.Config) { c.OriginLatency, c.LocalTTL = 5*time.Second, time.Hour }, 0.995, 0},
		"instances share the rate":    {func(c *load.Config) { c.Instances, c.LocalTTL = 5, 5*time.Second }, 0.45, 0.06},
		"writes end copies":           {func(c *load.Config) { c.WriteShare, c.LocalTTL = 0.5, time.Hour }, 0.5, 0.06},
		"so do those of -write-rate":  {func(c *load.Config) { c.WriteRate, c.LocalTTL = 1, time.Hour }, 1 / math.E, 0.06},
		"-duration cuts the log":      {func(c *load.Config) { c.Duration = time.Second }, 0.5, 0},
		"-requests repeats it":        {func(c *load.Config) { c.Requests, c.LocalTTL = 2000, time.Hour }, 0.9995, 0},
		"a value too large is missed": {func(c *load.Config) { c.LocalBytes, c.ValueSize = 1<<20, 2<<20 }, 0, 0},
	} {
		a := give(t, cycle(1, 1000), func(cfg *load.Config) {
			cfg.Rate, cfg.TTL, cfg.Admit = 1, time.Hour, tiered.AdmitAll
			c.adjust(cfg)
		})
		if got := a.Current; math.Abs(got.LocalShare-c.want) > c.within+1e-9 || got.RedisReads != a.Rate*(1-got.LocalShare) {
			t.Errorf("%s: %+v, want %v", name, got, c.want)
		}
	}
}

func TestLogsOwnTimesAndWritesAreFollowed(t *testing.T) {
	log := cycle(1, 6)
	log.Times = []time.Duration{0, 1, 2, 3, 100 * time.Second, 100 * time.Second}
	log.Writes = []trace.Write{{Before: 2}}
	if a := give(t, log, func(c *load.Config) { c.Admit = tiered.AdmitAll }); a.Pace != Logged || a.Rate != 0.05 || a.Current.LocalShare != 0.5 {
		t.Errorf("%+v", a)
	}
	if a := give(t, log, func(c *load.Config) { c.Admit, c.Rate = tiered.AdmitAll, 100 }); a.Pace != Given || a.Current.LocalShare != 4.0/6 {
		t.Errorf("with -rate: %+v", a)
	}
	if a := give(t, cycle(1, 6), func(c *load.Config) { c.Instances = 3 }); a.Pace != Assumed || a.Rate != 3*AssumedRate {
		t.Errorf("with no rate: %+v", a)
	}
}

func TestChoiceIsTheMostModestThatServes(t *testing.T) {
	scattered, random := cycle(500, 5000), rand.New(rand.NewPCG(1, 1))
	for i := range scattered.Lines {
		scattered.Lines[i] = random.Uint32N(500)
	}
	for name, c := range map[string]struct {
		log    *trace.Log
		adjust func(*load.Config)
		want   Setting
	}{
		"nothing repeats": {cycle(2000, 2000), func(c *load.Config) { c.Rate = 100 }, settingOf(defaults)},
		"all is hot":      {cycle(1, 5000), func(c *load.Config) { c.Rate = 5000 }, settingOf(defaults)},
		"flags lose hits": {cycle(100, 2000), func(c *load.Config) { c.Rate, c.HotReads = 100, 1000 }, settingOf(defaults)},
		"keys return late": {
			cycle(100, 2000), func(c *load.Config) { c.Rate, c.TTL = 2, 10*time.Minute }, Setting{tiered.AdmitAll, 0, 10 * time.Minute, 64 << 20},
		},
		"memory is short": {
			scattered, func(c *load.Config) { c.Rate, c.ValueSize = 50, 256<<10 }, Setting{tiered.AdmitAll, 0, time.Minute, 256 << 20},
		},
	} {
		if a := give(t, c.log, c.adjust); a.Chosen.Setting != c.want {
			t.Errorf("%s: chose %+v among %+v", name, a.Chosen, a.Outcomes)
		}
	}
}

func TestInterruptEndsTheAdvice(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	_, err := Give(ctx, cycle(1, 10), load.Config{Instances: 1, Requests: 10, Tuning: defaults}, defaults, interrupt)
	if !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}
