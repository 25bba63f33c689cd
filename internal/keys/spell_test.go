package keys

import (
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func spelled[K comparable](t *testing.T, key K) string {
	t.Helper()
	spell, err := NewSpeller[K](nil)
	if err != nil {
		t.Fatal(err)
	}
	text, err := spell(key)
	if err != nil {
		t.Fatal(err)
	}
	return Shorten(text)
}

// Spellings are released: a change would hide records from the next deploy's writes.
func TestSpellingsAreFixed(t *testing.T) {
	type query struct {
		city string
		Page uint8
		open bool
		_    int
	}
	type stamped struct {
		time.Time
		ID int
	}
	noon := time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)
	for _, c := range [][2]string{
		{spelled(t, -42), "-42"},
		{spelled(t, "a:b{c}#d%e é"), "a%3Ab%7Bc%7D%23d%25e é"},
		{spelled(t, query{city: "x:y", Page: 2, open: true}), "x%3Ay:2:true"},
		{spelled(t, Join("x:y", "2", "true")), "x%3Ay:2:true"},
		{spelled(t, [2]byte{0xab, 1}), "ab01"},
		{spelled(t, [2]int{1, 2}), "1:2"},
		{spelled(t, time.Monday), "1"},
		{spelled(t, netip.MustParseAddr("::1")), "%3A%3A1"},
		{spelled(t, stamped{noon, 7}), "2026-01-02T12%3A00%3A00Z:7"},
		{spelled(t, strings.Repeat("a", 513)), "#02425c0f5b0dabf3d2b9115f3f7723a02ad8bcfb1534a0d231614fd42b8188f6"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func TestDistinctIdentitiesNeverCollide(t *testing.T) {
	type pair struct {
		a, b string
		n    int8
	}
	type identity struct {
		kind, service, tenant, name string
		key                         pair
	}
	// Few words, all of them hostile, so that a flaw in the spelling would soon show.
	word := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{
		"a", "0", ":", "%", "%3A", "#", "{", "}", "tenant", "%74enant", "#all", "#ns", "#cache", "#bus", strings.Repeat("x", 300),
	}), 1, 3), func(parts []string) string { return strings.Join(parts, "") })
	text := rapid.OneOf(rapid.Just(""), word)
	identities := rapid.Custom(func(t *rapid.T) identity {
		return identity{
			rapid.SampledFrom([]string{"string", "struct", "namespace", "cache", "tenant"}).Draw(t, "kind"),
			rapid.SampledFrom([]string{"a", "a:a", "a:tenant"}).Draw(t, "service"), text.Draw(t, "tenant"), word.Draw(t, "name"),
			pair{text.Draw(t, "a"), text.Draw(t, "b"), rapid.Int8Range(-1, 1).Draw(t, "n")},
		}
	})
	owners := map[string]identity{}
	for seed := range 30_000 {
		id := identities.Example(seed)
		s := NewService(id.service)
		cache, pairs := s.Cache(id.name), s.Cache(id.name+"s")
		var key string
		switch id.kind {
		case "string":
			id.key = pair{a: id.key.a}
			key = cache.Record(id.tenant, spelled(t, id.key.a))
		case "struct":
			key = pairs.Record(id.tenant, spelled(t, id.key))
		case "namespace":
			id.key, key = pair{}, s.NamespaceToken(id.tenant, id.name)
		case "cache":
			id.key, id.tenant, key = pair{}, "", cache.Token
		case "tenant":
			id.key, id.name, key = pair{}, "", s.TenantToken(id.tenant)
		}
		if other, taken := owners[key]; taken && other != id {
			t.Fatalf("%+v and %+v are both %s", id, other, strconv.Quote(key))
		}
		if owners[key] = id; strings.ContainsAny(key, "{}") {
			t.Fatalf("%q has a hash tag", key)
		}
	}
}
