package main

import (
	"slices"
	"testing"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

func TestDropFindsTheKeysThatWereMeant(t *testing.T) {
	s := shopOn(t, testbed.RunEmbedded(t))
	for _, file := range []string{
		"blue-kettle,\na:b,\n,\n", "shop:page:blue-kettle\n\"shop:page:a%3Ab\"\n", "page:blue-kettle\n page:a%3Ab", "| blue-kettle |\n│ a:b │\n",
		"\ufeffblue-kettle\r\n\ufeffa:b\r\n", "\ufeffblue-kettle\ufeffa:b", "sep=;\nblue-kettle\na:b", ";\"blue-kettle\";;\n\ta:b\t\n",
	} {
		got := decode[dropped](s.start(file, false, "drop", "page", "--json"))
		if got.Keys != 2 || !slices.Contains(got.Records, "shop:page:blue-kettle") || !slices.Contains(got.Records, "shop:page:a%3Ab") {
			t.Errorf("%q: got %+v", file, got)
		}
	}
	for _, file := range []string{"7,eu,\n,\n", ",7,eu\n , ,\n", "| 7 | eu |", "shop:offer:7:eu", "\ufeff7,eu\n\ufeff7;eu\n"} {
		if got := decode[dropped](s.start(file, false, "drop", "offer", "--json")); !slices.Equal(got.Records, []string{"shop:offer:7:eu"}) {
			t.Errorf("%q: got %+v", file, got)
		}
	}
	for _, c := range []struct {
		read func() int64
		file string
		args []string
	}{
		{reader(s, s.pages, "a:b"), "", []string{"page", "shop:page:a%3Ab"}},
		{reader(s, s.pages, "caf\u00e9"), "cafe\u0301", []string{"page"}},
		{reader(s, s.carts, 1), "shop:tenant:acme:cart:1", []string{"cart", "--tenant", "acme"}},
		{reader(s, s.offers, offer{7, "New York"}), "7,New York", []string{"offer"}},
		{reader(s, s.offers, offer{7, ""}), "7,", []string{"offer"}},
	} {
		if !s.reloads(c.read, func() { s.start(c.file, false, append([]string{"drop"}, c.args...)...).want(0) }) {
			t.Errorf("%q with %q left the value", c.args, c.file)
		}
	}
}

func TestDropRefusesWhatMayBeNoKey(t *testing.T) {
	s := shopOn(t, testbed.RunEmbedded(t))
	if s.reloads(reader(s, s.pages, "home"), func() {
		for line, cause := range map[string]string{
			"blue-kettle,4900": "columns", "blue-kettle\t4900": "columns", "blue-kettle  Blue": "columns", `"a","b"`: "columns", `"a`: "columns",
			`1) "shop:page:a"`: "columns", "- a": "columns", "+------+": "border", "┌──────┐": "border", `["a","b"]`: "JSON", "[": "JSON",
			`{"slug":"a"}`: "JSON", "'a'": "quoted", `="007"`: "quoted", `"caf\u00e9"`: "escape", "a\u200b": "does not show",
			"\x1b[32ma": "does not show", "4.00638E+12": "rounded", "a%3Ab": "--spelled", "shop:list:a": "another cache",
			"shop:page:a:b": "name of a record",
		} {
			s.start("home\n"+line+"\n", false, "drop", "page").want(exitUsage, "line 2", cause, "--exact", "nothing was dropped")
		}
		for arg, cause := range map[string]string{
			"a,": "list", `["a"]`: "list", "a\nb": "line's end", "a\r": "line's end", "-": "standard input", "drop.go": "file", "shop:list:a": "another cache",
			"blue-kettle,red-kettle": "list", "a;b": "list", "a\t4900": "list", `"a"`: "quotes", "'a'": "quotes", "shop:page:a:b": "name of a record",
		} {
			s.run("drop", "page", "home", arg).want(exitUsage, cause, "--exact")
		}
	}) {
		t.Error("the value is gone")
	}
	s.start("7:eu,4900", false, "drop", "offer").want(exitUsage, "columns")
	s.start("7,'eu'", false, "drop", "offer").want(exitUsage, "quoted")
	s.start("7,eu,4900", false, "drop", "offer").want(exitUsage, "not a key")
	s.start("7,eu;3", false, "drop", "offer").want(exitUsage, "several columns")
	s.start("7\teu,3", false, "drop", "offer").want(exitUsage, "several columns")
	s.start("7,eu", false, "drop", "unknown", "--force").want(exitUsage, "columns")
}

func TestDropTakesAnOddKeyThatIsSaidToBeOne(t *testing.T) {
	s := shopOn(t, testbed.RunEmbedded(t))
	got := decode[dropped](s.start("[a, b]\n,\n \"c\"\nshop:page:d\n", false, "drop", "page", "--exact", "--json"))
	if want := []string{"shop:page:[a, b]", "shop:page:,", `shop:page: "c"`, "shop:page:shop%3Apage%3Ad"}; !slices.Equal(got.Records, want) {
		t.Errorf("got %q", got.Records)
	}
	s.start(`"New York, NY"`, false, "drop", "page").want(0, `"shop:page:New York, NY"`)
	s.run("drop", "page", "New York, NY").want(0)
	s.run("drop", "page", "a,", "--exact").want(0, `"shop:page:a,"`)
}

func TestDropWithAVersionLeavesAFence(t *testing.T) {
	onEach(t, func(t *testing.T, s *shop) {
		s.run("drop", "product", "1", "2", "--version", "70").want(0, "2 keys")
		s.run("drop", "product", "--versions", "3", "71", "4", "9007199254740993").want(0, "2 keys")
		s.start("5\n", false, "drop", "product", "--version", "72").want(0)
		s.start("6,73\n\"7\";\"74\"\r\n 8\t75 \n| 9 | 76 |\n10 77,\n6,2\n,\n", false, "drop", "product", "--versions").want(0, "5 keys")
		for key, version := range map[string]string{
			"1": "70", "2": "70", "3": "71", "4": "9007199254740993", "5": "72", "6": "73", "7": "74", "8": "75", "9": "76", "10": "77",
		} {
			s.run("inspect", "product", key).want(0, "version "+version+": older")
		}
		s.run("drop", "product", "11", "--version", "78", "--deleted").want(0)
		s.run("inspect", "product", "11").want(0, "deleted at version 78")

		check(t, s.products.Set(t.Context(), 1, 69))
		s.run("inspect", "product", "1").want(0, "none, so the next read loads")
		check(t, s.products.Set(t.Context(), 1, 70))
		s.run("inspect", "product", "1").want(0, "served")
	})
}

func TestABadVersionWritesNothing(t *testing.T) {
	s := shopOn(t, testbed.RunEmbedded(t))
	if s.reloads(reader(s, s.products, 42), func() {
		for _, version := range []string{"", "0", "-1", "1.5", "0x10", "9223372036854775808"} {
			s.run("drop", "product", "42", "--version="+version).want(exitUsage, "version")
			s.start("42,70\n43,"+version, false, "drop", "product", "--versions").want(exitUsage, "line 2", "version")
		}
		s.start("42,1,234", false, "drop", "product", "--versions").want(exitUsage, "not a key")
		s.start("7,Zone 2", false, "drop", "unknown", "--versions", "--force").want(exitUsage, "the last is no version")
		s.start(",70", false, "drop", "unknown", "--versions", "--force").want(exitUsage, "empty cell")
		s.start("42,70", false, "drop", "product").want(exitUsage, "not a key")
		s.run("drop", "product", "--versions", "42", "70", "43").want(exitUsage, `no version follows "43"`)
		s.run("drop", "product", "42", "70", "--versions", "--version", "70").want(exitUsage, "together")
		s.run("drop", "product", "42", "--deleted").want(exitUsage, "--version")
		s.run("drop", "page", "home", "--version", "70").want(exitUsage, "CacheOptions.Version")
	}) {
		t.Error("the value is gone")
	}
}
