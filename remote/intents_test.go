package remote

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

// announcements plays writers that announce their commits to one record, or to its token, on the real scripts. Writers
// overlap, renew, fail and die. Commands run twice or late, confirmed writes are repeated, and Redis evicts and fails over.
//
// It holds Redis to this: while an intent that it has confirmed should last, readers see it, and every value is
// short-lived. And no intent lasts that should not, unless a command came late or the list was full.
type announcements struct {
	*history
	bump    bool
	choices []int // of steps; each history has only some, so that rare orders of those come up

	writers  []*announcer
	loads    []*Fill
	replica  map[string]string // what a failover would go back to
	excusing mono.Time         // until then, an intent may be there that has been cleared
}

type announcer struct {
	intent *Intent
	until  mono.Time // zero once it is cleared
	held   bool      // Redis has confirmed it, and lost nothing since
	over   bool      // it does no more
}

func (a *announcements) target() string {
	if a.bump {
		return a.key + ":token"
	}
	return a.key
}

func (a *announcements) read() *Query {
	q := &Query{Ref: Ref{Key: a.key, Schema: "0", Tokens: []string{a.key + ":token"}}}
	a.s.Read(a.t.Context(), patience, []*Query{q})
	return q
}

// deliver has Redis confirm w, and returns its command.
func (a *announcements) deliver(w Write) (op link.Op) {
	writes := []Write{w}
	for err := ErrAgain; errors.Is(err, ErrAgain); {
		ops, parts := a.s.appendOps(nil, writes)
		op = ops[0]
		err = confirm(writes, parts, []link.Reply{a.run(op)})[0]
	}
	a.journal = append(a.journal, writes[0])
	for _, writer := range a.writers {
		says := func(c intentChange) bool {
			return c.Intent == writer.intent && c.until == writer.until && !c.idle(mono.Now())
		}
		writer.held = writer.held || slices.ContainsFunc(w.intents, says)
	}
	return op
}

func (a *announcements) fresh() Write {
	w := Write{Key: a.target(), Bump: a.bump, Fence: 10 * time.Second, Hold: 10 * time.Second}
	if a.bump {
		w.Hold = time.Minute
	}
	w.Begin(mono.Now(), true)
	return w
}

// issue sends w, of which a second run may be held up; or leaves it to the outbox, which merges.
func (a *announcements) issue(w Write) {
	switch a.random.IntN(4) {
	case 0:
		w.Defer()
		if len(a.outbox) > 0 {
			w.Merge(&a.outbox[0])
		}
		a.outbox = []Write{w}
	case 1:
		if op := a.deliver(w); !strings.Contains(op.Args[len(op.Args)-1], "=") {
			a.inFlight = append(a.inFlight, op)
		}
	default:
		a.deliver(w)
	}
}

func (a *announcements) announce(writer *announcer) {
	w := a.fresh()
	w.Announce(writer.intent, mono.Now())
	writer.until, writer.held = w.intents[0].until, false
	a.issue(w)
}

func (a *announcements) lose() {
	for _, writer := range a.writers {
		writer.held = false
	}
}

func (a *announcements) step() string {
	ctx := a.t.Context()
	working := slices.DeleteFunc(slices.Clone(a.writers), func(w *announcer) bool { return w.over })
	switch choice := a.choices[a.random.IntN(len(a.choices))]; {
	case choice < 2:
		for range 1 + 9*(a.random.IntN(8)/7) { // now and then, more than there is room for
			a.writers = append(a.writers, &announcer{intent: NewIntent()})
			a.announce(a.writers[len(a.writers)-1])
			time.Sleep(200 * time.Millisecond)
		}
		return "writers announce"
	case choice < 4 && len(working) > 0:
		a.announce(take(a.random, &working))
		return "a writer renews"
	case choice < 7 && len(working) > 0:
		writer, w := take(a.random, &working), a.fresh()
		writer.over, writer.held, writer.until, w.Unversioned = true, false, 0, true
		if choice == 6 {
			writer.until = mono.Now().Add(w.Fence)
		}
		w.Conclude(writer.intent, writer.until)
		a.issue(w)
		return fmt.Sprintf("a commit ends, and has failed: %t", choice == 6)
	case choice < 9:
		w := a.fresh()
		w.Unversioned = true
		a.deliver(w)
		return "a plain write"
	case choice < 11:
		q := a.read()
		q.Rejected, q.Discard = q.Value.ID, true
		a.s.Lease(ctx, patience, time.Second, []*Query{q})
		load := &Fill{Query: q, Payload: Payload{Bytes: "v", Life: time.Hour}}
		load.Details.Short = mono.Now() < q.AnnouncedUntil()
		if a.loads = append(a.loads, load); choice == 9 {
			return "a load begins"
		}
		fallthrough
	case choice < 12 && len(a.loads) > 0:
		a.s.Fill([]*Fill{take(a.random, &a.loads)})
		return "a load ends"
	case choice < 13 && len(a.inFlight) > 0:
		a.run(take(a.random, &a.inFlight))
		a.excusing = mono.Now().Add(IntentLife)
		return "a held command arrives"
	case choice < 15 && len(a.outbox) > 0:
		a.deliver(take(a.random, &a.outbox))
		return "the outbox retries"
	case choice < 17 && len(a.journal) > 0:
		w := take(a.random, &a.journal)
		w.Repeat()
		a.deliver(w)
		return "a confirmed write is repeated"
	case choice == 17:
		a.rdb.Del(ctx, a.target())
		a.lose()
		return "eviction"
	case choice == 18 && a.replica != nil:
		for key, text := range a.replica {
			if a.rdb.Del(ctx, key); text != "" {
				a.rdb.Set(ctx, key, text, time.Hour)
			}
		}
		a.lose()
		a.replica, a.excusing = nil, mono.Now().Add(IntentLife)
		return "a failover"
	case choice == 20:
		time.Sleep(12 * time.Second)
		return "the last write is forgotten"
	}
	a.replica = map[string]string{a.key: a.rdb.Get(ctx, a.key).Val(), a.key + ":token": a.rdb.Get(ctx, a.key+":token").Val()}
	return "the replica catches up"
}

