package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/nearcache/nearcache/internal/describe"
	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func onEach(t *testing.T, test func(*testing.T, *shop)) {
	t.Parallel()
	testbed.OnEach(t, func(t *testing.T, r testbed.Redis) { test(t, shopOn(t, r)) })
}

func TestEachWriteReachesWhatItNamesAndNoMore(t *testing.T) {
	onEach(t, func(t *testing.T, s *shop) {
		long, bystander := strings.Repeat("é", 300), reader(s, s.products, 7)
		untouched := bystander()
		for _, c := range []struct {
			read func() int64
			args []string
		}{
			{reader(s, s.products, 43), []string{"drop", "product", "42", "043"}},
			{reader(s, s.products, -1), []string{"drop", "product", "--", "-1"}},
			{reader(s, s.pages, "a:b {c},#%3A \x1b\xff"), []string{"drop", "page", "a:b {c},#%3A \x1b\xff"}},
			{reader(s, s.pages, ""), []string{"drop", "page", ""}},
			{reader(s, s.pages, "a:b"), []string{"drop", "page", "--spelled", "a%3Ab"}},
			{reader(s, s.pages, long), []string{"drop", "page", long}},
			{reader(s, s.pages, long), []string{"drop", "page", "--spelled", keys.Shorten(long)}},
			{reader(s, s.offers, offer{7, "eu:west 100%"}), []string{"drop", "offer", "7:eu%3Awest 100%"}},
			{reader(s, s.carts, 1), []string{"drop", "cart", "1", "--tenant", "acme"}},
			{reader(s, s.lists, "a,b"), []string{"bump", "a,b"}},
			{reader(s, s.carts, 1), []string{"bump", "open", "--tenant", "acme"}},
			{reader(s, s.carts, 1), []string{"drop-tenant", "acme"}},
			{reader(s, s.carts, 1), []string{"clear", "cart"}},
		} {
			if !s.reloads(c.read, func() { s.run(c.args...).want(0).without("WARN") }) {
				t.Errorf("%q left the value", c.args)
			}
		}
		if bystander() != untouched {
			t.Error("another key was dropped")
		}
	})
}

func TestBadInputWritesNothing(t *testing.T) {
	s := shopOn(t, testbed.RunEmbedded(t))
	if s.reloads(reader(s, s.products, 42), func() {
		s.run("drop", "prodcut", "42").want(exitUsage, "did you mean product?", "cart, list, offer, page, product", "--force")
		s.run("clear", "prodcut").want(exitUsage, "did you mean")
		s.run("drop", "product", "42", "x").want(exitUsage, `"x" is not a key`)
		s.run("drop", "offer", "7").want(exitUsage, "Item(int):Region(string)")
		s.run("drop", "cart", "1").want(exitUsage, "--tenant")
		s.run("inspect", "cart", "1").want(exitUsage, "--tenant")
		s.run("clear", "product", "--tenant", "acme").want(exitUsage, "every tenant")
		s.run("drop-tenant", "").want(exitUsage, "empty")
		s.run("drop", "product").want(exitUsage, "no key")
		s.start("", true, "drop", "product").want(exitUsage, "standard input")
		s.start("id\n42\n", false, "drop", "product").want(exitUsage, "line 1", `"id"`)
		s.start("42\ncaf\xe9\n", false, "drop", "page").want(exitUsage, "line 2", "UTF-8")
		s.run("--service", "shpo", "drop", "product", "42").want(exitUsage, `"shpo" describes no cache`)
		s.run("--service", "shpo", "bump", "hats").want(exitUsage, "--force")
		s.run("--service", "shpo", "drop-tenant", "acme").want(exitUsage, "--force")
		s.run("dorp").want(exitUsage, "drop")
		s.start("n\n", true, "clear", "product").want(exitFailed, "[y/N]", "nothing was cleared")
		s.start("", true, "clear", "product").want(exitFailed)
	}) {
		t.Error("the value is gone")
	}
	if !s.reloads(reader(s, s.products, 42), func() { s.start("y\n", true, "clear", "product").want(0, "Cleared product") }) {
		t.Error("a yes left the value")
	}
	s.start("", true, "clear", "product", "--yes").want(0).without("[y/N]")
	s.run("--help").want(0, "drop-tenant", "Exit codes")
	s.run("drop", "--help").want(0, "%3A")
}

