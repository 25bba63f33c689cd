package value

import (
	"math/rand/v2"
	"net/url"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"
)

type (
	label string

	lockedName struct {
		sync.Mutex
		Name string
	}

	branch struct {
		Flag   bool
		Name   string
		Label  label
		Bytes  []byte
		Count  *int
		Lines  [][]string
		Inline struct{ Note string }
		Next   *branch
		Twigs  []branch

		// The rarer kinds.
		Tags   map[string]string
		Boxed  any
		At     time.Time
		Own    *selfDecoding
		Locked *lockedName
		Pairs  [][2]string
		Shared []struct{ Known sync.Map }
		Link   *url.URL
		hidden *string
	}

	selfDecoding struct{ Text string }
)

func (*selfDecoding) UnmarshalText([]byte) error { return nil }

func randomBranch(random *rand.Rand, depth int) (b branch) {
	text := func() string { return strings.Repeat("x", random.IntN(3)*random.IntN(300)) }
	usual := []func(){
		func() { b.Name, b.Label, b.Inline.Note = text(), label(text()), text() },
		func() { b.Bytes = make([]byte, random.IntN(9), 9+random.IntN(900)) },
		func() { b.Count = new(1) },
		func() { b.Lines = append(make([][]string, 1, 7), []string{text(), text()}, []string{}) },
		func() { b.Next = new(randomBranch(random, depth-1)) },
		func() { b.Twigs = append(b.Twigs, randomBranch(random, depth-1)) },
	}
	rare := []func(){
		func() { b.Tags = map[string]string{"a": text()} },
		func() { b.Boxed = text() },
		func() { b.At = time.Unix(1, 0).In(new(time.Location)) },
		func() { b.Own = &selfDecoding{text()} },
		func() { b.Locked = &lockedName{Name: text()} },
		func() { b.Pairs = [][2]string{{text(), text()}} },
		func() { b.Shared = make([]struct{ Known sync.Map }, 1) },
		func() { b.Link = &url.URL{Host: text()} },
		func() { b.hidden = new(text()) },
	}
	for range 2 * depth {
		if random.IntN(30) == 0 {
			rare[random.IntN(len(rare))]()
		} else {
			usual[random.IntN(len(usual))]()
		}
	}
	return b
}

// sizeByReflection is the plainest measure there is. It knows strings, slices, pointers and structs, if all is exported.
func sizeByReflection(v reflect.Value) (bytes int64, known bool) {
	var parts []reflect.Value
	switch t := v.Type(); {
	case v.IsZero() && t.PkgPath() != "sync" && t.Kind() != reflect.Struct, t.Kind() < reflect.Array:
		return 0, true
	case !v.CanInterface(), t == reflect.TypeFor[*lockedName](), t == reflect.TypeFor[*selfDecoding](), t == reflect.TypeFor[*url.URL](), t.PkgPath() == "sync":
		return 0, false
	case t.Kind() == reflect.String:
		return Allocation(int64(v.Len())), true
	case t.Kind() == reflect.Pointer:
		bytes, parts = Allocation(int64(t.Elem().Size())), []reflect.Value{v.Elem()}
	case t.Kind() == reflect.Slice:
		bytes = Allocation(int64(v.Cap()) * int64(t.Elem().Size()))
		fallthrough
	case t.Kind() == reflect.Array:
		for _, part := range v.Seq2() {
			parts = append(parts, part)
		}
	case t.Kind() == reflect.Struct:
		for _, part := range v.Fields() {
			parts = append(parts, part)
		}
	default:
		return 0, false
	}
	for _, part := range parts {
		more, known := sizeByReflection(part)
		if !known {
			return 0, false
		}
		bytes += more
	}
	return bytes, true
}

func TestOffsetsMeasureAsReflectionDoes(t *testing.T) {
	const values = 2000
	random, measured := rand.New(rand.NewPCG(1, 2)), 0
	for range values {
		b := randomBranch(random, 3)
		m := measure(planFor[branch](), unsafe.Pointer(&b), nil, false)
		want, known := sizeByReflection(reflect.ValueOf(b))
		if !known {
			continue
		}
		measured++
		if m.bytes != want || m.blind || m.sealed || m.tangled || m.doubtfulText > 0 {
			t.Fatalf("got %+v, want %d bytes, for %+v", m, want, b)
		}
	}
	if measured < values/4 || measured > values*3/4 {
		t.Errorf("%d of %d values were plain, which tries one of the two kinds too little", measured, values)
	}
}

func TestCyclesAndRepeatedPartsAreNoTree(t *testing.T) {
	type fork struct{ Left, Right *fork }
	ring, ladder := new(fork), new(fork)
	ring.Left = ring
	for range trustedDepth - 2 {
		ladder = &fork{ladder, ladder}
	}
	for _, f := range []*fork{ring, ladder} {
		if m := measure(planFor[fork](), unsafe.Pointer(f), nil, false); !m.tangled || m.visits > 2*trustedVisits {
			t.Errorf("got %d bytes in %d visits, and tangled is %v", m.bytes, m.visits, m.tangled)
		}
	}
}
