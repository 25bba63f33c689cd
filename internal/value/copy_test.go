package value

import (
	"container/list"
	"io"
	"math"
	"math/big"
	"reflect"
	"runtime/debug"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func kitFor[V any](t testing.TB, omit ...string) *Kit[V] {
	t.Helper()
	k, err := NewKit[V](nil, omit)
	if err != nil {
		t.Fatal(err)
	}
	return k
}

// hold decodes text as a cache does for a local copy.
func hold[V any](t testing.TB, text string) (*Kit[V], *Held[V]) {
	t.Helper()
	k := kitFor[V](t)
	v, err := k.Decode(text)
	if err != nil {
		t.Fatal(err)
	}
	held, _ := k.Hold(v, text, true)
	return k, &held
}

// scribble zeroes all that can be reached from v, and the spare capacity of its slices.
func scribble(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		scribble(v.Elem())
	case reflect.Slice:
		v = v.Slice(0, v.Cap())
		fallthrough
	case reflect.Array:
		for _, part := range v.Seq2() {
			scribble(part)
		}
	case reflect.Map:
		for _, part := range v.Seq2() {
			scribble(part)
		}
		v.Clear()
	case reflect.Struct:
		for _, part := range v.Fields() {
			scribble(part)
		}
	}
	if v.CanSet() {
		v.SetZero()
	}
}

type everything struct {
	Bytes   []byte
	Count   **int16
	Lines   [][]string
	Pairs   [2][]*int
	Nothing []struct{}
	Twigs   []struct {
		Tags  []string
		Sizes []struct {
			Name string
			Odd  []int8
		}
		Next *struct{ N []float32 }
	}
	Names  map[string]string
	Counts map[label]int
	Flags  map[string]bool
	Lists  map[int][]int
	Boxed  struct{ Pointer, Direct, Struct, Object any }
}

func TestACopyIsEqualAndSharesNothing(t *testing.T) {
	build := rapid.Custom(func(t *rapid.T) (e everything) {
		e.Bytes, e.Count = rapid.Make[[]byte]().Draw(t, "bytes"), rapid.Make[**int16]().Draw(t, "count")
		for _, f := range []any{&e.Lines, &e.Pairs, &e.Nothing, &e.Twigs, &e.Names, &e.Counts, &e.Flags, &e.Lists} {
			fill(t, reflect.ValueOf(f).Elem())
		}
		n := rapid.Int().Draw(t, "n")
		e.Boxed.Pointer, e.Boxed.Direct, e.Boxed.Struct = new(n), struct{ P *int }{new(n)}, struct{ L []int }{[]int{n}}
		e.Boxed.Object = map[string]any{"a": []any{map[string]any{"b": n}, "c"}, "d": nil}
		return e
	})
	k := kitFor[everything](t)
	for seed := range 200 {
		want := build.Example(seed)
		decoded, _ := k.Hold(build.Example(seed), "", true)
		original := build.Example(seed)
		loaded, _ := k.HoldLoaded(original, "")
		scribble(reflect.ValueOf(&original))
		for _, held := range []*Held[everything]{&decoded, &loaded, &decoded, &loaded} {
			got := k.Copy(held)
			if !reflect.DeepEqual(got, want) {
				t.Fatalf("seed %d:\n got %+v\nwant %+v", seed, got, want)
			}
			scribble(reflect.ValueOf(&got))
		}
	}
}

// fill gives v a few of everything, with room to spare in its slices.
func fill(t *rapid.T, v reflect.Value) {
	n := rapid.IntRange(-1, 3).Draw(t, "n")
	switch kind := v.Kind(); {
	case kind == reflect.Struct:
		for _, part := range v.Fields() {
			fill(t, part)
		}
	case n < 0:
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(t, v.Elem())
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), n, n+2))
		fallthrough
	case kind == reflect.Array:
		for _, part := range v.Seq2() {
			fill(t, part)
		}
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range n {
			key, elem := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
			fill(t, key)
			fill(t, elem)
			v.SetMapIndex(key, elem)
		}
	case kind == reflect.Bool:
		v.SetBool(true)
	default:
		v.Set(reflect.ValueOf('a' + n).Convert(v.Type()))
	}
}

func TestAnAppendWritesOverNothing(t *testing.T) {
	k, held := hold[[][]int](t, `[[1],[2,3,4],[],[5]]`)
	held.Value[2] = make([]int, 0, 4)
	first, second := k.Copy(held), k.Copy(held)
	for i := range first {
		first[i], second[i] = append(first[i], 8), append(second[i], 9)
	}
	if want := [][]int{{1, 8}, {2, 3, 4, 8}, {8}, {5, 8}}; !reflect.DeepEqual(first, want) {
		t.Errorf("got %v", first)
	}
}