// fault says what is wrong with what a reader sees now, if anything is.
func (a *announcements) fault() string {
	const slack = 1100 * time.Millisecond // by which a token's intent may be off
	q, now, longest := a.read(), mono.Now(), a.excusing
	for _, writer := range a.writers {
		longest = max(longest, writer.until)
		switch {
		case !writer.held || writer.until.Sub(now) < slack:
		case writer.until.Sub(q.AnnouncedUntil()) > slack:
			return "an intent has ended early"
		case q.Valid(now) && !q.Value.Short:
			return "a value under an intent is not short-lived"
		}
	}
	if strings.Contains(a.rdb.Get(a.t.Context(), a.target()).Val(), foldedID+"1") {
		a.excusing = max(a.excusing, q.AnnouncedUntil())
	} else if len(a.outbox) == 0 && q.AnnouncedUntil().Sub(max(longest, now)) > slack {
		return "an intent has outlived its commit"
	}
	return ""
}

func playAnnouncements(t *testing.T, r testbed.Redis, seeds int, bump bool, w weakness) (wrong []string) {
	s, rdb := open(t, r)
	for seed := range seeds {
		h := &history{t: t, s: s, rdb: rdb, random: rand.New(rand.NewPCG(27, uint64(seed))), key: strconv.Itoa(seed), weakness: w}
		a := &announcements{history: h, bump: bump, choices: append(h.random.Perm(21)[:6], 0, 4, 7, 10, 13)}
		for range 30 {
			time.Sleep(time.Duration(1+h.random.IntN(100+seed%2*3_000_000)) * time.Microsecond)
			h.steps = append(h.steps, a.step())
			if fault := a.fault(); fault != "" {
				return append(h.steps, fault, "seed "+h.key)
			}
		}
		rdb.Del(t.Context(), a.key, a.key+":token")
	}
	return nil
}

func TestAConfirmedIntentHoldsThroughAnyOrderOfWrites(t *testing.T) {
	const seeds = 40
	record := func(rule string) weakness { return without(rule, announceScript, intentsLua+tombstoneLua) }
	token := func(rule string) weakness { return without(rule, tokenScript, intentsLua+tokenLua) }
	for name, c := range map[string]struct {
		bump bool
		weakness
	}{
		"record": {}, "token": {bump: true},
		"a plain write keeps intents":        {false, without("write-keeps-intents", tombstoneScript, tombstoneLua)},
		"a new intent drops the values":      {false, record("new-intent-drops-values")},
		"a skipped write edits the intents":  {false, record("skipped-write-edits-intents")},
		"a record outlives its intents":      {false, record("record-outlives-intents")},
		"a commit clears its intent":         {false, record("commit-clears-intent")},
		"an announcement shortens no intent": {false, record("announcement-never-shortens")},
		"the excess is folded":               {true, token("excess-is-folded")},
		"a bump keeps intents":               {true, token("bump-keeps-intents")},
		"a change of intents is a bump":      {true, token("intents-replace-token")},
	} {
		t.Run(name, func(t *testing.T) {
			testbed.InBubble(t, func(t *testing.T, r testbed.Redis) {
				if c.script == nil {
					if wrong := playAnnouncements(t, r, seeds, c.bump, c.weakness); wrong != nil {
						t.Errorf("%q", wrong)
					}
				} else if playAnnouncements(t, r, 10*seeds, c.bump, c.weakness) == nil {
					t.Error("nothing goes wrong without this rule")
				}
			})
		})
	}
}

