package remote

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

// history plays writes to one key that has no loader, on the real scripts, in an order that a seed chooses. A command may
// be held up and arrive after its caller has given up, the outbox may retry at any time, confirmed writes are repeated,
// and Redis evicts.
//
// It holds the record to this: the last write that was confirmed stands, unless one that was given up came after it. Of
// those, a Delete wins once it has landed, and a Set may have stored its value or not.
type history struct {
	t      *testing.T
	s      *Store
	rdb    redis.UniversalClient
	random *rand.Rand
	key    string
	weakness

	inFlight        []link.Op
	outbox, journal []Write
	allowed         []string // what the key may hold; "" is nothing
	deletionOwed    bool     // the last write is a Delete that was given up
	steps           []string
}

// weakness leaves a rule out.
type weakness struct {
	script, weaker *link.Verb
	noPlaceholder  bool
}

func (h *history) run(op link.Op) link.Reply {
	if op.Verb == h.script {
		op.Verb = h.weaker
	}
	var reply [1]link.Reply
	h.s.link.Do(h.t.Context(), link.Write, patience, []link.Op{op}, reply[:])
	if reply[0].Err != nil {
		h.t.Fatal(reply[0].Err)
	}
	return reply[0]
}

// next prepares a write, and returns its command.
func (h *history) next(writes []Write) (link.Op, []part) {
	h.s.Prepare(h.t.Context(), patience, writes)
	if set := writes[0].Set; set != nil && set.seen.WroteAt == 0 && h.noPlaceholder {
		h.rdb.Del(h.t.Context(), h.key)
		set.seen.text = ""
	}
	ops, parts := h.s.appendOps(nil, writes)
	return ops[0], parts
}

func (h *history) send(w Write) {
	writes := []Write{w}
	for {
		op, parts := h.next(writes)
		if !errors.Is(confirm(writes, parts, []link.Reply{h.run(op)})[0], ErrAgain) {
			break
		}
	}
	writes[0].Defer()
	h.journal = append(h.journal, writes[0])
}

func (h *history) write(value string, givenUp bool) {
	w := Write{Key: h.key, Unversioned: true, Fence: time.Minute, Hold: time.Minute}
	if value != "" {
		w.Set = &Set{Payload: Payload{Bytes: value, Life: time.Minute}, Schema: "0", Namespaces: []string{"token"}}
	}
	w.Begin(mono.Now(), true)
	h.deletionOwed = givenUp && value == ""
	if !givenUp {
		h.send(w)
		h.allowed = []string{value}
		return
	}
	op, _ := h.next([]Write{w})
	w.Defer()
	h.inFlight, h.outbox, h.allowed = append(h.inFlight, op), append(h.outbox, w), append(h.allowed, value, "")
}

func take[T any](random *rand.Rand, from *[]T) T {
	i := random.IntN(len(*from))
	taken := (*from)[i]
	*from = slices.Delete(*from, i, i+1)
	return taken
}

func (h *history) step(n, choice int) string {
	switch {
	case choice < 2 || choice > 8:
		value, givenUp := [...]string{"", "v" + strconv.Itoa(n)}[choice%2], choice > 8
		h.write(value, givenUp)
		return fmt.Sprintf("write %q, given up: %t", value, givenUp)
	case choice < 4 && len(h.inFlight) > 0:
		h.run(take(h.random, &h.inFlight))
		return "a held command arrives"
	case choice < 7 && len(h.outbox) > 0:
		h.send(take(h.random, &h.outbox))
		return "the outbox retries"
	case choice == 7 && len(h.journal) > 0:
		w := take(h.random, &h.journal)
		w.Repeat()
		h.send(w)
		return "a confirmed write is repeated"
	case choice == 8:
		h.rdb.Del(h.t.Context(), h.key)
		h.allowed = append(h.allowed, "")
		return "eviction"
	}
	return "nothing"
}

// play returns the first history that goes wrong, if any does.
func play(t *testing.T, r testbed.Redis, seeds int, w weakness) (wrong []string) {
	s, rdb := open(t, r)
	for seed := range seeds {
		h := &history{t: t, s: s, rdb: rdb, random: rand.New(rand.NewPCG(24, uint64(seed))), key: strconv.Itoa(seed), weakness: w, allowed: []string{""}}
		// A history ends with all that is still on its way.
		for n, length := 0, 2+seed%12; n < length || len(h.inFlight)+len(h.outbox) > 0; n++ {
			choice := h.random.IntN(12)
			if n >= length {
				choice = 2 + h.random.IntN(6)
			}
			// Every other history fits into a millisecond or two, so that the record's own times cannot order its writes.
			time.Sleep(time.Duration(1+h.random.IntN(100+seed%2*2000)) * time.Microsecond)
			h.steps = append(h.steps, h.step(n, choice))
			if h.deletionOwed && len(h.outbox) == 0 {
				h.allowed = []string{""}
			}
			if got := s.read(h.key).Value.Bytes; !slices.Contains(h.allowed, got) {
				return append(h.steps, fmt.Sprintf("the key holds %q, and may hold %q", got, h.allowed))
			}
		}
	}
	return nil
}

// without takes out of a script the line that a rule's marker is on.
func without(rule string, script *link.Verb, source string) weakness {
	weaker := link.Script("write", regexp.MustCompile(`(?m)^.*-- rule: `+rule+`$`).ReplaceAllString(source, ""))
	return weakness{script: script, weaker: weaker}
}

func TestNoOrderOfLateWritesUndoesAConfirmedOne(t *testing.T) {
	const seeds = 300
	testbed.InBubble(t, func(t *testing.T, r testbed.Redis) {
		if wrong := play(t, r, seeds, weakness{}); wrong != nil {
			t.Errorf("%q", wrong)
		}
	})
	for rule, w := range map[string]weakness{
		"a Set swaps only the record that it saw": without("swap-compares", setScript, swapLua),
		"a Set is dated when it was sent":         without("set-is-dated-when-sent", setScript, swapLua),
		"no tombstone is the same as another":     without("tombstones-differ", tombstoneScript, tombstoneLua),
		"a later write stands":                    without("later-write-stands", tombstoneScript, tombstoneLua),
		"a Set never swaps with no record":        {noPlaceholder: true},
	} {
		testbed.InBubble(t, func(t *testing.T, r testbed.Redis) {
			if play(t, r, seeds, w) == nil {
				t.Errorf("nothing goes wrong without the rule that %s", rule)
			}
		})
	}
}
