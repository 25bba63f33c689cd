package integration_test

import (
	"testing"
	"time"

	"github.com/nearcache/nearcache/tiered"
)

// untunedAdmission takes back what newFleet sets.
func untunedAdmission(c *config) { c.Cache.Admit, c.Cache.LocalTTL = tiered.AdmitHot, 0 }

func TestHowLongACopyLives(t *testing.T) {
	const second, moment = time.Second, 100 * time.Millisecond
	const local, redis = tiered.SourceLocal, tiered.SourceRedis
	type read struct {
		at   time.Duration // after the first, which loads the key
		from tiered.Source
	}
	for name, c := range map[string]struct {
		tweak tweak
		reads []read
	}{
		"5 s with no hit":          {func(*config) {}, []read{{5*second + moment, redis}}},
		"30 s after a hit":         {func(*config) {}, []read{{5*second - moment, local}, {30*second - moment, local}, {30*second + moment, redis}}},
		"30 s after coming back":   {func(*config) {}, []read{{20 * second, redis}, {50*second - moment, local}, {50*second + moment, redis}}},
		"5 s after a long absence": {func(*config) {}, []read{{60 * second, redis}, {66 * second, redis}}},
		"a short LocalTTL": {
			func(c *config) { c.Cache.LocalTTL = 2 * second }, []read{{second, local}, {2*second + moment, redis}},
		},
		"a long LocalTTL": {
			func(c *config) { c.Cache.LocalTTL = 90 * second }, []read{{second, local}, {89 * second, local}, {91 * second, redis}},
		},
		"HotReads keeps other keys out": {
			func(c *config) { c.Cache.HotReads = 3 }, []read{{0, redis}, {0, redis}, {0, local}},
		},
		"AdmitAll needs no hit": {admit(tiered.AdmitAll), []read{{29 * second, local}, {31 * second, redis}}},
		"the cache's own MaxStaleness": {
			func(c *config) { c.Options.MaxStaleness, c.Cache.MaxStaleness = second, 20*second }, []read{{19 * second, local}, {29 * second, local}},
		},
		"a MaxStaleness of minutes": {
			func(c *config) { c.Cache.MaxStaleness = 10 * time.Minute }, []read{{599 * second, local}, {601 * second, redis}},
		},
		"no promotion past an early reload": {
			func(c *config) { c.Cache.TTL, c.Cache.Jitter = 10*second, -1 }, []read{{second, local}, {9*second - moment, local}, {9*second + moment, redis}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 1, func(t *testing.T, f *fleet) {
				in, began := f.instances[0], time.Now()
				f.origin.commit(1, 100)
				in.want(1, 100, tiered.SourceOrigin)
				for _, r := range c.reads {
					time.Sleep(r.at - time.Since(began))
					if got := in.get(1).Source; got != r.from {
						t.Fatalf("after %v the value came from %v, want %v", r.at, got, r.from)
					}
				}
			}, untunedAdmission, c.tweak)
		})
	}
}

func TestAWriteDropsAPromotedCopy(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.commit(1, 100)
		a.want(1, 100, tiered.SourceOrigin)
		a.want(1, 100, tiered.SourceLocal)
		check(t, b.cache.Invalidate(b.ctx, 1, f.origin.commit(1, 200).Version))
		f.settle()
		a.want(1, 200)
	}, untunedAdmission)
}

func TestAScanUnderTheDefaultsSparesHotKeysAndMakesFewCopies(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		const hot, scan, last = 100, 6000, 200
		in, ids := f.instances[0], f.origin.seed(hot+scan+last, 100)
		localHits := func(ids []int) uint64 {
			before := in.cache.Stats().LocalHits
			_, err := in.cache.GetMany(in.ctx, ids)
			check(t, err)
			return in.cache.Stats().LocalHits - before
		}
		for range 3 {
			localHits(ids[:hot])
		}
		localHits(ids[hot : hot+scan])
		if got := localHits(ids[:hot]); got != hot {
			t.Errorf("%d of %d hot keys have their copies", got, hot)
		}
		time.Sleep(time.Millisecond) // the sketch tells old keys from new by the clock
		tail := ids[hot+scan:]
		localHits(tail)
		if got := localHits(tail); got > last/3 {
			t.Errorf("%d of the last %d keys of the scan got a copy", got, last)
		}
		if got := localHits(tail); got < last*9/10 {
			t.Errorf("%d of %d keys that came back got a copy", got, last)
		}
	}, untunedAdmission, func(c *config) { c.Options.LocalBytes = 1 << 20 })
}
