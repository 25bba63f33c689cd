// Package advice predicts what a key log's hit ratio would be under several settings, and picks one.
package advice

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nearcache/nearcache/bench/internal/load"
	"github.com/nearcache/nearcache/bench/internal/trace"
	"github.com/nearcache/nearcache/bench/internal/way"
	"github.com/nearcache/nearcache/internal/reads/admission"
	"github.com/nearcache/nearcache/tiered"
)

// AssumedRate is the reads a second on each instance, if neither the log nor the user says.
const AssumedRate = 1000

// Setting is the options that decide local hits. HotReads and LocalTTL are zero where they are not set.
type Setting struct {
	Admit      tiered.Admission
	HotReads   int
	LocalTTL   time.Duration
	LocalBytes int64
}

// Rule is the admission that a cache with this setting follows.
func (s Setting) Rule() admission.Rule {
	return admission.NewRule(admission.Options{All: s.Admit == tiered.AdmitAll, HotReads: s.HotReads, LocalTTL: s.LocalTTL})
}

func settingOf(t way.Tuning) Setting { return Setting{t.Admit, t.HotReads, t.LocalTTL, t.LocalBytes} }

// Outcome is the prediction for a setting.
type Outcome struct {
	Setting
	LocalShare float64
	RedisReads float64 // a second, from all instances: the reads that no copy answers
}

// Pace says where the rate came from.
type Pace string

const (
	Given   Pace = "flag"
	Logged  Pace = "log"
	Assumed Pace = "assumed"
)

// Advice compares settings.
type Advice struct {
	Outcomes                 []Outcome // the defaults, and then the others by Admit, LocalTTL and LocalBytes
	Default, Current, Chosen Outcome   // each is among Outcomes

	Rate      float64 // reads a second, on all instances
	Pace      Pace
	Span      time.Duration // of the traffic that was followed
	Cut       bool          // that was only the start of it
	LoadShare float64       // of reads, which begin a load under any setting
}

// Give follows log under cfg's setting, the library's defaults and some others. It takes no Redis, and about a microsecond
// for a read and a setting. step is called after each setting.
func Give(ctx context.Context, log *trace.Log, cfg load.Config, defaults way.Tuning, step func()) (*Advice, error) {
	a, rate := &Advice{Pace: Given}, cfg.Rate
	if rate == 0 && log.Rate() > 0 {
		a.Pace = Logged
	} else if rate == 0 {
		a.Pace, rate = Assumed, float64(AssumedRate*cfg.Instances)
	}
	t, err := deal(ctx, log, cfg, clock(log, rate))
	if err != nil {
		return nil, err
	}
	a.Rate, a.Span, a.Cut = cmp.Or(rate, log.Rate())*(1-cfg.WriteShare), t.span, t.cut
	a.LoadShare = load.Per(t.loads, t.reads)

	try := func(s Setting) Outcome {
		if i := slices.IndexFunc(a.Outcomes, func(o Outcome) bool { return o.Setting == s }); i >= 0 {
			return a.Outcomes[i]
		}
		var share float64
		share, err = t.localShare(ctx, s, cfg.ValueSize) // fails only once ctx has ended, and then every time
		a.Outcomes = append(a.Outcomes, Outcome{s, share, a.Rate * (1 - share)})
		step()
		return a.Outcomes[len(a.Outcomes)-1]
	}
	a.Current = try(settingOf(cfg.Tuning))
	a.Default = try(settingOf(defaults))
	a.Chosen = choose(a.Current, a.Default.Setting, cfg.TTL, try)
	if a.Current.Admit != tiered.AdmitNone {
		try(Setting{tiered.AdmitNone, defaults.HotReads, defaults.LocalTTL, defaults.LocalBytes})
	}
	slices.SortFunc(a.Outcomes, func(x, y Outcome) int {
		order := []int{tiered.AdmitNone: 0, tiered.AdmitHot: 1, tiered.AdmitAll: 2}
		return cmp.Or(order[x.Admit]-order[y.Admit], cmp.Compare(x.LocalTTL, y.LocalTTL), cmp.Compare(x.LocalBytes, y.LocalBytes), x.HotReads-y.HotReads)
	})
	others := slices.DeleteFunc(a.Outcomes, func(o Outcome) bool { return o == a.Default })
	a.Outcomes = slices.Insert(others, 0, a.Default)
	return a, err
}

// saves reports whether to takes more than this part off the Redis reads of from. A thousandth of all reads is noise.
func saves(from, to Outcome, part float64) bool {
	return to.LocalShare-from.LocalShare > max(part*(1-from.LocalShare), 0.001)
}

// choose returns the most modest setting that is about as good as the best. The defaults already keep every key that comes
// back soon, so only a longer life or more memory can add much to them.
func choose(current Outcome, defaults Setting, ttl time.Duration, try func(Setting) Outcome) Outcome {
	const (
		worthAChange = 0.1
		worthMemory  = 0.1 // four times as much of it
		leastBytes   = 1 << 20
		mostBytes    = 4 << 30
	)
	defaults.LocalBytes = current.LocalBytes
	candidates := []Outcome{current, try(defaults)}
	for _, life := range []time.Duration{5 * time.Minute, ttl} {
		for _, admit := range []tiered.Admission{tiered.AdmitHot, tiered.AdmitAll} {
			candidates = append(candidates, try(Setting{admit, defaults.HotReads, min(life, ttl), current.LocalBytes}))
		}
	}
	best := slices.MaxFunc(candidates, func(a, b Outcome) int { return cmp.Compare(a.LocalShare, b.LocalShare) })
	chosen := candidates[slices.IndexFunc(candidates, func(o Outcome) bool { return !saves(o, best, worthAChange) })]

	// LocalBytes is a ceiling that all of a client's caches share, so less of it is shown but never advised.
	for s, n := chosen.Setting, 0; n < 2 && s.LocalBytes/4 >= leastBytes && s.Admit != tiered.AdmitNone; n++ {
		s.LocalBytes /= 4
		try(s)
	}
	// While memory is short, the best of the others says little of what more would bring.
	for s, n := candidates[len(candidates)-1].Setting, 0; n < 2 && s.LocalBytes*4 <= mostBytes; n++ {
		s.LocalBytes = max(s.LocalBytes*4, leastBytes)
		larger := try(s)
		if !saves(best, larger, worthMemory) {
			break
		}
		best, chosen = larger, larger
	}
	return chosen
}
