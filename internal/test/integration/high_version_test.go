package integration_test

// A write gives a version that the origin never reaches.

import (
	"testing"
	"time"

	"github.com/nearcache/nearcache/tiered"
)

const tooHigh = 1_000_000

func (in *instance) wantBehind(id, price int) {
	in.t.Helper()
	if got := in.get(id); got.Value.Price != price || !got.Behind {
		in.t.Fatalf("got %+v, want price %d marked Behind", got, price)
	}
}

func TestVersionThatIsTooHighCostsABoundedRate(t *testing.T) {
	const every = 500 * time.Millisecond
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.commit(1, 4900)
		check(t, a.cache.Invalidate(a.ctx, 1, tooHigh))
		began := time.Now()
		for range 20 {
			b.wantBehind(1, 4900)
			check(t, errOf(b.cache.GetMany(b.ctx, []int{1})))
		}
		for range 20 {
			wantErr(t, errOf(b.cache.GetAtLeast(b.ctx, 1, tooHigh)), tiered.ErrBehind)
		}
		// Four for the first read, then a burst of three. Where the machine is slow, a result may lapse before its turn.
		if most := 4 + 3 + 2*int(time.Since(began)/every); f.origin.loads() > most {
			t.Errorf("%d loads, want at most %d", f.origin.loads(), most)
		}
		equal(t, "whether the log names both versions", b.logs.contains("written=1000000 loaded=1"), true)

		f.update(a, 1, 5900) // what was loaded before a write is given to no read after it
		b.wantBehind(1, 5900)
	}, maxWait(every))
}

func TestOnlyTheFirstReadWaitsForAVersionThatIsTooHigh(t *testing.T) {
	t.Parallel()
	for name, heeds := range map[string]bool{"any loader": false, "a loader that goes to the primary": true} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 1, func(t *testing.T, f *fleet) {
				a := f.instances[0]
				if heeds {
					f.origin.obeyNeedsPrimary()
				}
				f.origin.commit(1, 4900)
				check(t, a.cache.Invalidate(a.ctx, 1, tooHigh))
				for read := range 90 {
					began := time.Now()
					a.wantBehind(1, 4900)
					equal(t, "whether the read waited", time.Since(began) > 10*time.Millisecond, read == 0 && !heeds)
					time.Sleep(100 * time.Millisecond)
				}
				if loads := f.origin.loads(); loads > 4+3+18 {
					t.Errorf("%d loads in 9 s", loads)
				}
				outlast(time.Second)
				equal(t, "Behind, after FenceTTL", a.get(1).Behind, false)
				a.want(1, 4900, viaLocal)
			}, defaultLifetimes)
		})
	}
}

func TestCallerInAHurryDoesNotStopOthersWaitingForAReplica(t *testing.T) {
	inBubble(t, 1, func(_ *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.commit(1, 4900)
		time.AfterFunc(100*time.Millisecond, f.origin.lag())
		f.update(a, 1, 5900)
		a.within(20*time.Millisecond).wantBehind(1, 4900)
		a.want(1, 5900)
	}, defaultLifetimes)
}
