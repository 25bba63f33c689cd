package linear_test

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
)

// never is the end of an Update whose process died, or that returned ErrDeferred.
const never = math.MaxInt64

type kind string

const (
	get    kind = "get"
	update kind = "update"
	// An Update whose announcement Redis did not confirm is not atomic. Once it has committed, reads may see either
	// value, until it returns nil or a later Update takes effect. That is the only allowance.
	commit  kind = "commit"
	confirm kind = "confirm"
)

// step is an operation on one key, whose value is its version.
type step struct {
	kind    kind
	version int64
}

// register has the versions that a read may return. They differ only after a commit that was not announced.
type register struct{ oldest, newest int64 }

var model = porcupine.Model{
	Init: func() any { return register{firstVersion, firstVersion} },
	Step: func(state, input, _ any) (bool, any) {
		r, s := state.(register), input.(step)
		switch s.kind {
		case update:
			return s.version == r.newest+1, register{s.version, s.version}
		case commit:
			return s.version == r.newest+1, register{r.oldest, s.version}
		case confirm:
			return s.version <= r.newest, register{max(r.oldest, s.version), r.newest}
		default:
			return r.oldest <= s.version && s.version <= r.newest, r
		}
	},
}

// tally counts what a history holds.
type tally struct{ reads, localHits, updates, unannounced, open int }

// history is safe for concurrent use.
type history struct {
	began time.Time

	mu    sync.Mutex // guards what follows
	byKey [keys][]porcupine.Operation
	tally tally
}

func (h *history) now() int64 { return int64(time.Since(h.began)) }

func (h *history) add(key, instance int, s step, call, end int64) {
	h.byKey[key] = append(h.byKey[key], porcupine.Operation{ClientId: instance, Input: s, Call: call, Return: end})
}

func (h *history) read(key, instance int, version int64, local bool, call, end int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.add(key, instance, step{get, version}, call, end)
	h.tally.reads++
	if local {
		h.tally.localHits++
	}
}

func (h *history) wrote(key, instance int, version int64, announced bool, call, end int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.tally.updates++
	if end == never {
		h.tally.open++
	}
	if announced {
		h.add(key, instance, step{update, version}, call, end)
		return
	}
	h.tally.unannounced++
	h.add(key, instance, step{commit, version}, call, end)
	h.add(key, instance, step{confirm, version}, call, end)
}

// check needs all calls to have ended. If a key is not linearizable, it also lists the calls around the first that fails.
func (h *history) check() (porcupine.CheckResult, string) {
	for key, ops := range h.byKey {
		if len(ops) == 0 {
			continue
		}
		result, info := porcupine.CheckOperationsVerbose(model, ops, time.Minute)
		if result != porcupine.Ok {
			return result, fmt.Sprintf("key %d:\n%s", key, excerpt(ops, info.PartialLinearizations()[0]))
		}
	}
	return porcupine.Ok, ""
}

func excerpt(ops []porcupine.Operation, partial [][]int) string {
	const around = 25
	stuck := 0
	for _, linearized := range partial {
		stuck = max(stuck, len(linearized))
	}
	ops = slices.SortedFunc(slices.Values(ops), func(a, b porcupine.Operation) int { return cmp.Compare(a.Call, b.Call) })
	var text strings.Builder
	for _, op := range ops[max(stuck-around, 0):min(stuck+around, len(ops))] {
		end := "an open end"
		if op.Return != never {
			end = time.Duration(op.Return).String()
		}
		fmt.Fprintf(&text, "instance %d: %v from %v to %s\n", op.ClientId, op.Input, time.Duration(op.Call), end)
	}
	return text.String()
}

func TestTheModelExcusesOnlyWhatWasNotAnnounced(t *testing.T) {
	const old, fresh = firstVersion, firstVersion + 1
	for name, c := range map[string]struct {
		announced bool
		end       int64    // of an Update that begins at 0
		reads     [2]int64 // at 10 and at 20
		want      porcupine.CheckResult
	}{
		"old, then new":                 {true, 30, [2]int64{old, fresh}, porcupine.Ok},
		"new, then old":                 {true, 30, [2]int64{fresh, old}, porcupine.Illegal},
		"new, then old, with no end":    {true, never, [2]int64{fresh, old}, porcupine.Illegal},
		"old after the end":             {true, 15, [2]int64{old, old}, porcupine.Illegal},
		"never written":                 {true, never, [2]int64{old, fresh + 1}, porcupine.Illegal},
		"unannounced: new, then old":    {false, never, [2]int64{fresh, old}, porcupine.Ok},
		"unannounced: old after an end": {false, 15, [2]int64{old, old}, porcupine.Illegal},
	} {
		var h history
		h.wrote(0, 0, fresh, c.announced, 0, c.end)
		h.read(0, 1, c.reads[0], true, 10, 11)
		h.read(0, 2, c.reads[1], true, 20, 21)
		if got, _ := h.check(); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