func TestForceReachesACacheThatIsNotDescribed(t *testing.T) {
	s := shopOn(t, testbed.RunEmbedded(t))
	for _, c := range []struct {
		read func() int64
		args []string
	}{
		{reader(s, s.pages, "7:eu"), []string{"drop", "page", "7:eu"}},
		{reader(s, s.offers, offer{7, "eu"}), []string{"drop", "offer", "7:eu"}},
		{reader(s, s.carts, 1), []string{"drop", "cart", "1", "--tenant", "acme"}},
		{reader(s, s.lists, "hats"), []string{"bump", "hats"}},
	} {
		check(t, s.rdb.Del(t.Context(), "shop:#descriptions").Err())
		if !s.reloads(c.read, func() { s.run(append(c.args, "--force")...).want(0) }) {
			t.Errorf("%q left the value", c.args)
		}
	}
}

func TestDropReadsKeysAsPeopleSaveThem(t *testing.T) {
	s := shopOn(t, testbed.RunEmbedded(t))
	wide := "\xff\xfe"
	for _, unit := range utf16.Encode([]rune("42\r\n43\r\n")) {
		wide += string([]byte{byte(unit), byte(unit >> 8)})
	}
	for _, file := range []string{"42\n43", "\ufeff42\r\n43\r\n", "42\r43\r", wide, "\n 42\t\n\n43\u00a0\n42\n", "\"42\"\n\"43\"\n"} {
		if got := decode[dropped](s.start(file, false, "drop", "product", "--json")); got.Keys != 2 || !slices.Equal(got.Records, []string{"shop:product:42", "shop:product:43"}) {
			t.Errorf("%q: got %+v", file, got)
		}
	}
	for _, file := range []string{"7:eu", "7,eu", "7\teu", `"7";"eu"`, " 7 | eu "} {
		if got := decode[dropped](s.start(file, false, "drop", "offer", "-", "--json")); !slices.Equal(got.Records, []string{"shop:offer:7:eu"}) {
			t.Errorf("%q: got %+v", file, got)
		}
	}
	// Padding may be part of a string key, or not.
	reader(s, s.pages, "a, b")()
	s.start(" a, b \n", false, "drop", "page").want(0, "Dropped 1 key of page. Redis held a value for 1.", `"shop:page: a, b "`, `"shop:page:a, b"`)
}

func TestDropTakesManyKeys(t *testing.T) {
	s := shopOn(t, testbed.RunServer(t))
	var file strings.Builder
	for id := range 2*dropBatch + 1 {
		fmt.Fprintln(&file, id)
	}
	if !s.reloads(reader(s, s.products, 2*dropBatch), func() { s.start(file.String(), false, "drop", "product").want(0, "Dropped 2001 keys", "1981 more") }) {
		t.Error("the last key is left")
	}
}

func FuzzReadKeys(f *testing.F) {
	f.Add("7:eu\r\n\"8\",\"a:b\"\n", false)
	f.Add("| 7 | eu | 12 |\n8:us\t3,\n", true)
	cache := describe.Catalog{{Key: keys.ShapeOf[offer](nil)}}
	f.Fuzz(func(t *testing.T, file string, versions bool) {
		entries, _ := reading{cache: cache, versions: versions}.file(strings.NewReader(file))
		all, _, _ := distinct(entries)
		for _, spelled := range all {
			if !cache[0].Key.Fits(string(spelled)) && !shortened.MatchString(string(spelled)) {
				t.Errorf("%q is not a key", spelled)
			}
		}
	})
}

func TestInspectExplainsARecord(t *testing.T) {
	onEach(t, func(t *testing.T, s *shop) {
		ctx := t.Context()
		s.run("inspect", "product", "42").want(0, "shop:product:42", "no record")
		check(t, s.products.Set(ctx, 42, 7654321))
		s.run("inspect", "product", "42").want(0, "version 7654321, 7 bytes", "served", "expires in", "older ones are refused").without("bytes   ")
		s.run("drop", "product", "42").want(0, "held a value for 1")
		s.run("inspect", "product", "42").want(0, "none, so the next read loads", "version 7654321: older")
		check(t, s.products.MarkDeleted(ctx, 43, 5))
		s.run("inspect", "product", "43").want(0, "not found", "deleted at version 5")

		reader(s, s.pages, "home")()
		s.run("clear", "page").want(0)
		s.run("inspect", "page", "home").want(0, "voided")
		reader(s, s.carts, 1)()
		s.run("inspect", "cart", "1", "--tenant", "acme").want(0, "unknown", "--namespace")
		s.run("inspect", "cart", "1", "--tenant", "acme", "--namespace", "open").want(0, "served")
		s.run("bump", "open", "--tenant", "acme").want(0)
		if got := decode[[]record](s.run("inspect", "cart", "1", "--tenant", "acme", "--namespace", "open", "--json")); got[0].Values[0].State != voided {
			t.Errorf("got %+v", got)
		}

		loading := make(chan struct{})
		slow := cacheOf(s, tiered.CacheOptions[int, int64]{Name: "slow", LoadTimeout: time.Minute, Load: func(context.Context, int) (int64, error) {
			loading <- struct{}{}
			<-loading
			return 1, nil
		}})
		go func() { _, _ = slow.Get(ctx, 1); close(loading) }()
		<-loading
		s.run("inspect", "slow", "1").want(0, "an instance is loading it")
		loading <- struct{}{}
		<-loading

		check(t, s.rdb.Set(ctx, "shop:page:odd", "\x1b[2J", time.Hour).Err())
		s.run("inspect", "page", "odd").want(0, "not a record")
	})
}

