package deps

// A model of the rules, apart from the code: a page is built from a total, which is built from a row. Each has a record on a shard
// of its own, with its own clock. Readers, writers and faults take their steps in a seeded order, one to a tick.

import (
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"testing"
)

const (
	mintedInRedis    = "a generation is minted when its script runs"
	missingIsVoid    = "a missing generation voids the value"
	stateWithValue   = "a read dependency's state is taken with its value"
	joinAfterPin     = "a tracked read joins no load from before its pin"
	transitive       = "a value lists its dependencies' dependencies"
	namedByAge       = "a named dependency is proved only by what is older than the load"
	noRecordNoProof  = "no record proves nothing"
	ageOnOwnShard    = "an age is taken on the dependency's own shard"
	checkedForJoiner = "a joiner needs a check from after it began"
	lostAreRepeated  = "a write that a failover has lost is repeated"
)

const (
	shortLife = 25 // ticks
	seeds     = 12_000
)

type modelValue struct {
	version int
	deps    map[*node]int
	ends    int // zero unless it is short-lived
}

type modelRecord struct {
	generation, born, wrote, nonce int
	value                          *modelValue
}

type modelLoad struct {
	began, nonce, checkedAt int
	overtaken               bool
	value                   *modelValue // nil while it runs
}

type node struct {
	modelRecord
	skew  int   // of its shard's clock
	from  *node // nil for the row
	named bool  // it reads the row from the database, and names it
	loads []*modelLoad
}

type world struct {
	*rand.Rand
	without          string
	now, ids         int
	db, owed         int
	row, total, page *node
	forgotWriteAt    int // when Redis last lost the row's record
	lost             int // writes that have yet to be repeated
	ready            []func() (struct{}, bool)
	violation        string
	hits             int
}

type step = func()

func (w *world) spawn(run func(step)) {
	next, _ := iter.Pull(func(yield func(struct{}) bool) {
		run(func() {
			for range 1 + w.IntN(2)*w.IntN(6) {
				yield(struct{}{})
			}
		})
	})
	w.ready = append(w.ready, next) // simulate runs each to its end
}

func (w *world) id() int { w.ids++; return w.ids }

func (w *world) clock(n *node) int { return w.now + n.skew }

// pin is a swap, which may run again long after.
func (w *world) pin(n *node) {
	if n.generation != 0 {
		return
	}
	seen, chosen := n.modelRecord, w.id()
	swap := func() {
		if n.modelRecord != seen {
			return
		}
		if n.generation, n.born = w.id(), w.clock(n); w.without == mintedInRedis {
			n.generation = chosen
		}
	}
	swap()
	w.spawn(func(step step) {
		for range w.IntN(30) {
			step()
		}
		swap()
	})
}

func (w *world) stands(v *modelValue) bool {
	for n, generation := range v.deps {
		if n.generation != generation && (n.generation != 0 || w.without != missingIsVoid) {
			return false
		}
	}
	return true
}

// get is a read. into is nil unless a loader makes it.
func (w *world) get(n *node, into *modelLoad, built *modelValue, step step) *modelValue {
	began := w.now
	step()
	if into != nil && w.without != stateWithValue {
		w.pin(n)
		if built.deps[n] = n.generation; w.without != joinAfterPin {
			began = w.now
		}
	}
	for {
		if v := n.value; v != nil && (v.ends == 0 || w.now < v.ends) {
			if step(); w.stands(v) {
				w.hits++
				return v
			}
		}
		if step(); n.nonce == 0 {
			n.nonce = w.id()
		}
		l, own := w.enter(n, began, step)
		joinable := !l.overtaken && l.checkedAt > began && (l.value.ends == 0 || began < l.value.ends)
		if own || l.began > began || joinable || w.without == checkedForJoiner {
			if into != nil {
				into.overtaken = into.overtaken || l.overtaken
			}
			return l.value
		}
	}
}

// enter joins a load that began after the read or under the lease that it sees, or runs one.
func (w *world) enter(n *node, began int, step step) (_ *modelLoad, own bool) {
	for _, l := range n.loads {
		if l.value == nil && (l.began > began || l.nonce == n.nonce) {
			for l.value == nil {
				step()
			}
			return l, false
		}
	}
	l := &modelLoad{began: w.now, nonce: n.nonce}
	n.loads = append(n.loads, l)
	v := w.load(n, l, step)
	step()
	l.value = v
	if step(); n.nonce == l.nonce && !l.overtaken {
		n.nonce, n.value = 0, v
	}
	return l, true
}

