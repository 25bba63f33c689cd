package describe

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/logs"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

const stored = `nc1|2000|{"name":"product","key":[{"kind":"int"}],"schema":2,"later":4}
nc1|1000|{"name":"expired"}
nc2|2000|{"name":"later format"}
nc1|2000|{"name":
nc1|2000|{"name":"product","key":[{"kind":"int"}],"schema":1}
`

func TestParseKeepsWhatLivesAndIgnoresNewFields(t *testing.T) {
	key := keys.Shape{{Kind: keys.KindInt}}
	want := Catalog{{Name: "product", Key: key, Schema: 1}, {Name: "product", Key: key, Schema: 2}}
	if got := catalogOf(parse(stored, link.Clock(time.Second), 0)); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(stored, "1:2")
	f.Fuzz(func(t *testing.T, text, spelled string) {
		catalog := catalogOf(parse(text, link.Clock(time.Second), 0))
		for _, c := range catalog {
			c.Key.Fits(spelled)
			if len(catalog.Named(c.Name)) == 0 || len(catalog.Near(c.Name)) == 0 {
				t.Errorf("%q is not found", c.Name)
			}
		}
	})
}

func TestNear(t *testing.T) {
	catalog := Catalog{{Name: "order"}, {Name: "product"}, {Name: "product-list"}, {Name: "user"}}
	for name, want := range map[string][]string{
		"prodcut": {"product"}, "ORDERS": {"order"}, "prod": {"product", "product-list"}, "usr": {"user"}, "session": {},
	} {
		if got := catalog.Near(name); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestAClaimComplainsOnceAndNotOfABriefLoss(t *testing.T) {
	product := Cache{Name: "product"}
	claim := &Claim{cache: product}
	for i, step := range []struct {
		catalog Catalog
		news    bool
	}{{nil, true}, {nil, false}, {Catalog{product}, false}, {nil, false}, {Catalog{product}, false}, {nil, false}, {nil, true}, {nil, false}} {
		if _, news := claim.update(step.catalog); news != step.news {
			t.Errorf("step %d: news is %v", i, news)
		}
	}
}

func TestAChoreIsRareWhenIdleAndRetriesSoon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, runs := time.Now(), make(chan time.Duration, 100)
		c := newChore(func(context.Context) error {
			if runs <- time.Since(began) / time.Second; len(runs) <= 2 {
				return errors.New("down")
			}
			return nil
		})
		c.ask()
		time.Sleep(life)
		c.stop()
		close(runs)
		var got []time.Duration
		for at := range runs {
			got = append(got, at)
		}
		if want := []time.Duration{0, 1, 3, 18, 33}; !slices.Equal(got, want) {
			t.Errorf("ran at seconds %d, want %d", got, want)
		}
	})
}

func TestAnnouncingMergesExpiresAndIsBounded(t *testing.T) {
	testbed.OnEach(t, func(t *testing.T, r testbed.Redis) {
		ctx, service, rdb := t.Context(), keys.NewService("shop"), testbed.Connect(t, r, testbed.ClientOptions{})
		l, err := link.New(rdb, link.Options{Timeout: time.Minute, ProbeKey: service.Own("probe"), Breaker: func(string, error) {}})
		if err != nil {
			t.Fatal(err)
		}
		defer l.Close()
		var log strings.Builder
		announce := func(c Cache, want ...string) {
			t.Helper()
			a := NewAnnouncer(NewCensus(l, service), logs.New(slog.New(slog.NewTextHandler(&log, nil))))
			defer a.Close()
			a.room = 1000
			a.Add(c)
			a.Await(ctx)
			if got, err := Read(ctx, l, service); err != nil || len(got) != len(want) || !slices.Equal(got.Names(), slices.Compact(want)) {
				t.Fatalf("got %+v, %v; want %q", got, err, want)
			}
		}
		rdb.LPush(ctx, "shop:#descriptions", "of another type")
		announce(Cache{Name: "a"}, "a")
		rdb.Append(ctx, "shop:#descriptions", "nc1|1|{\"name\":\"gone\"}\nnonsense\n")
		announce(Cache{Name: "a"}, "a")
		announce(Cache{Name: "a", Schema: 1}, "a", "a")
		announce(Cache{Name: "b\n|"}, "a", "a", "b\n|")
		announce(Cache{Name: strings.Repeat("x", 1000)}, "a", "a", "b\n|")
		if !strings.Contains(log.String(), "1 MiB") {
			t.Errorf("the log is %q", &log)
		}
		if text, ttl := rdb.Get(ctx, "shop:#descriptions").Val(), rdb.PTTL(ctx, "shop:#descriptions").Val(); strings.Count(text, "\n") != 3 || ttl <= 0 || ttl > life {
			t.Errorf("Redis holds %q for %v", text, ttl)
		}
	})
}
