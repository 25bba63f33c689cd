//go:build !race

package local

import (
	"container/list"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"

	"github.com/nearcache/nearcache/internal/keys"
)

// shifting draws from Zipf, and moves all the keys every so many reads.
func shifting(reads, every int) (ids []int) {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.01, 1, 100_000)
	for n := range reads {
		ids = append(ids, n/every<<32+int(zipf.Uint64()))
	}
	return ids
}

func replay(s *Cache[int, string], ids []int) (hits int) {
	for _, id := range ids {
		if read(s, id) {
			hits++
		}
	}
	return hits
}

func replayOnLRU(ids []int, entries int) (hits int) {
	order, places := list.New(), map[int]*list.Element{}
	for _, id := range ids {
		if place := places[id]; place != nil {
			order.MoveToFront(place)
			hits++
			continue
		}
		places[id] = order.PushFront(id)
		if order.Len() > entries {
			delete(places, order.Remove(order.Back()).(int))
		}
	}
	return hits
}

func copiesOf(t *Tier) int {
	settle(t)
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.copies
}

func TestTheTierNearsLRUWhenPopularKeysShift(t *testing.T) {
	oneCore(t)
	s, ids := newCache(t, 7<<20), shifting(100_000, 10_000) // about 3,000 copies
	if ours, theirs := replay(s, ids), replayOnLRU(ids, copiesOf(s.tier)); ours < theirs-len(ids)*15/1000 {
		t.Errorf("%d of %d reads hit, and %d would with LRU", ours, len(ids), theirs)
	}
}

func TestHotKeysOutlastARepeatedScan(t *testing.T) {
	oneCore(t)
	s := newCache(t, 4<<20) // about 1,500 copies
	const hot, scan = 500, 3000
	for range 5 {
		hits(s, 0, hot)
	}
	var lost, reads int
	for part := range 30 {
		from := hot + part%3*scan/3
		hits(s, from, from+scan/3)
		lost, reads = lost+hot-hits(s, 0, hot), reads+hot
	}
	if t.Logf("%d of %d reads of the hot keys missed", lost, reads); lost > reads/25 {
		t.Error("too many")
	}
}

func TestHotKeysOutlastAScanThatFindsTheWindowWide(t *testing.T) {
	oneCore(t)
	s := newCache(t, 7<<20)
	replay(s, shifting(50_000, 10_000))
	const first, hot = 1 << 50, 500
	for range 5 {
		hits(s, first, first+hot)
	}
	hits(s, first+hot, first+20_000)
	if !s.tier.Crowded() {
		t.Error("a scan has not crowded the tier")
	}
	if left := hits(s, first, first+hot); left < hot*9/10 {
		t.Errorf("%d of %d hot keys are left", left, hot)
	}
}

func TestAWideWindowMakesWayForAHugeCopy(t *testing.T) {
	oneCore(t)
	s := newCache(t, budget)
	s.tier.mu.Lock()
	s.tier.setWindowShare(0.5)
	s.tier.mu.Unlock()
	hits(s, 0, 100)
	for range 3 {
		readSized(s, -1, budget*55/100)
		settle(s.tier)
	}
	if !has(s, -1) {
		t.Error("a copy that fits neither half was never kept")
	}
}

func TestHeapStaysWithinTheBudgetWhenKeysShiftOrHaveBases(t *testing.T) {
	basis := func(n, marks int, shared bool) []*Basis {
		b := &Basis{Shared: shared}
		for i := range marks {
			b.Marks = append(b.Marks, keys.Mark(mix(uint64(n*marks+i+1)))<<2|keys.KindKey)
		}
		return []*Basis{b}
	}
	var last []*Basis
	for name, c := range map[string]struct {
		reads int
		bases func(n int) []*Basis
	}{
		"no basis":             {150_000, func(int) []*Basis { return nil }},
		"one mark each":        {40_000, func(n int) []*Basis { return basis(n, 1, false) }},
		"20 marks each":        {15_000, func(n int) []*Basis { return basis(n, 20, false) }},
		"1,000 marks each":     {500, func(n int) []*Basis { return basis(n, 1000, false) }},
		"one shared mark each": {40_000, func(n int) []*Basis { return basis(n, 1, true) }},
		"500 marks for every 500": {60_000, func(n int) []*Basis {
			if n%500 == 0 {
				last = basis(n, 500, true)
			}
			return last
		}},
	} {
		t.Run(name, func(t *testing.T) {
			ids := shifting(c.reads, c.reads/5)
			before, puts := liveHeap(), 0
			s := newCache(t, budget)
			for _, id := range ids {
				if !has(s, id) {
					missed := item(s, id, strings.Repeat("x", 8))
					missed.Bases = c.bases(puts)
					s.Put(missed)
					puts++
				}
			}
			copies := copiesOf(s.tier)
			used := float64(liveHeap()-before) / budget
			if t.Logf("%.2f times the budget, for %d copies of %d reads", used, copies, len(ids)); used > 1.2 || copies == 0 {
				t.Error("too far from 1")
			}
			runtime.KeepAlive(ids)
		})
	}
}
