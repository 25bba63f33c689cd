package pgcdc

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/tiered"
)

func TestARuleWritesTheKeyCopiesThatItGivesOrLearns(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	quiet := slog.New(slog.DiscardHandler)
	for _, c := range []struct{ given, described, want int }{{0, 8, 8}, {2, 8, 8}, {4, 0, 4}} {
		_, rdb := runRedis(t)
		client, err := tiered.New(rdb, tiered.Options{Service: "shop", Logger: quiet, RedisTimeout: time.Minute})
		must(err)
		_, err = tiered.NewCache(client, tiered.CacheOptions[int, int]{Name: "home", Copies: c.described})
		must(err)
		must(client.WaitConnected(t.Context()))
		r, err := compile(Rule{Table: "home", Service: "shop", Cache: "home", Key: []string{"id"}, Copies: c.given})
		must(err)
		s, err := openSink(rdb, Options{Logger: quiet, RedisTimeout: time.Minute}, []*rule{r}, nil)
		must(err)
		writes := writeSet{}
		writes.add([]write{{target: target{cache: r.cache}, kind: deletion, key: tiered.KeyOf("1")}})
		must(s.send(t.Context(), writes))
		if got := rdb.Keys(t.Context(), "shop:home:1#*").Val(); len(got) != c.want {
			t.Errorf("%+v: tombstones on %q", c, got)
		}
		s.close()
		must(client.Close())
	}
	if _, err := compile(Rule{Table: "home", Service: "shop", Cache: "home", Copies: 65}); err == nil || !strings.Contains(err.Error(), "Copies") {
		t.Errorf("with 65 copies got %v", err)
	}
}
