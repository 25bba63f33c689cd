package remote

import (
	"context"
	"math"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"pgregory.net/rapid"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const patience = 10 * time.Second

func open(t testing.TB, r testbed.Redis) (*Store, redis.UniversalClient) {
	rdb := testbed.Connect(t, r, testbed.ClientOptions{})
	l, err := link.New(rdb, link.Options{Timeout: patience, ProbeKey: "probe", Breaker: func(string, error) {}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.Close)
	return New(l), rdb
}

func (s *Store) read(key string) *Query {
	q := &Query{Ref: Ref{Key: key, Schema: "0", Tokens: []string{"token"}}}
	s.Read(context.Background(), patience, []*Query{q})
	return q
}

func begun(w Write) []Write {
	w.Begin(mono.Now(), true)
	return []Write{w}
}

// load goes from a miss to a fill, as a reader does.
func (s *Store) load(key string, version int64, bytes string) *Fill {
	q := s.read(key)
	q.Rejected, q.Discard = q.Value.ID, true
	s.Lease(context.Background(), patience, time.Minute, []*Query{q})
	f := &Fill{Query: q, Payload: Payload{Bytes: bytes, Life: time.Minute}, Versioned: true, Version: version}
	if f.Err = q.Err; f.Err == nil {
		s.Fill([]*Fill{f})
	}
	return f
}

func TestFenceIsExactOverInt64(t *testing.T) {
	testbed.OnEach(t, func(t *testing.T, r testbed.Redis) {
		s, _ := open(t, r)
		versions := []int64{0, 1, 9, 10, 1 << 53, 1<<53 + 1, math.MaxInt64 - 1, math.MaxInt64}
		n := 0
		for _, deleted := range []bool{false, true} {
			for _, fenced := range versions {
				for _, loaded := range versions {
					n++
					key, floor := strconv.Itoa(n), Floor{Set: true, Deleted: deleted, Version: fenced}
					if errs, _ := s.Write(t.Context(), patience, begun(Write{Key: key, Floor: floor, Fence: time.Minute})); errs[0] != nil {
						t.Fatal(errs[0])
					}
					want := Stored
					if loaded < fenced || loaded == fenced && deleted {
						want = Behind
					}
					if f := s.load(key, loaded, "x"); f.Err != nil || f.Verdict != want || floor.Excludes(loaded) != (want == Behind) {
						t.Errorf("version %d under %+v: verdict %v, %v; want %v", loaded, floor, f.Verdict, f.Err, want)
					}
				}
			}
		}
	})
}

// repairs shows that no record can keep a load or a tombstone out, and that tombstone.lua reads a floor as Go does.
func repairs(t rapid.TB, s *Store, rdb redis.UniversalClient, junk string) {
	ctx := context.Background()
	if err := rdb.Set(ctx, "k", junk, 0).Err(); err != nil {
		t.Fatal(err)
	}
	floor := s.read("k").FloorAt(mono.Now().Add(time.Second))
	if errs, _ := s.Write(ctx, patience, begun(Write{Key: "k", Unversioned: true, Hold: time.Minute})); errs[0] != nil {
		t.Fatalf("a tombstone over %q: %v", junk, errs[0])
	}
	if got := s.read("k"); got.Value.ID != "" || got.WroteAt == 0 || floor.Set && got.Floor != floor {
		t.Fatalf("a tombstone over %q left %q", junk, got.text)
	}
	rdb.Set(ctx, "k", junk, 0)
	const bytes = "nc1||||||||;0,v,,1,,0,1:\x00\xff"
	f := s.load("k", math.MaxInt64, bytes)
	if f.Err == nil && f.Verdict == Behind && f.Query.Floor.Excludes(math.MaxInt64) {
		return // the junk is a floor that nothing passes
	}
	if got := s.read("k"); f.Err != nil || f.Verdict != Stored || got.Value.Bytes != bytes {
		t.Fatalf("over %q: verdict %v, %v; then read %+v", junk, f.Verdict, f.Err, got.Value)
	}
	if ttl := rdb.PTTL(ctx, "k").Val(); ttl <= 0 {
		t.Fatalf("over %q: the record has TTL %v", junk, ttl)
	}
}

func TestAFillRepairsAnyRecord(t *testing.T) {
	testbed.OnEach(t, func(t *testing.T, r testbed.Redis) {
		s, rdb := open(t, r)
		damage := rapid.Custom(func(t *rapid.T) string {
			text := rapid.SampledFrom([]string{tombstone, leased, twoSchemas, strings.Replace(twoSchemas, ";2,", ";0,", 1)}).Draw(t, "record")
			for range rapid.IntRange(1, 3).Draw(t, "edits") {
				from := rapid.IntRange(0, len(text)).Draw(t, "from")
				to := min(len(text), from+rapid.IntRange(0, 4).Draw(t, "cut"))
				text = text[:from] + rapid.StringMatching(`[0-9|,;:.vnZ\x00]{0,3}|9{20}`).Draw(t, "put") + text[to:]
			}
			return text
		})
		for seed := range 300 {
			repairs(t, s, rdb, damage.Example(seed))
		}
	})
}

func FuzzScripts(f *testing.F) {
	s, rdb := open(f, testbed.RunEmbedded(f))
	f.Add(twoSchemas)
	f.Add(leased)
	f.Fuzz(func(t *testing.T, junk string) { repairs(t, s, rdb, junk) })
}

func TestEachRangeOfSlotsHasAToken(t *testing.T) {
	cluster := testbed.RunCluster(t, false)
	for i, tag := range rangeTags {
		if slot, err := cluster.SlotOf(t.Context(), "token"+tag); err != nil || slot/rangeWidth != i {
			t.Errorf("%s is in slot %d (%v), outside range %d", tag, slot, err, i)
		}
		key := "shop:product:" + strconv.Itoa(i)
		if slot, err := cluster.SlotOf(t.Context(), key); err != nil || slot != hashSlot(key) {
			t.Errorf("%s is in slot %d (%v), not %d", key, slot, err, hashSlot(key))
		}
	}
}

// miniredis runs scripts on this heap, where a Lua table indexed by a minute in milliseconds is an array of that length.
func TestScriptsCostMiniredisTheSameForAnyLifetime(t *testing.T) {
	s, _ := open(t, testbed.RunEmbedded(t))
	allocated := func(fence time.Duration) uint64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		if errs, _ := s.Write(t.Context(), patience, begun(Write{Key: fence.String(), Floor: Floor{Set: true}, Fence: fence})); errs[0] != nil {
			t.Fatal(errs[0])
		}
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	if short, long := allocated(time.Second), allocated(time.Hour); long > 2*short {
		t.Fatalf("a fence of an hour allocated %d bytes, and one of a second %d", long, short)
	}
}

func TestCloseWaitsForALeaseThatItsReaderLeft(t *testing.T) {
	proxy := testbed.RunProxy(t)
	rdb := testbed.Connect(t, testbed.RunEmbedded(t), testbed.ClientOptions{Proxy: proxy})
	l, err := link.New(rdb, link.Options{Timeout: 50 * time.Millisecond, ProbeKey: "probe", Breaker: func(string, error) {}})
	if err != nil {
		t.Fatal(err)
	}
	defer proxy.Blackhole()()
	New(l).Lease(t.Context(), 10*time.Millisecond, time.Minute, []*Query{{Ref: Ref{Key: "k", Schema: "0"}}})
	l.Close()
	stacks := make([]byte, 1<<20)
	if running := string(stacks[:runtime.Stack(stacks, true)]); strings.Contains(running, "(*Store).free") {
		t.Errorf("a lease outlived Close:\n%s", running)
	}
}

func TestLargeValuesStayInRedisThroughALease(t *testing.T) {
	testbed.OnEach(t, func(t *testing.T, r testbed.Redis) {
		s, _ := open(t, r)
		large := strings.Repeat("x", 1<<16)
		s.load("k", 1, large)
		q := &Query{Ref: Ref{Key: "k", Schema: "1", Tokens: []string{"token"}}}
		s.Read(t.Context(), patience, []*Query{q})
		lease := q.lease(mono.Now(), time.Minute)
		if sent := strings.Join(lease.op(leaseScript, q.Key, &q.View, mono.Now()).Args, ""); len(sent) > 2*headBytes {
			t.Errorf("a lease sends %d bytes", len(sent))
		}
		s.Lease(t.Context(), patience, time.Minute, []*Query{q})
		f := &Fill{Query: q, Payload: Payload{Bytes: "small", Life: time.Minute}}
		s.Fill([]*Fill{f})
		if f.Verdict != Stored || s.read("k").Value.Bytes != large {
			t.Errorf("verdict %v, %v; the other schema has %d bytes", f.Verdict, f.Err, len(s.read("k").Value.Bytes))
		}
	})
}

func TestAFillTriesAgainWhileItsNonceStands(t *testing.T) {
	testbed.OnEach(t, func(t *testing.T, r testbed.Redis) {
		s, _ := open(t, r)
		slow := s.read("k")
		s.Lease(t.Context(), patience, time.Minute, []*Query{slow})
		s.Fill([]*Fill{{Query: s.read("k"), Failed: true}}) // another load under the same nonce frees the lease
		f := &Fill{Query: slow, Payload: Payload{Bytes: "x", Life: time.Minute}}
		s.Fill([]*Fill{f})
		if f.Verdict != Stored || s.read("k").Value.Bytes != "x" {
			t.Errorf("verdict %v, %v", f.Verdict, f.Err)
		}
	})
}
