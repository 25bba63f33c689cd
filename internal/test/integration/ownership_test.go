package integration_test

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/nearcache/nearcache/codec"
	"github.com/nearcache/nearcache/codec/fastjson"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// menu can be changed through a slice, a map, a pointer and an interface.
type menu struct {
	Version int64
	Prices  []int
	Stock   map[string]int
	Chef    *struct{ Name string }
	Extra   any
}

// lostInJSON is rounded on its way through an interface.
const lostInJSON = int64(1<<53 + 1)

func newMenu(id any) menu {
	return menu{1, []int{900}, map[string]int{"soup": 3}, &struct{ Name string }{"anna"}, map[string]any{"id": id}}
}

// spoiler returns a function that checks a menu, and then changes all of it.
func spoiler(t *testing.T, id any) func(menu, error) {
	return func(m menu, err error) {
		t.Helper()
		check(t, err)
		if !reflect.DeepEqual(m, newMenu(id)) {
			t.Fatalf("got %+v, by %s", m, m.Chef.Name)
		}
		m.Prices[0], m.Stock["soup"], m.Chef.Name, m.Extra.(map[string]any)["id"] = 0, 0, "bert", nil
	}
}

func menus(load func(context.Context, int) (menu, error)) tiered.CacheOptions[int, menu] {
	return tiered.CacheOptions[int, menu]{Name: "menu", Load: load, Version: func(m menu) int64 { return m.Version }}
}

func TestEachCallerOwnsWhatItGets(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		for key, id := range []any{"whole", lostInJSON} {
			spoil := spoiler(t, id)
			for _, in := range f.instances {
				kept := newMenu(id)
				opts := menus(func(context.Context, int) (menu, error) { return kept, nil })
				opts.Name, opts.LocalTTL = opts.Name+string(rune('a'+key)), time.Hour
				cache := newCache(in, opts)
				spoil(cache.Get(in.ctx, key))
				spoil(kept, nil) // the loader changes what it returned
				for range 5 {
					spoil(cache.Get(in.ctx, key))
					spoil(cache.GetOrLoad(in.ctx, key, opts.Load))
					spoil(cache.GetAtLeast(in.ctx, key, 1))
					entry, err := cache.GetEntry(in.ctx, key)
					spoil(entry.Value, err)
					many, err := cache.GetMany(in.ctx, []int{key})
					spoil(many[key], err)
					entries, err := cache.GetEntries(in.ctx, []int{key})
					spoil(entries[key].Value, err)
				}
				equal(t, "some hits were local", cache.Stats().LocalHits > 0, true)
			}
		}
	})
}

func TestReadsThatShareALoadOwnWhatTheyGet(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		for i, id := range []any{"whole", lostInJSON, "too large to be cached, since it is above this cache's MaxValueBytes"} {
			g := newGate(t)
			opts := menus(func(ctx context.Context, _ int) (menu, error) { return newMenu(id), g.pass(ctx) })
			opts.Name, opts.MaxValueBytes = string(rune('a'+i)), 120
			cache := newCache(a, opts)
			first := later(t, func() (menu, error) { return cache.Get(a.ctx, 1) })
			g.wait()
			second := join(a, func(ctx context.Context) (menu, error) { return cache.Get(ctx, 1) })
			g.open()
			spoiler(t, id)(first.result())
			spoiler(t, id)(second.result())
			equal(t, "loads", cache.Stats().Loads, 1)
		}
	})
}

// Two keys of one spelling share a reply. The value has expired, but may be served.
func TestReadsThatShareAReplyOwnWhatTheyGet(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a, opts := f.instances[0], menus(func(context.Context, int) (menu, error) { return menu{}, errOriginDown })
		opts.TTL, opts.StaleWhileRevalidate, opts.Key = 200*time.Millisecond, time.Hour, func(int) string { return "one" }
		cache := newCache(a, opts)
		testbed.Eventually(t, "an expired value", func() bool {
			entry, err := cache.GetEntry(a.ctx, 1)
			if err != nil {
				check(t, cache.Set(a.ctx, 1, newMenu("stale")))
			}
			return entry.Expired
		})
		many, err := cache.GetMany(a.ctx, []int{1, 2})
		spoiler(t, "stale")(many[1], err)
		spoiler(t, "stale")(many[2], err)
	})
}

func TestOnlyAValueThatOthersMayGetIsCopied(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a, clones := f.instances[0], 0
		cold := newCache(a, tiered.CacheOptions[int, menu]{Name: "cold", Admit: tiered.AdmitNone, Clone: func(m menu) menu { clones++; return m }})
		check(t, cold.Set(a.ctx, 1, newMenu("a")))
		spoiler(t, "a")(cold.Get(a.ctx, 1))
		equal(t, "clones of a value that was decoded for one caller", clones, 0)

		opts := lasting(menus(func(context.Context, int) (menu, error) { return newMenu("a"), nil }))
		opts.Shared = true
		shared := newCache(a, opts)
		first, _ := shared.Get(a.ctx, 1)
		second, _ := shared.Get(a.ctx, 1)
		equal(t, "a Shared value", first.Chef, second.Chef)
		opts.Name, opts.Clone = "both", func(m menu) menu { return m }
		wantErrNaming(t, errOf(tiered.NewCache(a.client, opts)), "Shared", "Clone")
	})
}

