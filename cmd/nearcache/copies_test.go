package main

import (
	"testing"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func TestCommandsLearnOfKeyCopies(t *testing.T) {
	s := shopOn(t, testbed.RunEmbedded(t))
	home := reader(s, cacheOf(s, tiered.CacheOptions[int, int64]{Name: "home", Copies: 8}), 1)
	s.settle()
	s.run("caches").want(0, "8 key copies")
	if !s.reloads(home, func() { s.run("drop", "home", "1").want(0, "Dropped 1 key") }) {
		t.Error("the key is left")
	}
	if got := s.rdb.Keys(t.Context(), "shop:home:1#*").Val(); len(got) != 8 {
		t.Errorf("tombstones on %q, want eight copies", got)
	}
	s.run("inspect", "home", "1").want(0, "0 of its 8 key copies")
	check(t, s.rdb.Set(t.Context(), "shop:home:1#3", s.rdb.Get(t.Context(), "shop:home:1").Val(), 0).Err())
	s.run("inspect", "home", "1").want(0, "1 of its 8 key copies")
}
