package hotkey

import (
	"math"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

const window = 5 * time.Second

func TestCountsASteadyKeyAndForgetsIt(t *testing.T) {
	s := NewSketch(1 << 16)
	now, count := mono.Time(time.Second), 0.0
	for ; now < mono.Time(time.Minute); now = now.Add(10 * time.Millisecond) {
		count = s.Add(1, 1, now, window)
	}
	if math.Abs(count-500) > 10 {
		t.Errorf("100 reads a second count as %.1f in five seconds", count)
	}
	if count = s.Add(1, 1, now.Add(10*window), window); count > 1.1 {
		t.Errorf("ten windows later, one read counts as %.2f", count)
	}
}

func TestAScanDisplacesNoHotKeyAndMakesNone(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	s, now := NewSketch(1<<16), mono.Time(time.Second)
	hot := make([]uint64, 1000)
	for i := range hot {
		hot[i] = random.Uint64()
		s.Add(hot[i], 50, now, window)
	}
	const scanned = 200_000
	falselyHot := 0
	for range scanned {
		if now = now.Add(10 * time.Microsecond); s.Add(random.Uint64(), 1, now, window) > 3 {
			falselyHot++
		}
	}
	if falselyHot > scanned/1000 {
		t.Errorf("%d keys that were read once look hot", falselyHot)
	}
	for _, hash := range hot {
		if count := s.Add(hash, 0, now, window); count < 30 {
			t.Fatalf("a hot key's count fell to %.1f", count)
		}
	}
	if s.Bytes() != 1<<16 {
		t.Errorf("the sketch takes %d bytes", s.Bytes())
	}
}

func TestTopFollowsTheHottestKeys(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	zipf := rand.NewZipf(random, 1.2, 1, 99_999)
	s, now := NewSketch(1<<20), mono.Time(time.Second)
	var top Top[uint64]
	for _, first := range []uint64{0, 1_000_000} {
		for range 300_000 {
			now = now.Add(100 * time.Microsecond)
			key := first + zipf.Uint64()
			hash := rand.NewPCG(key, 0).Uint64()
			top.Offer(hash, key, s.Add(hash, 1, now, window), now, window)
		}
		hottest := top.Hottest(5, now, window)
		for i := range uint64(5) {
			if hottest[i].Key != first+i {
				t.Fatalf("the hottest from %d are %v", first, hottest)
			}
		}
	}
	if left := top.Hottest(5, now.Add(time.Hour), window); len(left) > 0 {
		t.Errorf("an hour later, %v are still hot", left)
	}
}

func TestASketchGrowsWithUseAndForgetsNothing(t *testing.T) {
	s, now, random := NewSketch(32<<30), mono.Time(time.Second), rand.New(rand.NewPCG(5, 6))
	for range 100_000 {
		now = now.Add(10 * time.Millisecond)
		s.Add(random.Uint64(), 1, now, window)
	}
	if s.Bytes() > 64<<10 {
		t.Errorf("500 keys in a window take %d bytes", s.Bytes())
	}
	const keys = 200_000
	var counted int
	for range 2 {
		random, counted = rand.New(rand.NewPCG(7, 8)), 0
		for range keys {
			if now = now.Add(time.Microsecond); s.Add(random.Uint64(), 1, now, window) > 1.5 {
				counted++
			}
		}
	}
	if counted < keys*9/10 || s.Bytes() > 64*keys {
		t.Errorf("%d of %d keys were remembered, in %d bytes", counted, keys, s.Bytes())
	}
}

func liveHeap() int64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestTopsStayWithinTheirMemoryAndKnowTheHottest(t *testing.T) {
	for name, c := range map[string]struct{ tops, keyBytes int }{"long keys": {1, 32 << 10}, "many tops": {400, 8}} {
		s, tops := NewSketch(256<<10), make([]*Top[string], c.tops)
		keyOf := func(n int) string { return strconv.Itoa(n) + strings.Repeat("x", c.keyBytes) }
		before := liveHeap()
		for i := range tops {
			tops[i] = NewTop[string](s)
			for n := range 600 {
				tops[i].Offer(rand.NewPCG(uint64(n), 0).Uint64(), keyOf(n), float64(n), mono.Time(time.Second), window)
			}
		}
		if used := liveHeap() - before; used > 3<<19 {
			t.Errorf("%s: %d bytes", name, used)
		}
		for i, ranked := range tops[len(tops)-1].Hottest(ways, mono.Time(time.Second), window) {
			if ranked.Key != keyOf(599-i) {
				t.Errorf("%s: number %d is %.8s", name, i, ranked.Key)
			}
		}
		if n := len(tops[len(tops)-1].Hottest(ways, mono.Time(time.Second), window)); n != ways {
			t.Errorf("%s: %d keys are reported", name, n)
		}
	}
}
