package value

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"
)

func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// compare decodes text many times, and holds the estimate against what the heap gained.
func compare[T any](t *testing.T, text string) {
	t.Helper()
	values := make([]T, 1+(1<<18)/len(text))
	before, estimate := liveHeap(), int64(0)
	for i := range values {
		var bytes int64
		values[i], bytes, _ = charge[T](t, nil, text)
		estimate += bytes
	}
	// Too high wastes room, and too low breaks the budget.
	if ratio := float64(estimate) / float64(liveHeap()-before); ratio < 0.9 || ratio > 1.7 {
		t.Errorf("%T is estimated at %.2f times its size", values[0], ratio)
	}
	runtime.KeepAlive(values)
}

func listOf(n int, format string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(items, ",")
}

func TestEstimatesDecodedValues(t *testing.T) {
	type item struct {
		Name string
		Tags []string
		At   *time.Time
	}
	compare[string](t, `"`+strings.Repeat("x", 5000)+`"`)
	compare[string](t, `"`+strings.Repeat("x", 33000)+`"`)
	compare[[]int32](t, "["+listOf(300, "%d")+"]")
	compare[[]*item](t, "["+listOf(50, `{"Name":"item number %d","Tags":["sweet","seasonal"],"At":"2026-01-01T00:00:00Z"}`)+"]")
	for _, n := range []int{3, 9, 100, 3000} {
		compare[map[string]int](t, "{"+listOf(n, `"the key called %d":1`)+"}")
		compare[map[string]map[string]bool](t, "{"+listOf(n, `"%d":{"read":true}`)+"}")
	}
	compare[any](t, "["+listOf(40, `{"id":%d,"name":"a thing","sizes":[1.5,2.5]}`)+"]")
}

func TestSurvivesACycle(t *testing.T) {
	type node struct{ Left, Right *node }
	ring := &node{}
	ring.Left, ring.Right = ring, ring
	if size := Size(&ring); size <= 0 || size > 4096 {
		t.Errorf("a node that points at itself takes %d bytes", size)
	}
}
