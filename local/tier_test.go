package local

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/internal/value"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const staleness = time.Minute

var cache, group = keys.CacheMark("s:#cache:c"), keys.GroupMark("s:#ns:g")

func markOf(key int) keys.Mark { return keys.KeyMark(cache, "s:c:"+strconv.Itoa(key)) }

func newCache(t *testing.T, budget int64) *Cache[int, string] {
	tier := New(budget, staleness)
	t.Cleanup(tier.Close)
	return new(NewCache[int, string](tier, Trust{}))
}

func item(s *Cache[int, string], key int, text string) *Item[int, string] {
	now := mono.Now()
	return &Item[int, string]{
		Key: key, Value: text, Bytes: value.Allocation(int64(len(text))),
		Ticket: s.tier.Ticket(now), Mark: markOf(key), Groups: []keys.Mark{cache, group}, Expires: now.Add(time.Hour),
	}
}

func get[K comparable, V any](s *Cache[K, V], key K, scope string) *Copy[K, V] {
	c, _ := s.Get(key, scope)
	return c
}

func has(s *Cache[int, string], key int) bool { return get(s, key, "") != nil }

func TestMarksAreFixed(t *testing.T) {
	got := [...]keys.Mark{cache, group, markOf(42), keys.Everything}
	if want := [...]keys.Mark{0xac9c1596156b849a, 0x7f82cedf6b0d0001, 0xc772b3bce4898498, 3}; got != want {
		t.Errorf("marks travel on the bus, so they are part of its format, but are now %#x", got)
	}
}

func TestADropCoversCopiesAndTickets(t *testing.T) {
	for name, mark := range map[string]keys.Mark{"key": markOf(1), "group": group, "cache": cache, "everything": keys.Everything} {
		s := newCache(t, 1<<20)
		late := item(s, 1, "old")
		if !s.Put(item(s, 1, "old")) || !has(s, 1) {
			t.Fatal("nothing was kept")
		}
		s.tier.Drop(mark)
		if s.Put(late) || has(s, 1) {
			t.Errorf("a copy outlived the drop of its %s", name)
		}
		if s.Put(item(s, 1, "new")); !has(s, 1) {
			t.Errorf("nothing is kept after the drop of a %s", name)
		}
	}
}

func TestWritesToOtherKeysLeaveACopy(t *testing.T) {
	s := newCache(t, 1<<20)
	s.Put(item(s, 0, "hot"))
	for key := range 100_000 {
		s.tier.Drop(markOf(key + 1))
	}
	if !has(s, 0) {
		t.Error("the copy is gone")
	}
}

func TestAnOldCopyNeedsVouching(t *testing.T) {
	s := newCache(t, 1<<20)
	kept := item(s, 1, "v")
	s.Put(kept)
	old := kept.Ticket.At.Add(staleness)
	c := get(s, 1, "")
	served := func(now mono.Time) bool { return s.tier.servable(&c.header, Trust{}, now) }
	if !served(old-1) || served(old) {
		t.Error("without vouching, a copy must live just MaxStaleness from its ticket")
	}
	if s.tier.Vouch(old.Add(time.Second)); !served(old) || served(old.Add(time.Second)) {
		t.Error("a copy must live just as long as the bus vouches")
	}
	if s.tier.Vouch(kept.Expires.Add(time.Hour)); served(kept.Expires) {
		t.Error("a copy outlived its expiry")
	}
}

func TestShelvesAndScopesShareNothing(t *testing.T) {
	s := newCache(t, 1<<20)
	twin := NewCache[int, string](s.tier, Trust{})
	twin.salt, twin.seed = s.salt, s.seed // so that hashes collide
	s.Put(item(s, 1, "v"))
	if has(&twin, 1) || get(s, 1, "tenant") != nil {
		t.Error("another's copy was served")
	}
}