// It would void what has been Set in the namespace since.
func TestALateAnnouncementLeavesItsOwnBumpAlone(t *testing.T) {
	testbed.OnEach(t, func(t *testing.T, r testbed.Redis) {
		s, rdb := open(t, r)
		for _, w := range []weakness{{}, without("cleared-intent-stays-cleared", tokenScript, intentsLua+tokenLua)} {
			a := &announcements{history: &history{t: t, s: s, rdb: rdb, key: random(), weakness: w}, bump: true}
			intent, first := NewIntent(), a.fresh()
			first.Announce(intent, mono.Now())
			late := a.deliver(first)
			last := a.fresh()
			last.Conclude(intent, 0)
			a.deliver(last)
			before := a.read().Stamp
			a.run(late)
			if q := a.read(); (q.Stamp == before && q.AnnouncedUntil() == 0) != (w.script == nil) {
				t.Errorf("with the rule: %t; the token is %q", w.script == nil, rdb.Get(t.Context(), a.target()).Val())
			}
		}
	})
}

func TestFullListsOfIntentsStillFit(t *testing.T) {
	testbed.OnEach(t, func(t *testing.T, r testbed.Redis) {
		s, rdb := open(t, r)
		var merged Write
		for range 40 {
			for _, w := range []Write{deletion(), {Key: "token", Bump: true, Hold: time.Minute}} {
				w.Announce(NewIntent(), mono.Now())
				s.mustWrite(t, begun(w))
				merged.Merge(&w)
			}
		}
		q := s.read("k")
		if len(q.intents.text) != mostIntents*entryBytes || !q.Stamped || q.tokensAnnouncedUntil == 0 {
			t.Fatalf("the record is %q, and the token %q", q.text, rdb.Get(t.Context(), "token").Val())
		}
		if len(merged.intents) != 2*mostIntents+1 {
			t.Errorf("a merged write has %d changes", len(merged.intents))
		}

		far, top, stamp := mono.Now().Add(time.Hour), Floor{true, true, math.MaxInt64}, strings.Repeat("9", stampDigits)
		longest := swap{Record: Record{
			Floor: top, FloorUntil: far, WroteAt: far, UnversionedAt: far, HoldUntil: far, LeaseUntil: far, RetryAt: far,
			Nonce: "MzzzzzzzzzzzT" + stamp + "U" + stamp, intents: q.intents, generation: note{"zzzzzzzzzzz" + stamp, far},
			Value: Value{Schema: strings.Repeat("9", 21), Expires: far, Ends: far.Add(time.Hour), Stamp: math.MaxUint64, rank: top},
		}}
		const sizeDigits = 9
		if head := longest.op(setScript, "k", &q.View, mono.Now()).Args[1]; len(head)+sizeDigits > headBytes {
			t.Errorf("a head of %d bytes: %q", len(head), head)
		}
	})
}

// modify adds to the value of "k", and returns what the journal keeps.
func (s *Store) modify(t *testing.T, more string) Write {
	t.Helper()
	time.Sleep(2 * time.Millisecond)
	q := &Query{Ref: Ref{Key: "k", Schema: "0", Tokens: []string{"token"}}}
	s.Examine(t.Context(), patience, time.Hour, time.Second, q)
	w := deletion()
	w.Change = &Change{Payload: Payload{Bytes: q.Value.Bytes + more, Life: time.Hour}, Schema: "0", Seen: q, Found: q.Value.ID != ""}
	writes := begun(w)
	s.mustWrite(t, writes)
	writes[0].Defer()
	return writes[0]
}

func TestTheRepeatOfAModifyDropsOnlyWhatLacksIt(t *testing.T) {
	testbed.OnEach(t, func(t *testing.T, r testbed.Redis) {
		s, rdb := open(t, r)
		for _, c := range []struct {
			lost, builtOn bool
			doubts        uint8
			want          string
		}{
			{false, false, 1, "ab"}, {false, true, 1, "abc"}, {false, false, 0, "ab"},
			{true, false, 1, ""}, {true, false, 0, ""}, {true, true, 0, ""},
		} {
			rdb.Del(t.Context(), "k")
			creation := s.modify(t, "a")
			before := s.read("k").text
			w := s.modify(t, "b")
			if c.lost {
				rdb.Set(t.Context(), "k", before, time.Hour)
			}
			if c.builtOn {
				s.modify(t, "c")
			}
			w.Merge(&creation)
			w.Doubts = c.doubts
			s.mustWrite(t, []Write{w})
			if got := s.read("k"); got.Value.Bytes != c.want {
				t.Errorf("%+v: the record is %q", c, got.text)
			}
		}
	})
}