func (w *world) load(n *node, l *modelLoad, step step) *modelValue {
	v := &modelValue{deps: map[*node]int{}}
	if step(); n.from == nil || n.named {
		v.version = w.db
	} else {
		got := w.get(n.from, l, v, step)
		if v.version, v.ends = got.version, got.ends; w.without != transitive {
			maps.Copy(v.deps, got.deps)
		}
	}
	step()
	l.checkedAt = w.now
	l.overtaken = l.overtaken || !w.stands(v)
	if n.named {
		w.judgeNamed(n, l, v)
	}
	if n.named || n.from != nil && w.without == stateWithValue {
		w.pin(n.from)
		v.deps[n.from] = n.from.generation
	}
	return v
}

func (w *world) judgeNamed(n *node, l *modelLoad, v *modelValue) {
	d, now := n.from, w.clock(n.from)
	if w.without == ageOnOwnShard {
		now = w.clock(n)
	}
	older := func(at int) bool { return now-at > w.now-l.began }
	switch {
	case d.generation != 0 && (older(d.born) || w.without == namedByAge), d.wrote != 0 && older(d.wrote):
	case d.wrote != 0:
		l.overtaken = true
	case w.without != noRecordNoProof:
		v.ends = l.began + shortLife
	}
}

func (w *world) tombstone() { w.row.modelRecord = modelRecord{wrote: w.clock(w.row)} }

func (w *world) write(step step) {
	w.db++
	version := w.db
	step()
	before := w.row.modelRecord
	w.tombstone()
	if w.IntN(4) == 0 { // a failover undoes it, and the promise holds again once it has been repeated
		w.lost++
		step()
		w.row.modelRecord = before
		if step(); w.without != lostAreRepeated {
			w.tombstone()
		}
		w.lost--
	}
	step()
	if w.lost == 0 {
		w.owed = max(w.owed, version)
	}
}

func (w *world) read(step step) {
	owed, began, n := w.owed, w.now, []*node{w.row, w.total, w.page, w.page}[w.IntN(4)]
	v := w.get(n, nil, nil, step)
	// Only where Redis has forgotten the write may a value be old, and then not for long.
	if excused := w.forgotWriteAt != 0 && began < v.ends; v.version < owed && !excused {
		w.violation = fmt.Sprintf("a read that began at %d got version %d, and was owed %d", began, v.version, owed)
	}
}

func (w *world) evict(step) {
	n := []*node{w.row, w.row, w.total, w.page}[w.IntN(4)]
	if n.modelRecord = (modelRecord{}); n == w.row {
		w.forgotWriteAt = w.now
	}
}

func simulate(seed uint64, without string) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 26)), without: without, db: 1, now: 1000}
	w.row = &node{skew: w.IntN(200) - 100}
	w.total = &node{skew: w.IntN(200) - 100, from: w.row, named: seed%2 == 0}
	w.page = &node{skew: w.IntN(200) - 100, from: w.total}
	repeat := func(times, rest int, do func(step)) {
		w.spawn(func(step step) {
			for range times {
				for range w.IntN(rest) {
					step()
				}
				do(step)
			}
		})
	}
	for range 3 {
		repeat(6, 3, w.read)
	}
	repeat(3, 16, w.write)
	repeat(w.IntN(6), 12, w.evict)
	for len(w.ready) > 0 {
		w.now++
		i := w.IntN(len(w.ready))
		if _, more := w.ready[i](); !more {
			w.ready = append(w.ready[:i], w.ready[i+1:]...)
		}
	}
	return w
}

func TestModelKeepsThePromise(t *testing.T) {
	t.Parallel()
	hits := 0
	for seed := range uint64(seeds) {
		w := simulate(seed, "")
		if hits += w.hits; w.violation != "" {
			t.Fatalf("seed %d: %s", seed, w.violation)
		}
	}
	if hits < 10_000 {
		t.Errorf("only %d reads were hits, so the histories show little", hits)
	}
}

func TestModelFailsWithoutEachRule(t *testing.T) {
	t.Parallel()
	for _, rule := range []string{
		mintedInRedis, missingIsVoid, stateWithValue, joinAfterPin, transitive,
		namedByAge, noRecordNoProof, ageOnOwnShard, checkedForJoiner, lostAreRepeated,
	} {
		seed := uint64(0)
		for ; simulate(seed, rule).violation == ""; seed++ {
			if seed == seeds {
				t.Fatalf("no history goes wrong without the rule that %s", rule)
			}
		}
		t.Logf("%s: fails at seed %d", rule, seed)
	}
}
