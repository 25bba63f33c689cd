package integration_test

// Users' code and values, at their worst.

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/codec"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/internal/value"
	"github.com/nearcache/nearcache/tiered"
)

func TestValueThatCannotBeCachedReachesItsCaller(t *testing.T) {
	type row struct {
		Text  string
		Score float64
		Next  *row
	}
	ring := &row{Text: "ring"}
	ring.Next = ring
	for name, c := range map[string]struct {
		value *row
		codec tiered.Codec
		why   string
	}{
		"NaN":       {&row{Score: math.NaN()}, nil, "NaN"},
		"not UTF-8": {&row{Text: "caf\xe9"}, nil, "UTF-8"},
		"a cycle":   {ring, codec.MessagePack(), "cannot encode"},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, 1, func(t *testing.T, f *fleet) {
				in := f.instances[0]
				rows := newCache(in, lasting(tiered.CacheOptions[int, *row]{
					Name: "row", Codec: c.codec, Load: func(context.Context, int) (*row, error) { return c.value, nil },
				}))
				got, err := rows.GetEntry(in.ctx, 1)
				check(t, err)
				equal(t, "from GetEntry", got.Source == viaOrigin && value.Same(got.Value, c.value), true)
				many, err := rows.GetMany(in.ctx, []int{1})
				check(t, err)
				equal(t, "from GetMany", value.Same(many[1], c.value), true)
				stats := rows.Stats()
				equal(t, "loads, their errors and encode errors", [3]uint64{stats.Loads, stats.LoadErrors, stats.EncodeErrors}, [3]uint64{2, 0, 2})
				equal(t, "logged", in.logs.contains(c.why), true)
			})
		})
	}
}

// backwards decodes in place.
type backwards string

func (b backwards) MarshalText() ([]byte, error) { return reverse([]byte(b)), nil }

func (b *backwards) UnmarshalText(text []byte) error {
	*b = backwards(reverse(text))
	return nil
}

func reverse(text []byte) []byte {
	for i, j := 0, len(text)-1; i < j; i, j = i+1, j-1 {
		text[i], text[j] = text[j], text[i]
	}
	return text
}

func TestUnmarshalerMayChangeItsInput(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		opts := lasting(tiered.CacheOptions[int, backwards]{Name: "word", Load: func(context.Context, int) (backwards, error) { return "stressed", nil }})
		a, b := f.pair()
		wantEntry(a, newCache(a, opts), 1, "stressed", viaOrigin)
		wantEntry(b, newCache(b, opts), 1, "stressed", viaRedis)
	})
}

type trappedCodec struct {
	tiered.Codec
	trap func(string)
}

func (c trappedCodec) Marshal(v any) ([]byte, error) { c.trap("Marshal"); return c.Codec.Marshal(v) }
func (c trappedCodec) Unmarshal(data []byte, v any) error {
	c.trap("Unmarshal")
	return c.Codec.Unmarshal(data, v)
}

type trappedHandler struct {
	slog.Handler
	trap func(string)
}

func (h trappedHandler) WithAttrs([]slog.Attr) slog.Handler { return h }
func (h trappedHandler) Handle(ctx context.Context, r slog.Record) error {
	h.trap("Logger")
	return h.Handler.Handle(ctx, r)
}