func TestACopyAllocatesOnceForEachLevel(t *testing.T) {
	type menu struct {
		Dishes []struct {
			Tags  []string
			Price *int
		}
	}
	k, held := hold[menu](t, `{"Dishes":[`+listOf(36, `{"Tags":["a","b"],"Price":%d}`)+`]}`)
	if n := testing.AllocsPerRun(10, func() { k.Copy(held) }); n != 3 {
		t.Errorf("%v allocations", n)
	}
}

func TestWhatNobodyCanChangeNeedsNoCopy(t *testing.T) {
	type flat struct {
		Name  string
		At    time.Time
		Sum   [16]byte
		Names [2]string
		mu    sync.Mutex //nolint:unused // it is there to be planned
	}
	if planFor[flat]().Mutable() || !planFor[[1]struct{ At *time.Time }]().Mutable() {
		t.Error("a type is misjudged")
	}
}

// priced points at the process's currency, beside a number of its own.
type priced struct {
	Currency *currency
	amount   *big.Int
	At       time.Time
}

func (p *priced) UnmarshalJSON(data []byte) error {
	*p = priced{euro, new(big.Int), time.Unix(0, 0).In(time.FixedZone("IST", 19800))}
	return p.amount.UnmarshalJSON(data)
}

func TestWhatTheProcessSharesIsNotCopied(t *testing.T) {
	k, held := hold[[]priced](t, `[12345678901234567890123,2]`)
	loaded, _ := k.HoldLoaded(held.Value, "[1]")
	for _, h := range []*Held[[]priced]{held, &loaded} {
		got := k.Copy(h)
		got[0].amount.Rsh(got[0].amount, 1)
		if got = k.Copy(h); got[1].Currency != euro || got[0].amount.String() != "12345678901234567890123" || got[0].At != h.Value[0].At {
			t.Errorf("got %+v", got)
		}
	}
}

// queue points into itself, and memo has what only its own methods can read.
type (
	queue struct{ items *list.List }
	memo  struct{ known sync.Map }
)

func (q *queue) UnmarshalJSON(data []byte) error {
	q.items = list.New()
	q.items.PushBack(string(data))
	return nil
}

func (m *memo) UnmarshalJSON(data []byte) error {
	m.known.Store("a", string(data))
	return nil
}

func TestWhatIsNoTreeIsStillEachCallersOwn(t *testing.T) {
	type both struct {
		Queue queue
		Memo  *memo
		Index *index
	}
	for _, text := range []string{`{"Queue":1}`, `{"Memo":1}`, `{"Index":{"a":[1]}}`} {
		k, held := hold[both](t, text)
		for range 2 {
			switch got := k.Copy(held); {
			case got.Memo != nil:
				if _, found := got.Memo.known.LoadAndDelete("a"); !found {
					t.Error("another caller emptied the sync.Map")
				}
			case got.Index != nil:
				if got.Index.words["a"][0]++; got.Index.words["a"][0] != 2 {
					t.Error("another caller changed what is behind the lock")
				}
			default:
				got.Queue.items.PushBack(2)
				if items := got.Queue.items; items.Len() != 2 || items.Front().Next() != items.Back() || items.Back().Next() != nil {
					t.Error("the list is broken")
				}
			}
		}
	}
}

func TestALoadedValueMayHaveAnyShape(t *testing.T) {
	defer debug.SetMaxStack(debug.SetMaxStack(2 << 20))
	type row struct {
		Self   *row
		Chain  *node
		Score  float64
		Err    error
		Locked *lockedName
		Boxed  any
	}
	type service struct{ rates *guardedRates }
	original := &row{Chain: chain(30_000, 1), Score: math.NaN(), Err: io.EOF, Locked: &lockedName{Name: "a"}, Boxed: service{pool[0]}}
	original.Self = original
	k := kitFor[*row](t)
	held, bytes := k.HoldLoaded(original, "")
	got := k.Copy(&held)
	if got == original || got.Self != got || got.Chain == original.Chain || got.Locked == original.Locked || !Same(got, original) || bytes < 30_000*24 {
		t.Errorf("it is no true copy, or %d bytes are too few", bytes)
	}
	if got.Err != io.EOF || got.Boxed != original.Boxed { //nolint:errorlint // it must be that very error
		t.Error("what the process shares was copied")
	}
}

func TestKeysAreTrimmedAndMeasuredInPlace(t *testing.T) {
	type key struct {
		ID    int
		name  string
		pairs [2]struct{ text string }
	}
	lent := key{1, "anna", [2]struct{ text string }{{"b"}, {"c"}}}
	if trimmed := TrimKey(lent); trimmed != lent || KeySize(lent) != 48 {
		t.Errorf("got %+v, of %d bytes", trimmed, KeySize(lent))
	}
	if n := testing.AllocsPerRun(10, func() { KeySize(TrimKey(struct{ a, b string }{"anna", "bert"})) }); n != 2 {
		t.Errorf("%v allocations for two strings", n)
	}
}