func TestValuesShowOnlyWhenAskedForAndAsText(t *testing.T) {
	s := shopOn(t, testbed.RunEmbedded(t))
	for _, secret := range []string{"anna\x1b]0;x\a\u009b\u202e\x7f\n", "anna\x9b\xff"} {
		record := fmt.Sprintf("nc1||||||||;0,v,,9999999999999,,1,%d:%s", len(secret), secret)
		check(t, s.rdb.Set(t.Context(), "shop:page:me", record, time.Hour).Err())
		s.run("inspect", "page", "me").want(0).without("anna")
		s.run("inspect", "page", "me", "--json").want(0).without(`"value` + `"`)
		s.run("inspect", "page", "me", "--value").want(0, `anna\x`)
	}
	if got := decode[[]record](s.run("inspect", "page", "me", "--value", "--json")); string(got[0].Values[0].Binary) != "anna\x9b\xff" {
		t.Errorf("got %+v", got)
	}
	const name = "x\x1b[2J\u009b\U000e0001"
	cacheOf(s, tiered.CacheOptions[int, int64]{Name: name})
	s.run("caches").want(0, `x\x1b[2J`)
	s.run("clear", "nothing").want(exitUsage, `x\x1b[2J`)
	if got := decode[describe.Catalog](s.run("caches", "--json")); len(got.Named(name)) != 1 {
		t.Errorf("got %+v", got)
	}
}

func TestADeployShowsBothSidesAndDropsBoth(t *testing.T) {
	r := testbed.RunEmbedded(t)
	s, next := shopOn(t, r), bareShop(t, testbed.Connect(t, r, testbed.ClientOptions{}))
	next.loads.Store(1000)
	products := cacheOf(next, tiered.CacheOptions[int, int64]{Name: "product", Schema: 1})
	pages := cacheOf(next, tiered.CacheOptions[string, int64]{Name: "page", Scope: tiered.ScopeTenant})
	s.run("caches").want(0, "Item(int):Region(string)", `the instances of "page" disagree: on some, Scope is tenant, not global`).without(`"product" disagree`)

	reader(s, s.products, 1)()
	reader(next, products, 1)()
	s.run("inspect", "product", "1").want(0, "schema 0, fingerprint", "schema 1, fingerprint")
	if !s.reloads(reader(s, s.pages, "home"), func() {
		if !next.reloads(reader(next, pages, "home"), func() { s.run("drop", "page", "home", "--tenant", "acme").want(0) }) {
			t.Error("the new side keeps its value")
		}
	}) {
		t.Error("the old side keeps its value")
	}
}

func TestWatchNamesWhatItCan(t *testing.T) {
	onEach(t, func(t *testing.T, s *shop) {
		ctx := t.Context()
		// A write that has to teach Redis a script is published twice.
		check(t, s.products.Delete(ctx, 1))
		check(t, s.lists.Bump(ctx, "socks"))
		all := s.run("watch", "--count", "6", "--namespace", "hats", "--tenant", "acme")
		one := s.run("watch", "product", "42", "--count", "1", "--json")
		testbed.Eventually(t, "both to listen", func() bool {
			return strings.Contains(all.err.String(), "watching") && strings.Contains(one.err.String(), "watching")
		})
		check(t, s.pages.Clear(ctx))
		check(t, s.products.Delete(ctx, 41))
		check(t, s.products.Delete(ctx, 42))
		check(t, s.lists.Bump(ctx, "hats", "shoes"))
		check(t, s.client.DropTenant(ctx, "acme"))
		all.want(0, "clear  page\n", "key    product  mark ", "bump   namespace hats\n", "bump   mark ", "bump   tenant acme\n")
		if got := decode[event](one); got.Kind != "key" || got.Name != "shop:product:42" {
			t.Errorf("got %+v", got)
		}
	})
}