// A cache's Key may spell many keys alike, and their copies would lengthen one chain of the index.
func TestKeysThatShareAMarkHaveOneCopy(t *testing.T) {
	s := newCache(t, 8<<20)
	for key := range 1000 {
		s.Put(item(s, 2*key+1, "other"))
		alias := item(s, 2*key, "v")
		alias.Mark = markOf(0)
		if s.Put(alias); !has(s, 2*key) || has(s, 2*key-2) {
			t.Fatalf("key %d did not replace the one before", 2*key)
		}
	}
	if s.tier.Drop(markOf(0)); has(s, 1998) || !has(s, 1) {
		t.Error("the drop missed its copy, or took another")
	}
}

func TestADropThatRacesAPutWins(t *testing.T) {
	s := newCache(t, 16<<20)
	for key := range 20_000 {
		old := item(s, key, "old")
		var both sync.WaitGroup
		both.Go(func() { s.Put(old) })
		both.Go(func() { s.tier.Drop(old.Mark) })
		if both.Wait(); has(s, key) {
			t.Fatalf("key %d survived", key)
		}
	}
}

func TestKeysAndScopesOfAnyLengthAreKeptApart(t *testing.T) {
	tier := New(8<<20, staleness)
	defer tier.Close()
	s := NewCache[string, int](tier, Trust{})
	text := strings.Repeat("k", 120)
	each := func(do func(key, scope string, n int)) {
		for length := range len(text) {
			for _, split := range []int{0, length / 2, length} {
				do(text[:split], text[split:length], length*len(text)+split)
			}
		}
	}
	each(func(key, scope string, n int) {
		now := mono.Now()
		s.Put(&Item[string, int]{Key: key, Scope: scope, Value: n, Ticket: tier.Ticket(now), Mark: markOf(n), Expires: now.Add(time.Hour)})
	})
	runtime.GC()
	each(func(key, scope string, n int) {
		if c := get(&s, key, scope); c == nil || c.Value != n {
			t.Fatalf("key of %d bytes in a scope of %d: got %+v", len(key), len(scope), c)
		}
	})
}

func TestSimilarKeysSpreadOverBucketsAndTags(t *testing.T) {
	tier := New(1<<20, staleness)
	defer tier.Close()
	s := NewCache[string, int](tier, Trust{})
	const keys = 1 << 14
	table := newTable(usualLoad * keys)
	for _, format := range []string{"%08d", "item-%06d", "%d-followed-by-a-long-common-tail", "0123456789abcdef%dx0123456789"} {
		hashes, buckets, tags := map[uint64]bool{}, map[uint64]bool{}, map[uint64]bool{}
		for n := range keys {
			hash := s.Hash(fmt.Sprintf(format, n), "")
			hashes[hash], buckets[uint64(table.home(hash))], tags[tag(hash)] = true, true, true
		}
		// Random hashes would leave 1/e of the buckets empty.
		if len(hashes) < keys || len(buckets) < keys*6/10 || len(tags) < 128 {
			t.Errorf("%s: %d hashes, %d buckets, %d tags", format, len(hashes), len(buckets), len(tags))
		}
	}
}

func TestACopyIsChargedTheCostThatItIsGiven(t *testing.T) {
	s := newCache(t, 1<<20)
	charged := func(key int, value string, bytes int64) int64 {
		given := item(s, key, value)
		given.Bytes = bytes
		s.Put(given)
		info, _ := s.Inspect(given.Mark, given.Ticket.At)
		return info.Bytes
	}
	s.Put(item(s, -1, "")) // pays for the list of groups
	empty, large := charged(0, "", 0), strings.Repeat("x", 2<<20)
	got := []int64{charged(1, large, 0), charged(2, large, -5), charged(3, "", 1000), charged(4, "", math.MaxInt64)}
	if want := []int64{empty, empty, empty + 1000, 0}; empty == 0 || !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestKeptAtIsNeverLateAndWithinHalfOfTheWait(t *testing.T) {
	for wait := time.Microsecond; wait < 2*time.Hour; wait += wait/3 + 1 {
		c := header{ticket: Ticket{At: mono.Time(time.Hour)}}
		c.noteKept(mono.Time(time.Hour + wait))
		if got := c.keptAt().Sub(c.ticket.At); got > wait || got < wait/2 {
			t.Errorf("a wait of %v is noted as %v", wait, got)
		}
	}
}
