package value

import (
	"encoding/json"
	"math"
	"math/big"
	"runtime/debug"
	"sync"
	"testing"
	"time"
)

// set is made to be shared, and encodes itself.
type set struct {
	mu    sync.Mutex
	items map[int]bool
}

func (s *set) MarshalJSON() ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return json.Marshal(s.items)
}

func TestSameTellsValuesApart(t *testing.T) {
	type private struct{ inner any }
	at := func(minutes int) time.Time { return time.Unix(1e9, 0).In(time.FixedZone("", 60*minutes)) }
	for name, build := range map[string]func(n int) any{
		"NaN":                  func(n int) any { return []float64{math.NaN(), float64(n)} },
		"NaN against a number": func(n int) any { return complex([]float64{math.NaN(), 0}[n], 1) },
		"a NaN key":            func(n int) any { return map[float64]int{math.NaN(): n, 1: 1} },
		"a time as a key":      func(n int) any { return map[time.Time]int{at(330 + n): 1} },
		"a zone":               func(n int) any { return at(330 + n) },
		"nil against empty":    func(n int) any { return [][]int{nil, {}}[n] },
		"bytes":                func(n int) any { return []byte{byte(n)} },
		"a missing key":        func(n int) any { return map[int]int{n: 0} },
		"types":                func(n int) any { return []any{1, 1.0}[n] },
		"unexported fields":    func(n int) any { return map[int]private{1: {private{big.NewInt(int64(n))}}} },
		"behind a lock":        func(n int) any { return &set{items: map[int]bool{n: true}} },
	} {
		if !Same(build(0), build(0)) || !Same(build(1), build(1)) {
			t.Errorf("%s: a value differs from its like", name)
		}
		if Same(build(0), build(1)) || Same(build(1), build(0)) {
			t.Errorf("%s: the difference was missed", name)
		}
	}
}

// It has teeth under -race, and without it for the state that the first use leaves behind.
func TestSameReadsNothingThatOthersChange(t *testing.T) {
	type page struct {
		Counts   map[int]int
		once     sync.Once
		rendered string
	}
	counts := map[int]int{}
	used, fresh := &page{Counts: counts}, &page{Counts: counts}
	var user sync.WaitGroup
	user.Go(func() {
		used.once.Do(func() { used.rendered = "<h1>" })
		counts[1]++
	})
	during := Same(used, fresh)
	if user.Wait(); !during || !Same(used, fresh) {
		t.Error("using a value changed it")
	}
}

type node struct {
	Next, Other *node
	N           int
}

func chain(length, last int) *node {
	head := &node{N: last}
	for range length - 1 {
		head = &node{Next: head}
	}
	return head
}

func TestSameTakesAnyDepth(t *testing.T) {
	defer debug.SetMaxStack(debug.SetMaxStack(2 << 20))
	if !Same(chain(30_000, 1), chain(30_000, 1)) || Same(chain(30_000, 1), chain(30_000, 2)) {
		t.Error("long lists are misjudged")
	}
	ring := func(n int) *node {
		r := &node{N: n}
		r.Next, r.Other = r, r
		return r
	}
	if !Same(ring(1), ring(1)) || Same(ring(1), ring(2)) {
		t.Error("cycles are misjudged")
	}
}