// Each callback panics in turn, under reads that load, refresh and audit. Only the caller's own goroutine may see it.
func TestNoCallbackEndsTheProcess(t *testing.T) {
	for _, name := range strings.Fields("Clone Cost Version TTLFor IsNotFound Key Namespaces Marshal Unmarshal Tenant LoadContext Start End Heard Shared Logger") {
		t.Run(name, func(t *testing.T) {
			var armed atomic.Bool
			var sprung atomic.Int64
			trap := func(callback string) {
				if callback == name && armed.Load() {
					sprung.Add(1)
					panic("out of cheese")
				}
			}
			f := embeddedFleet(t, 2, tenanted, func(c *config) {
				c.Options.Tenant = func(ctx context.Context) string { trap("Tenant"); return tenantOf(ctx) }
				c.Options.LoadContext = func(ctx context.Context) context.Context { trap("LoadContext"); return ctx }
				c.Options.Logger = slog.New(trappedHandler{c.Options.Logger.Handler(), trap})
				o := &c.Cache
				o.TTL, o.StaleWhileRevalidate, o.AuditRate, o.MaxWait = 10*time.Millisecond, time.Hour, 1, 20*time.Millisecond
				if o.Clone = func(p product) product { trap("Clone"); return p }; name == "Shared" {
					o.Clone, o.Shared, o.TTL = nil, true, time.Hour
				}
				if o.Cost = func(product) int64 { trap("Cost"); return 1 }; name == "Logger" {
					o.MaxValueBytes = 1 // which is logged
				}
				o.Version = func(p product) int64 { trap("Version"); return p.Version }
				o.TTLFor = func(int, product) time.Duration { trap("TTLFor"); return 0 }
				o.IsNotFound = func(error) bool { trap("IsNotFound"); return false }
				o.Key = func(id int) string { trap("Key"); return strconv.Itoa(id) }
				o.Namespaces = func(int) []string { trap("Namespaces"); return nil }
				o.Codec = trappedCodec{codec.MessagePack(), trap}
			})
			a, b := f.instances[0].as("anna"), f.instances[1].as("anna")
			a.client.Observe(tiered.Hooks{
				Start: func(ctx context.Context, _ tiered.Operation) (context.Context, func(error)) {
					trap("Start")
					return ctx, func(error) { trap("End") }
				},
				Heard: func(time.Duration) { trap("Heard") }, Shared: func(string, string, func() bool) { trap("Shared") },
			})
			f.origin.commitAs("anna", 1, 4900)
			f.origin.commitAs("anna", 2, 4900)
			if name != "Logger" {
				a.want(1, 4900)
			}
			outlast(10 * time.Millisecond)

			armed.Store(true)
			for _, call := range []func() error{
				func() error { return errOf(a.cache.Get(a.ctx, 1)) },
				func() error { return errOf(a.cache.Get(a.ctx, 2)) },
				func() error {
					return errOf(a.cache.GetOrLoad(a.ctx, 3, func(context.Context, int) (product, error) { return product{}, errOriginDown }))
				},
				func() error { return b.cache.Delete(b.ctx, 9) },
			} {
				func() {
					defer func() { _ = recover() }()
					_ = call()
				}()
			}
			f.settle()
			testbed.Eventually(t, "the panic", func() bool { return sprung.Load() > 0 })
			armed.Store(false)
			f.update(b, 1, 5900)
			f.settle()
			a.want(1, 5900)
		})
	}
}

func TestCostReplacesTheMeasure(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		f.share(1, 4900)
		for _, in := range f.instances { // one loaded it, and one read it from Redis
			if bytes := in.inspect(1).Local.Bytes; bytes < 490_000 || bytes > 491_000 {
				t.Errorf("the copy is charged %d bytes", bytes)
			}
		}
	}, func(c *config) { c.Cache.Cost = func(p product) int64 { return 100 * int64(p.Price) } })
}

func TestLoadManyMayAnswerWithAnotherSpelling(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		in := f.instances[0]
		users := newCache(in, lasting(tiered.CacheOptions[string, int]{
			Name: "user", Key: strings.ToLower,
			LoadMany: func(context.Context, []string) (map[string]int, error) {
				return map[string]int{"anna": 1, "bert": 2}, nil
			},
		}))
		wantEntry(in, users, "Anna", 1, viaOrigin)
		wantEntry(in, users, "anna", 1, viaRedis)
		got, err := users.GetMany(in.ctx, []string{"Bert", "BERT", "Carl"})
		check(t, err)
		equal(t, "found", [3]int{len(got), got["Bert"], got["BERT"]}, [3]int{2, 2, 2})
	})
}

func TestLoadersInACircleGetAnError(t *testing.T) {
	for _, ends := range []int{1, 2} {
		t.Run(strconv.Itoa(ends)+" ends", func(t *testing.T) {
			onEach(t, 1, func(t *testing.T, f *fleet) {
				in := f.instances[0]
				var started sync.WaitGroup
				started.Add(ends)
				var calls atomic.Int64
				var ring *tiered.Cache[int, int]
				ring = newCache(in, tiered.CacheOptions[int, int]{Name: "ring", LoadTimeout: time.Hour, Load: func(ctx context.Context, key int) (int, error) {
					if calls.Add(1) <= int64(ends) {
						started.Done()
						started.Wait()
					}
					return ring.Get(ctx, 1-key)
				}})
				var reads []*future[int]
				for key := range ends {
					reads = append(reads, later(t, func() (int, error) { return ring.Get(in.ctx, key) }))
				}
				for _, read := range reads {
					wantErrNaming(t, errOf(read.result()), "circle", "shop:ring:0", "shop:ring:1")
				}
			})
		})
	}
}

