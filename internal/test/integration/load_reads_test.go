package integration_test

// Reads under load must shield the origin.

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/codec"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func TestWriteDuringALoadDoesNotCountAgainstTheRead(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.commit(1, 4900)
		f.update(a, 1, 5900)
		finish := f.slowRead(b, 1)
		f.update(a, 1, 6900)
		entry := finish()
		equal(t, "price and Behind", fmt.Sprint(entry.Value.Price, entry.Behind), "5900 false")
		equal(t, "loads", f.origin.loads(), 1)
		f.wantAll(1, 6900)
	})
}

func TestKeyThatIsWrittenOftenHoldsFewPermits(t *testing.T) {
	const writes, few = 80, 4
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.commit(2, 100)
		stuck := newGate(t)
		var running, calls atomic.Int64
		var reads []*future[product]
		for price := range writes {
			f.update(a, 1, price)
			reads = append(reads, join(a, func(ctx context.Context) (product, error) {
				return a.cache.GetOrLoad(ctx, 1, func(ctx context.Context, id int) (product, error) {
					row, err := f.origin.load(ctx, id)
					calls.Add(1)
					running.Add(1)
					defer running.Add(-1)
					_ = stuck.pass(context.Background())
					return row, err
				})
			}))
			testbed.Eventually(t, "the load, or its lease", func() bool { return a.inspect(1).Leased && running.Load() == int64(min(price+1, few)) })
		}
		a.want(2, 100, viaOrigin)
		stuck.open()
		for price, read := range reads {
			if got := read.must().Price; got < price {
				t.Errorf("the read after price %d got %d", price, got)
			}
		}
		if calls.Load() > few+2 { // the last read may have been on its way to the shared load
			t.Errorf("%d loads", calls.Load())
		}
		// The load that they shared took over the last lease.
		a.want(1, writes-1, viaLocal)
	})
}

func TestLoaderThatHangsPastItsTimeoutStillCounts(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a, stuck := f.instances[0], newGate(t)
		var calls atomic.Int64
		for range 10 {
			_, err := a.cache.GetOrLoad(a.ctx, 1, func(context.Context, int) (product, error) {
				calls.Add(1)
				return product{}, stuck.pass(context.Background())
			})
			if err == nil {
				t.Fatal("a load that hangs gave a value")
			}
		}
		if calls.Load() > 4 {
			t.Errorf("%d loaders hang", calls.Load())
		}
	}, maxWait(time.Millisecond), func(c *config) { c.Cache.LoadTimeout = 20 * time.Millisecond })
}

func TestMaxWaitIsForTheWholeCall(t *testing.T) {
	for name, read := range map[string]func(*instance, []int) error{
		"GetMany": func(in *instance, ids []int) error { return errOf(in.cache.GetMany(in.ctx, ids)) },
		"Warm":    func(in *instance, ids []int) error { return in.cache.Warm(in.ctx, slices.Values(ids)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, testbed.RunServer(t), 2, func(c *config) { c.Cache.LoadMany = nil })
			a, b := f.pair()
			ids, stuck := f.origin.seed(1600, 4900), []int{0, 300, 600, 900, 1200, 1500}
			for _, id := range stuck {
				defer f.slowRead(a, id)()
			}
			check(t, read(b, ids))
			// They were waited for together, after all the others, and then loaded together.
			var last []int
			for _, call := range f.origin.calls()[1600:] {
				last = append(last, call.ids...)
			}
			slices.Sort(last)
			equal(t, "the last loads", fmt.Sprint(last), fmt.Sprint(stuck))
			equal(t, "waits that timed out", int(b.cache.Stats().TimedOutWaits), len(stuck))
		})
	}
}

func TestMadeUpVersionCostsABoundedRate(t *testing.T) {
	const every = 400 * time.Millisecond
	// The bound is a rate, and on a fake clock the reads would take no time.
	onEachInRealTime(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.share(1, 4900)
		began := time.Now()
		for i := range int64(200) {
			wantErr(t, errOf(a.cache.GetAtLeast(a.ctx, 1, 1<<40+i)), tiered.ErrBehind)
		}
		// One to fill, four for the first such read, then a burst of three.
		if most := 1 + 4 + 3 + int(time.Since(began)/every); f.origin.loads() > most {
			t.Errorf("%d loads, want at most %d", f.origin.loads(), most)
		}
		row, err := a.cache.GetAtLeast(a.ctx, 1, f.origin.commit(1, 5900).Version)
		check(t, err)
		equal(t, "a real version, of which the cache was not told", row.Price, 5900)
	}, maxWait(every))
}

func TestReadsThatShareAReplyShareItsDecoding(t *testing.T) {
	var decodes atomic.Int64
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		rows := newCache(a, tiered.CacheOptions[string, []int]{
			Name: "row", Admit: tiered.AdmitNone, Key: func(string) string { return "one" }, Clone: slices.Clone[[]int],
			Load: func(context.Context, string) ([]int, error) { return []int{1}, nil },
			Codec: trappedCodec{codec.MessagePack(), func(call string) {
				if call == "Unmarshal" {
					decodes.Add(1)
				}
			}},
		})
		check(t, errOf(rows.Get(a.ctx, "a")))
		decodes.Store(0)
		got, err := rows.GetMany(a.ctx, []string{"a", "b", "c"})
		check(t, err)
		equal(t, "decodes", decodes.Load(), 1)
		got["a"][0] = 2
		equal(t, "another caller's clone", got["b"][0], 1)
	}, admit(tiered.AdmitNone))
}

// The read never sees the floor itself, but the load that it joins did.
func TestReadWithoutRedisOwesTheFloorOfTheLoadThatItJoins(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.commit(1, 4900)
		f.origin.lag()
		f.origin.obeyNeedsPrimary()
		f.update(a, 1, 5900)
		f.settle()
		g := newGate(t)
		first := later(t, func() (product, error) {
			return b.cache.GetOrLoad(b.ctx, 1, func(ctx context.Context, _ int) (product, error) { return product{1, 4900, 1}, g.pass(ctx) })
		})
		g.wait()
		b.proxy.Refuse()
		second := b.joinGet(1)
		g.open()
		if got := second.must(); got.Value.Price != 5900 && !got.Behind {
			t.Errorf("got %+v, not marked Behind", got)
		}
		first.must()
	}, maxWait(20*time.Millisecond))
}
