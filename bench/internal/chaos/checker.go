package chaos

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/tiered"
)

const (
	// noInstance made the writes of the write-only handle.
	noInstance = -1
	// Like reads that begin within one batchWidth are judged as the last of them.
	batchWidth  = 10 * time.Millisecond
	maxExamples = 5
)

// answer is what a read got.
type answer struct {
	row      *row
	instance int
	method   string
	version  int64 // for not-found, the latest deletion
	notFound bool
	source   tiered.Source // if the method tells
	behind   bool
	failed   bool // by Redis, so it had no floor to hold against another read's load

	// If the row is a part of another's value, these say of which, and how it got there. So do behind and failed.
	within *row
	built  mono.Time
	named  bool
}

// is reports whether a version of the row would have given this answer.
func (a *answer) is(version int64) bool {
	return version == a.version || a.notFound && a.row.changes[version].gone
}

// cache is the table that was read, whose promise applies.
func (a *answer) cache() *table { return cmp.Or(a.within, a.row).table }

// life is the longest that the answer is given after the load of its row began.
func (a *answer) life() time.Duration { return a.cache().lifeOf(a.row.table) }

type batchKey struct {
	answer
	period mono.Time
}

// batch is reads with one answer that break the promise, unless a limit excuses them.
type batch struct {
	began mono.Time
	reads int64
}

// checker holds reads against the promise. Those that break it are kept until the round is over, because only then
// is it known what each fault may have undone.
type checker struct {
	start mono.Time

	mu       sync.Mutex // guards what follows
	suspects map[batchKey]batch
	windows  []window
	losses   []*loss
	reaches  map[int]*reach // by sender
	stalls   []span
	events   []event
	found    Findings
}

// event is a fault, for the histories in a report.
type event struct {
	what     string
	from, to mono.Time
}

func newChecker() *checker {
	return &checker{start: mono.Now(), suspects: map[batchKey]batch{}, reaches: map[int]*reach{}, found: newFindings()}
}

// binds reports whether the promise forbids a read to miss w.
func (w *write) binds(a *answer, began mono.Time) bool {
	return w.instance == a.instance && w.returned.get() < began || w.confirmed.get().Add(a.cache().bound(w)) < began
}

// missed returns the writes that bind the read and are newer than its answer, and for how long any newer write had
// been confirmed.
func (a *answer) missed(began mono.Time) (binding []*write, staleFor time.Duration) {
	a.row.mu.Lock()
	defer a.row.mu.Unlock()
	for _, c := range a.row.changes[a.version+1:] {
		if c.write.binds(a, began) || c.write.bindsFromCommit(a, began) {
			binding = append(binding, c.write)
		}
		staleFor = max(staleFor, began.Sub(c.write.confirmed.get()))
	}
	return binding, staleFor
}

// check judges an answer to a read that began no earlier than began.
func (c *checker) check(a *answer, began mono.Time) {
	if a.notFound {
		a.version = a.row.lastGone.Load()
	}
	if a.version == a.row.version.Load() {
		return
	}
	binding, staleFor := a.missed(began)
	if len(binding) == 0 && staleFor == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(binding) == 0 {
		c.found.StaleReads++
		if a.cache().maxStaleness == 0 {
			c.found.noteAge(staleFor)
		}
		return
	}
	key := batchKey{*a, began / mono.Time(batchWidth)}
	c.suspects[key] = batch{max(began, c.suspects[key].began), c.suspects[key].reads + 1}
}

// checkBehind judges an answer that was marked Behind. A read's floor is what Redis first showed it, at seen, so a newer
// write must have been sent by then.
func (c *checker) checkBehind(a *answer, seen mono.Time) {
	a.row.mu.Lock()
	justified := slices.ContainsFunc(a.row.changes[a.version+1:], func(c change) bool { return c.write.sent.get() < seen })
	a.row.mu.Unlock()
	if !justified {
		c.wrong("%s of %s on %s marked v%d Behind, and no newer write had been sent when it first heard Redis, at %s",
			a.method, a.row.key, instanceName(a.instance), a.version, c.stamp(seen))
	}
}

func (c *checker) record(change func(*Findings)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.found)
}

// wrong records a result that no history could justify.
func (c *checker) wrong(format string, args ...any) {
	c.record(func(f *Findings) {
		f.Violations++
		f.addExample(c.stamp(mono.Now()) + " " + fmt.Sprintf(format, args...))
	})
}

func (c *checker) allow(w window) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.windows = append(c.windows, w)
}

func (c *checker) newReach(sender int) *reach {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reaches[sender] = &reach{}
	return c.reaches[sender]
}

// injected records a fault that has just ended.
func (c *checker) injected(name, target string, from mono.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.found.Faults[name]++
	c.events = append(c.events, event{name + " " + target, from, mono.Now()})
}

func (c *checker) hasSeen(faults []fault) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !slices.ContainsFunc(faults, func(f fault) bool { return c.found.Faults[f.name] == 0 })
}

// hasSeenStaleness can take a while on a busy machine, which makes few calls.
func (c *checker) hasSeenStaleness() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.found.StaleReads > 0 && c.found.DeferredCalls > 0 && c.found.HeldMessages > 0
}

// verdict judges the reads that were kept. All else must have stopped.
func (c *checker) verdict() Findings {
	byTime := func(a, b batchKey) int { return cmp.Compare(a.period, b.period) }
	explained := map[*row]bool{}
	for _, key := range slices.SortedFunc(maps.Keys(c.suspects), byTime) {
		a, b := &key.answer, c.suspects[key]
		binding, staleFor := a.missed(b.began)
		limit, unexcused := c.excuseAll(a, b.began, binding)
		if unexcused == nil {
			c.found.Limits[limit] += b.reads
			continue
		}
		c.found.Violations += b.reads
		c.found.noteAge(staleFor)
		if !explained[a.row] && len(c.found.Examples) < maxExamples {
			explained[a.row] = true
			c.found.addExample(c.explain(a, b.began, unexcused))
		}
	}
	return c.found
}
