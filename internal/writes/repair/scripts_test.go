package repair

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

// onEach gives test a way to run ops, on miniredis and on a real server.
func onEach(t *testing.T, test func(t *testing.T, rdb redis.UniversalClient, do func(...link.Op) []link.Reply)) {
	testbed.OnEach(t, func(t *testing.T, r testbed.Redis) {
		rdb := testbed.Connect(t, r, testbed.ClientOptions{})
		l, err := link.New(rdb, link.Options{Timeout: time.Minute, ProbeKey: "probe", Breaker: func(string, error) {}})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(l.Close)
		test(t, rdb, func(ops ...link.Op) []link.Reply {
			replies := make([]link.Reply, len(ops))
			l.Do(t.Context(), link.Write, time.Minute, ops, replies)
			for _, reply := range replies {
				if reply.Err != nil {
					t.Fatal(reply.Err)
				}
			}
			return replies
		})
	})
}

func TestSpansAreASet(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	const most = 40
	draw := func() (s spans, set [most + 5]bool) {
		for range random.IntN(12) {
			lo := 1 + random.Uint64N(most)
			hi := lo + random.Uint64N(4)
			for s.add(lo, hi); lo <= hi; lo++ {
				set[lo] = true
			}
		}
		return s, set
	}
	for range 2000 {
		a, inA := draw()
		b, inB := draw()
		rest := a.without(b)
		for n := range uint64(len(inA)) {
			if a.has(n) != inA[n] || rest.has(n) != (inA[n] && !inB[n]) {
				t.Fatalf("%v without %v is %v: wrong at %d", a, b, rest, n)
			}
		}
		if parsed, ok := parseSpans(rest.String()); !ok || !slices.Equal(parsed, rest) {
			t.Fatalf("%v came back as %v", rest, parsed)
		}
	}
}

func TestWitnessScriptAgreesWithSpans(t *testing.T) {
	onEach(t, func(t *testing.T, rdb redis.UniversalClient, do func(...link.Op) []link.Reply) {
		random := rand.New(rand.NewPCG(2, 2))
		for round := range 10 {
			rdb.Set(t.Context(), "w", []string{"", "nc1|x", "nc2|1|,1-9"}[round%3], 0)
			want, base := witness{}, uint64(round%2)*1e14 // tostring would round these
			for range 15 {
				var ops []link.Op
				var twice []bool
				for range 1 + random.IntN(3) {
					next := trip{number: base + 1 + random.Uint64N(80)}
					if len(want.numbers) == 1 && random.IntN(4) > 0 {
						next.number = want.numbers[0].hi + 1 // as it usually is
					}
					if lo := base + 1 + random.Uint64N(80); random.IntN(3) == 0 {
						next.void.add(lo, lo+random.Uint64N(9))
						want.numbers.add(next.void[0].lo, next.void[0].hi)
					}
					if want.born == 0 {
						want.born = next.number
					}
					ops, twice = append(ops, next.op("w")), append(twice, want.numbers.has(next.number))
					want.numbers.add(next.number, next.number)
				}
				for i, reply := range do(ops...) {
					got, ok := parseWitness(reply.Text)
					if !ok || got.born != want.born || got.twice != twice[i] || reply.Text[len(reply.Text)-len(want.numbers.String())-1:] != "|"+want.numbers.String() {
						t.Fatalf("got %q, want %v, twice: %v", reply.Text, want, twice[i])
					}
				}
			}
		}
		if rdb.PTTL(t.Context(), "w").Val() <= 0 {
			t.Error("the witness does not expire")
		}
	})
}

func TestPulseScript(t *testing.T) {
	onEach(t, func(t *testing.T, rdb redis.UniversalClient, do func(...link.Op) []link.Reply) {
		beat := func(mode string) pulse {
			text := do(pulseOp("p", "me", mode, time.Hour))[0].Text
			p, ok := parsePulse(text)
			if !ok {
				t.Fatalf("cannot parse %q", text)
			}
			return p
		}
		for _, foreign := range []string{"junk", "nc1|99999999999999999999|1|1|0|0|0|0|1||0||0"} {
			rdb.Set(t.Context(), "p", foreign, 0)
			first, second := beat(beating), beat(leaving)
			if first.beats != 1 || second.beats != 2 || second.born != first.born || second.left != 1 || second.leftAt != second.at || second.quietTo != 0 {
				t.Fatalf("got %+v, then %+v", first, second)
			}
		}
		if was := beat(beating); !beat(beating).follows(was) || beat(closing).follows(was) {
			t.Fatal("a sender that lives on must answer another's close with a heartbeat, and only that")
		}
		rdb.Set(t.Context(), "p", "nc1|5|7|1000|0|0|0|0|1||0||0", 0)
		if p := beat(beating); p.quietFrom != 1000 || p.quietTo != p.at || beat(beating).quietTo != p.at || rdb.PTTL(t.Context(), "p").Val() <= 0 {
			t.Fatalf("a quiet time is not noted, or not kept: %+v", p)
		}
	})
}

func FuzzParsers(f *testing.F) {
	f.Add("+nc1|3|,1-5,9-9")
	f.Add("nc1|5|7|1000|0|0|0|0|1|ab|0|me|9|2")
	f.Fuzz(func(t *testing.T, text string) {
		if w, ok := parseWitness(text); ok {
			if again, ok := parseSpans(w.numbers.String()); !ok || !slices.Equal(again, w.numbers) {
				t.Fatalf("%v came back as %v", w.numbers, again)
			}
		}
		if p, ok := parsePulse(text); ok && (p.born < 0 || p.at < 0) {
			t.Fatalf("got %+v", p)
		}
	})
}
