package integration_test

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// These run with default options, against a Redis that is healthy. They do not run in parallel: a server that is
// starved for RedisTimeout really is silent.

// pages is a cache of strings of one size, with every option at its default but for Admit, so that each read asks Redis.
type pages struct {
	*tiered.Cache[int, string]
	loaded atomic.Int64 // keys
}

func newPages(t *testing.T, r testbed.Redis, size int, tweaks ...tweak) *pages {
	in := newFleet(t, r, 1, append(tweaks, redisTimeout(0), maxStaleness(0))...).instances[0]
	p, text := new(pages), strings.Repeat("x", size)
	p.Cache = newCache(in, tiered.CacheOptions[int, string]{
		Name: "page", Admit: tiered.AdmitNone,
		LoadMany: func(_ context.Context, ids []int) (map[int]string, error) {
			p.loaded.Add(int64(len(ids)))
			found := map[int]string{}
			for _, id := range ids {
				found[id] = text
			}
			return found, nil
		},
	})
	return p
}

// warm reads keys 0 to n-1 until they all hit, and says how many reads that took.
func (p *pages) warm(t *testing.T, n int) (reads int) {
	ids := make([]int, n)
	for i := range ids {
		ids[i] = i
	}
	testbed.Eventually(t, "every key to hit", func() bool {
		reads++
		p.loaded.Store(0)
		found, err := p.GetMany(t.Context(), ids)
		check(t, err)
		return len(found) == n && p.loaded.Load() == 0
	})
	return reads
}

// burst has each of many goroutines read some of n keys, starting together.
func (p *pages) burst(t *testing.T, goroutines, each, n int) {
	var reading sync.WaitGroup
	start := make(chan struct{})
	for g := range goroutines {
		reading.Go(func() {
			<-start
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			for i := range each {
				if _, err := p.Get(ctx, (g*each+i)%n); err != nil && !t.Failed() {
					t.Error(err)
				}
			}
		})
	}
	close(start)
	reading.Wait()
}

func (p *pages) wantFewLoads(t *testing.T, reads int) {
	t.Helper()
	if loaded := int(p.loaded.Load()); 50*loaded >= reads {
		t.Errorf("%d of %d reads went to the origin", loaded, reads)
	}
}

func direct(c *config) { c.Client.Proxy = nil }

func TestDistantRedisIsRead(t *testing.T) {
	p := newPages(t, testbed.RunServer(t), 100, func(c *config) { c.Client.Proxy.Delay(45 * time.Millisecond) })
	p.warm(t, 200)
	p.burst(t, 50, 40, 200)
	p.wantFewLoads(t, 50*40)
}

func TestBurstOfReadersIsNotTakenForAnOutage(t *testing.T) {
	const readers, keys = 20_000, 5000
	p := newPages(t, testbed.RunServer(t), 100, direct)
	p.warm(t, keys)
	for range 3 {
		p.burst(t, readers, 1, keys)
	}
	p.wantFewLoads(t, 3*readers)
}

func TestManyBytesOnANarrowLinkHit(t *testing.T) {
	for name, c := range map[string]struct{ keys, size int }{"one large value": {1, 4 << 20}, "many values": {600, 20_000}} {
		t.Run(name, func(t *testing.T) {
			narrow := testbed.Narrow{Server: testbed.RunServer(t), BytesPerSecond: 25 << 20}
			// The second instance has yet to learn how large the values are.
			for range 2 {
				if reads := newPages(t, narrow, c.size, direct).warm(t, c.keys); reads > 5 {
					t.Errorf("the first hit was read %d", reads)
				}
			}
		})
	}
}

func TestSilentRedisDoesNotHoldAPatientRead(t *testing.T) {
	var proxy *testbed.Proxy
	p := newPages(t, testbed.RunServer(t), 100, func(c *config) { proxy = c.Client.Proxy })
	p.warm(t, 1)
	proxy.Blackhole()
	ctx, cancel := context.WithTimeout(t.Context(), 100*patience) // half of which would outlast the test
	defer cancel()
	entry := later(t, func() (tiered.Entry[string], error) { return p.GetEntry(ctx, 0) }).must()
	equal(t, "source", entry.Source, viaOrigin)
}
