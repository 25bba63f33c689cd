package chaos

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/nearcache/nearcache/counter"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// Totals is what the checker found of a counter's keys.
type Totals struct {
	Adds     int64 `json:"adds"`
	Checked  int64 `json:"checked"`
	Lost     int64 `json:"lost_by_redis"`     // too low, after Redis lost data while they were unsaved
	Repeated int64 `json:"repeated_by_redis"` // too high, likewise
}

func (t *Totals) add(more Totals) {
	*t = Totals{t.Adds + more.Adds, t.Checked + more.Checked, t.Lost + more.Lost, t.Repeated + more.Repeated}
}

func (t Totals) String() string {
	return fmt.Sprintf("%d, of %d adds; Redis's loss of data left %d too low and %d too high", t.Checked, t.Adds, t.Lost, t.Repeated)
}

// ledger is the counter's database, beside what it should hold. A key is added to only for a moment, so that a fault
// excuses few.
type ledger struct {
	mu      sync.Mutex // guards all below
	tallies map[int64]*tally
	offered map[string]map[int64]int64
	saved   map[string]bool
}

// tally is one key's history.
type tally struct {
	accepted, confirmed, saved int64
	from, to                   mono.Time // from its first add until Redis was last seen to hold none of it
	open                       int       // adders that have not seen that
	adders                     []witness
}

// witness is an instance that should notice when Redis loses its adds.
type witness interface{ noticedOrDied() bool }

func newLedger() *ledger {
	return &ledger{tallies: map[int64]*tally{}, offered: map[string]map[int64]int64{}, saved: map[string]bool{}}
}

func (l *ledger) note(key int64, change func(*tally)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(l.tally(key))
}

func (l *ledger) tally(key int64) *tally {
	if l.tallies[key] == nil {
		l.tallies[key] = &tally{from: mono.Now()}
	}
	return l.tallies[key]
}

func (l *ledger) unfollowed() (keys []int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for key, t := range l.tallies {
		if t.open > 0 {
			keys = append(keys, key)
		}
	}
	return keys
}

// offer reports whether the batch is what its ID stood for before.
func (l *ledger) offer(b counter.Batch[int64]) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.offered[b.ID] == nil {
		l.offered[b.ID] = b.Deltas
	}
	return maps.Equal(l.offered[b.ID], b.Deltas)
}

func (l *ledger) commit(b counter.Batch[int64]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.saved[b.ID] {
		l.saved[b.ID] = true
		for key, delta := range b.Deltas {
			l.tally(key).saved += delta
		}
	}
}

// judge holds each total between what Redis confirmed and what Add accepted, which differ only after a kill.
func (l *ledger) judge(c *checker) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var found Totals
	for _, key := range slices.Sorted(maps.Keys(l.tallies)) {
		t := l.tallies[key]
		if t.open > 0 {
			t.to = mono.Now()
		}
		found.Checked, found.Adds = found.Checked+1, found.Adds+t.accepted
		lostData := slices.ContainsFunc(c.windows, func(w window) bool {
			return (w.limit == FenceLost || w.limit == WriteUndone) && w.takes(counterKey) && w.overlaps(t.from, t.to)
		})
		history := fmt.Sprintf("counter key %d, unsaved from %s to %s: Add accepted %d, Redis confirmed %d, and the database has %d",
			key, c.stamp(t.from), c.stamp(t.to), t.accepted, t.confirmed, t.saved)
		switch {
		case t.confirmed <= t.saved && t.saved <= t.accepted:
		case !lostData:
			c.wrong("%s", history)
		case t.saved > t.accepted:
			found.Repeated++
		case !slices.ContainsFunc(t.adders, witness.noticedOrDied):
			c.wrong("%s, and no instance reported the loss", history)
		default:
			found.Lost++
		}
	}
	c.record(func(f *Findings) { f.Totals = found })
}