func TestCloseWaitsForALoaderToWindUp(t *testing.T) {
	for name, end := range map[string]func(*instance) error{
		"Close":    func(in *instance) error { return in.client.Close() },
		"Shutdown": func(in *instance) error { return in.client.Shutdown(in.ctx) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 1, func(t *testing.T, f *fleet) {
				in := f.instances[0]
				var refreshing, woundUp atomic.Bool
				g := newGate(t)
				rows := newCache(in, tiered.CacheOptions[int, int]{
					Name: "row", TTL: 10 * time.Millisecond, StaleWhileRevalidate: time.Hour, LoadTimeout: time.Hour,
					Load: func(ctx context.Context, _ int) (int, error) {
						if !refreshing.Swap(true) {
							return 1, nil
						}
						err := g.pass(ctx)
						time.Sleep(50 * time.Millisecond)
						woundUp.Store(true)
						return 0, err
					},
				})
				wantEntry(in, rows, 1, 1, viaOrigin)
				outlast(10 * time.Millisecond)
				wantEntry(in, rows, 1, 1, viaRedis)
				g.wait()
				check(t, end(in))
				equal(t, "the loader has ended", woundUp.Load(), true)
			})
		})
	}
}

func TestShutdownUsesItsGracePeriod(t *testing.T) {
	onEach(t, 3, func(t *testing.T, f *fleet) {
		a, b, c := f.instances[0], f.instances[1], f.instances[2]
		f.share(1, 4900)
		heal := a.proxy.Refuse()
		f.deferUpdate(a, 1, 5900)
		ended := laterErr(t, func() error { return a.client.Shutdown(a.ctx) })
		outlast(2 * time.Second) // Close's time
		heal()
		ended.must()
		c.settle()
		c.want(1, 5900)

		b.proxy.Refuse()
		f.deferUpdate(b, 7, 100)
		err := b.client.Shutdown(b.within(50 * time.Millisecond).ctx)
		wantErr(t, err, tiered.ErrDropped)
		wantErrNaming(t, err, "1 write", recordKey(7))
		wantErr(t, b.client.Close(), tiered.ErrDropped)
	})
}

func TestOfflineTellsAnOutageFromAMiss(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		in := f.instances[0]
		check(t, in.cache.SetMany(in.ctx, map[int]product{1: {1, 4900, 1}, 2: {2, 5900, 1}}))
		in.want(1, 4900, viaRedis)
		for _, down := range []bool{false, true} {
			if down {
				in.proxy.Refuse()
			}
			entry, err := in.cache.GetEntry(in.ctx, 3)
			equal(t, "error", err, tiered.ErrMiss)
			equal(t, "Offline", entry.Offline, down)
			entries, err := in.cache.GetEntries(in.ctx, []int{1, 3})
			check(t, err)
			equal(t, "a hit", entries[1], tiered.Entry[product]{Value: product{1, 4900, 1}, Version: 1, Source: viaLocal})
			_, listed := entries[3]
			equal(t, "a miss", [2]bool{listed, entries[3].Offline}, [2]bool{down, down})
			values, err := in.cache.GetMany(in.ctx, []int{1, 3})
			check(t, err)
			equal(t, "values", len(values), 1)
		}
	}, noLoader)
}

func TestSetManyWritesTheGoodValuesInFewTrips(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.share(0, 100)
		rows := map[int]product{-1: {Version: -1}}
		for id := range 600 {
			rows[id] = f.origin.commit(id, 4900)
		}
		var err error
		if trips := a.trafficOf(func() { err = a.cache.SetMany(a.ctx, rows) }).roundTrips; trips > 60 {
			t.Errorf("%d round trips", trips)
		}
		if wantErrNaming(t, err, "negative"); errors.Is(err, tiered.ErrDeferred) {
			t.Fatal(err)
		}
		f.settle()
		for id := range 600 {
			b.want(id, 4900, viaRedis)
		}
	})
}
