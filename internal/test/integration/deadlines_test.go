package integration_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// writeTimeout is how long a write waits for a silent Redis by default.
const writeTimeout = time.Second

// takesAtMost is for the fake clock, on which only waiting takes time.
func takesAtMost(t *testing.T, limit time.Duration, call func() error) error {
	t.Helper()
	began := time.Now()
	err := call()
	if took := time.Since(began); took > limit+10*time.Millisecond {
		t.Errorf("it waited %v, want at most %v", took, limit)
	}
	return err
}

func TestACallOfManyPartsWaitsForASilentRedisOnce(t *testing.T) {
	t.Parallel()
	rows, ids := map[int]product{}, make([]int, 2000)
	for id := range ids {
		rows[id], ids[id] = product{id, 100, 1}, id
	}
	calls := map[string]func(*instance) error{
		"Tx": func(in *instance) error {
			ctx, tx := in.client.Begin(in.ctx)
			for id := range 10 {
				check(in.t, errors.Join(in.cache.Bump(ctx, strconv.Itoa(id)), in.cache.Set(ctx, id, rows[id])))
			}
			return tx.Commit(in.ctx)
		},
		"SetMany":    func(in *instance) error { return in.cache.SetMany(in.ctx, rows) },
		"DeleteMany": func(in *instance) error { return in.cache.DeleteMany(in.ctx, ids) },
	}
	ownNamespace := func(c *config) { c.Cache.Namespaces = func(id int) []string { return []string{strconv.Itoa(id)} } }
	for name, call := range calls {
		for _, deadline := range []time.Duration{200 * time.Millisecond, time.Minute} {
			t.Run(name+"/"+deadline.String(), func(t *testing.T) {
				inBubble(t, 1, func(t *testing.T, f *fleet) {
					in := f.instances[0]
					in.proxy.Blackhole()
					wantErr(t, takesAtMost(t, min(deadline, writeTimeout), func() error { return call(in.within(deadline)) }), tiered.ErrDeferred)
				}, redisTimeout(0), ownNamespace)
			})
		}
	}
}

func TestEachShutdownKeepsItsOwnDeadline(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.share(1, 4900)
		heal := a.proxy.Blackhole()
		f.deferUpdate(a, 1, 5900)
		brief := laterErr(t, func() error { return a.client.Shutdown(a.within(time.Second).ctx) })
		synctest.Wait()
		endless := laterErr(t, func() error { return a.client.Shutdown(context.Background()) })
		synctest.Wait()

		const hurry = 50 * time.Millisecond
		wantErr(t, takesAtMost(t, hurry, func() error { return a.client.Shutdown(a.within(hurry).ctx) }), tiered.ErrDeferred)
		wantErr(t, takesAtMost(t, 2*time.Second, a.client.Close), tiered.ErrDeferred)
		wantErr(t, errOf(brief.result()), tiered.ErrDeferred)

		heal()
		endless.must()
		check(t, a.client.Close())
		b.settle()
		b.want(1, 5900)
	}, redisTimeout(0))
}

func TestAJobWhoseDialIsSlowLandsItsWrite(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		f.share(1, 4900)
		job := f.start(func(c *config) { c.Client.Proxy.SlowDials(4 * time.Second) })
		const hurry = 200 * time.Millisecond
		wantErr(t, takesAtMost(t, hurry, func() error { return job.cache.Delete(job.within(hurry).ctx, 2) }), tiered.ErrDeferred)
		f.update(job.within(30*time.Second), 1, 5900)
		check(t, job.client.Close())
		f.instances[0].settle()
		f.instances[0].want(1, 5900)
	}, redisTimeout(0))
}

func TestAFirstWriteWaitsOnceForARedisThatAcceptsAndIsSilent(t *testing.T) {
	inBubble(t, 0, func(t *testing.T, f *fleet) {
		in := f.start(func(c *config) { c.Client.Proxy.Blackhole() })
		wantErr(t, takesAtMost(t, writeTimeout, func() error { return in.cache.Delete(in.ctx, 1) }), tiered.ErrDeferred)
	}, redisTimeout(0))
}

func TestAWriterWhoseDialsAreSlowLandsItsWriteOnCluster(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testbed.RunCluster(t, false), 1)
	f.share(1, 4900)
	proxy := testbed.RunProxy(t)
	proxy.SlowDials(3 * time.Second)
	writer, err := tiered.NewWriter(testbed.Connect(t, f.redis, testbed.ClientOptions{Proxy: proxy}), tiered.Options{Service: "shop"})
	check(t, err)
	products, err := tiered.NewCacheWriter(writer, tiered.CacheWriterOptions[int]{Name: "product"})
	check(t, err)
	f.origin.commit(1, 5900)
	if err := products.Clear(t.Context()); !errors.Is(err, tiered.ErrDeferred) { // a busy machine may leave it to Close
		check(t, err)
	}
	check(t, writer.Close())
	f.settle()
	f.instances[0].want(1, 5900)
}