func TestNewCacheNamesTheFieldsThatJSONLoses(t *testing.T) {
	type money struct{ cents int }
	type account struct {
		Name      string
		Suspended bool `json:"-"`
		Balance   money
	}
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		zstd, err := codec.Zstd(nil, 0)
		check(t, err)
		opts := lasting(tiered.CacheOptions[int, account]{
			Name: "account", Load: func(context.Context, int) (account, error) { return account{"anna", true, money{5}}, nil },
		})
		for _, opts.Codec = range []tiered.Codec{zstd, fastjson.Codec(), nil} {
			wantErrNaming(t, errOf(tiered.NewCache(a.client, opts)), `Omit: []string{"account.Suspended", "money.cents"}`, "codec.MessagePack()")
		}
		opts.Omit = []string{"account.Suspended", "money.cents"}
		wantEntry(a, newCache(a, opts), 1, account{Name: "anna"}, viaOrigin)

		// Another codec is judged by what it does.
		opts.Name, opts.Codec, opts.Omit = "packed", codec.MessagePack(), nil
		wantEntry(a, newCache(a, opts), 1, account{"anna", true, money{5}}, viaOrigin)
		equal(t, "the log names the field", a.logs.contains("value.Balance.cents"), true)
	})
}

func TestAValueThatDoesNotComeBackWholeStaysOutOfRedis(t *testing.T) {
	type order struct{ ID any }
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		id, gated := lostInJSON, make(chan *gate, 1)
		opts := tiered.CacheOptions[int, order]{Name: "order", LocalTTL: time.Hour, MaxWait: time.Hour, Load: func(ctx context.Context, _ int) (order, error) {
			loaded := order{id}
			select {
			case g := <-gated:
				return loaded, g.pass(ctx)
			default:
				return loaded, nil
			}
		}}
		onA, onB := newCache(a, opts), newCache(b, opts)
		wantEntry(a, onA, 1, order{id}, viaOrigin)
		wantEntry(a, onA, 1, order{id}, viaLocal)
		wantEntry(b, onB, 1, order{id}, viaOrigin)
		equal(t, "EncodeErrors", onA.Stats().EncodeErrors, 1)
		equal(t, "an error names the field", a.logs.contains("level=ERROR") && a.logs.contains("value.ID"), true)

		id += 2
		check(t, onB.Delete(b.ctx, 1))
		f.settle()
		wantEntry(a, onA, 1, order{id}, viaOrigin)

		// A write takes the lease away, here without a word on the bus.
		g := newGate(t)
		gated <- g
		slow := later(t, func() (order, error) { return onA.Get(a.ctx, 2) })
		g.wait()
		f.evict("shop:order:2")
		g.open()
		slow.must()
		wantEntry(a, onA, 2, order{id}, viaOrigin)

		sessions := newCache(a, tiered.CacheOptions[int, order]{Name: "session"})
		check(t, sessions.Set(a.ctx, 1, order{"old"}))
		wantErrNaming(t, sessions.Set(a.ctx, 1, order{id}), "session", "value.ID")
		wantErr(t, errOf(sessions.Get(a.ctx, 1)), tiered.ErrMiss)
	})
}

func TestARawMessageIsCachedAsItIs(t *testing.T) {
	type webhook struct{ Body json.RawMessage }
	onEach(t, 3, func(t *testing.T, f *fleet) {
		for _, c := range []tiered.Codec{nil, fastjson.Codec()} {
			for _, body := range []json.RawMessage{nil, []byte(`{"to": "R&D"}`), []byte("null"), []byte("[]\n"), []byte("{not JSON")} {
				wantRoundTrip(f, c, webhook{body})
			}
		}
	})
}

func TestATimeInAKeyNeedsKey(t *testing.T) {
	type slot struct {
		Room int
		At   time.Time
	}
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		wantErrNaming(t, errOf(tiered.NewCache(a.client, tiered.CacheOptions[time.Time, int]{Name: "seats"})), "time.Time", "set Key")
		wantErrNaming(t, errOf(tiered.NewCache(a.client, tiered.CacheOptions[slot, int]{Name: "seats"})), "time.Time", "set Key")
		newCache(a, tiered.CacheOptions[slot, int]{Name: "seats", Key: func(s slot) string { return fmt.Sprint(s.Room, s.At.UTC()) }})
	})
}
