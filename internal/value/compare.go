package value

import (
	"bytes"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
	"unsafe"
)

// Same is reflect.DeepEqual for two decoded values, of which others may be reading one. A NaN is the same as a NaN,
// and a time is its instant and its offset. It takes any depth, and does not read:
//   - what both values point at;
//   - what is protobuf's in a generated message;
//   - locks and atomics, and the unexported fields beside them. Such a struct goes by its own marshaler, if it has one.
func Same[V any](a, b V) bool {
	var c comparer
	return c.all(sideOf(&a), sideOf(&b))
}

// side is a part of one of the two values. Its plan is nil for what an empty interface holds.
type side struct {
	*Plan
	at unsafe.Pointer
}

func sideOf[V any](v *V) side { return side{planFor[V](), unsafe.Pointer(v)} }

func (s side) value() reflect.Value { return s.At(s.at) }

func (s side) field(f *Field) side { return side{f.Plan, unsafe.Add(s.at, f.Offset)} }

type comparer struct {
	meaning bool // it compares by meaning, as meaning.go has it
	omit    omitted
	where   string // the way to the difference; it leaves out map keys, which are data, and not for a log

	later  [][2]side
	seen   map[[2]reference]bool
	visits int
	nested int // in comparisons that were begun to match a map's keys
}

func (c *comparer) all(a, b side) bool {
	same := c.same(a, b, 0)
	for i := 0; same && i < len(c.later); i++ {
		same = c.same(c.later[i][0], c.later[i][1], 0)
	}
	return same
}

// differAt notes one step of the way, as the comparison returns from it.
func (c *comparer) differAt(step string) bool {
	c.where = fmt.Sprintf("%s%.200s", step, c.where)
	return false
}

// settled reports whether two references need no look, because they are one or have been met before.
func (c *comparer) settled(a, b side, depth int) bool {
	pair := [2]reference{a.reference(a.at), b.reference(b.at)}
	if pair[0] == pair[1] || c.seen != nil && c.seen[pair] {
		return true
	}
	c.visits++
	if c.seen == nil && (depth > trustedDepth || c.visits > trustedVisits) {
		c.seen = map[[2]reference]bool{}
	}
	if c.seen != nil {
		c.seen[pair] = true
	}
	return false
}

func (c *comparer) same(a, b side, depth int) bool {
	if depth > stackDepth {
		c.later = append(c.later, [2]side{a, b})
		return true
	}
	depth++
	switch {
	case a.Plan != b.Plan:
		return c.meaning && c.alike(a, b, depth)
	case a.Plan == nil:
		return true
	case a.Type == timeType:
		return c.sameTime(*(*time.Time)(a.at), *(*time.Time)(b.at))
	case c.meaning && a.equality.Func.IsValid():
		return equalByMethod(a, b) && c.sameExported(a, b, depth)
	}
	switch a.Kind {
	case reflect.String:
		return *(*string)(a.at) == *(*string)(b.at)
	case reflect.Float32, reflect.Float64:
		return sameFloat(a.value().Float(), b.value().Float())
	case reflect.Complex64, reflect.Complex128:
		first, second := a.value().Complex(), b.value().Complex()
		return sameFloat(real(first), real(second)) && sameFloat(imag(first), imag(second))
	case reflect.Func, reflect.Chan, reflect.UnsafePointer: // no encoding holds these
		return a.isNil() == b.isNil()
	case reflect.Interface:
		a.Plan, a.at = a.unbox(a.at)
		b.Plan, b.at = b.unbox(b.at)
		return c.same(a, b, depth)
	case reflect.Pointer, reflect.Slice, reflect.Map:
		if a.isNil() || b.isNil() {
			return a.isNil() == b.isNil() || c.meaning && a.isEmpty() && b.isEmpty()
		}
		return c.settled(a, b, depth) || c.contents(a, b, depth)
	case reflect.Array:
		return c.contents(a, b, depth)
	case reflect.Struct:
		return c.structs(a, b, depth) || c.meaning && c.sameColumn(a, b)
	}
	return bytes.Equal(a.bytes(a.at, 1), b.bytes(b.at, 1))
}

func (s side) isNil() bool { return target(s.at) == nil }

func sameFloat(a, b float64) bool { return a == b || a != a && b != b }

func (c *comparer) sameTime(a, b time.Time) bool {
	_, first := a.Zone()
	_, second := b.Zone()
	return a.Equal(b) && (c.meaning || first == second)
}

func (c *comparer) contents(a, b side, depth int) bool {
	if a.Kind == reflect.Map {
		return a.value().Len() == b.value().Len() && c.entries(a, b, depth)
	}
	first, n := a.elements(a.at)
	second, m := b.elements(b.at)
	if n != m || a.Elem == b.Elem && a.Elem.scalar && !a.Elem.live && bytes.Equal(a.Elem.bytes(first, n), a.Elem.bytes(second, n)) {
		return n == m
	}
	for i := range n {
		if !c.same(side{a.Elem, a.Elem.index(first, i)}, side{b.Elem, b.Elem.index(second, i)}, depth) {
			return a.Kind != reflect.Pointer && c.differAt(fmt.Sprintf("[%d]", i))
		}
	}
	return true
}

func (c *comparer) entries(a, b side, depth int) bool {
	ours, theirs := a.entries(a.value()), b.Elem.allocate(b.value().Len())
	// Strays are entries whose keys are not ==, such as a NaN or a time in a zone of its own.
	strays, left := map[int64][][2]side{}, 0
	for i := range ours.n {
		key, elem := a.entry(ours, i)
		other := side{b.Elem, b.Elem.index(theirs, i)}
		switch {
		case b.lookUp(b.value(), key.at, other.at):
			if !c.same(elem, other, depth) {
				return c.differAt("[key]")
			}
		case key.Kind == reflect.String:
			return false
		default:
			strays[key.hint()] = append(strays[key.hint()], [2]side{key, elem})
			left++
		}
	}
	return left == 0 || c.nested < trustedDepth && c.matchStrays(a, b, strays)
}

func (s side) entry(e entries, i int) (key, elem side) {
	return side{s.key, s.key.index(e.keys, i)}, side{s.Elem, s.Elem.index(e.elems, i)}
}

// hint is equal for keys that may be the same. It keeps a series of times from taking the square of its length.
func (s side) hint() int64 {
	if s.Type == timeType {
		return (*time.Time)(s.at).UnixNano()
	}
	return 0
}

// matchStrays takes maps of one length.
func (c *comparer) matchStrays(a, b side, strays map[int64][][2]side) bool {
	theirs := b.entries(b.value())
	for i := range theirs.n {
		key, elem := b.entry(theirs, i)
		if a.value().MapIndex(key.value()).IsValid() {
			continue
		}
		at := slices.IndexFunc(strays[key.hint()], func(stray [2]side) bool {
			inner := comparer{meaning: c.meaning, omit: c.omit, nested: c.nested + 1}
			return inner.all(stray[0], key) && inner.all(stray[1], elem)
		})
		if at < 0 {
			return false
		}
		strays[key.hint()] = slices.Delete(strays[key.hint()], at, at+1)
	}
	return true
}

func (c *comparer) structs(a, b side, depth int) bool {
	if a.sync || a.guarded && !bytes.Equal(a.ownEncoding(), b.ownEncoding()) {
		return a.sync
	}
	for _, f := range a.Fields {
		first, second := a.field(f), b.field(f)
		switch {
		case f.Name == "_", c.omit.has(f), a.guarded && !f.Visible(""):
		case f.extensions:
			if !sameExtensions(first.value(), second.value()) {
				return c.differAt("." + f.Name)
			}
		case a.Message && lacksPresence(f) && first.isEmpty() && second.isEmpty():
		case !c.same(first, second, depth):
			return c.differAt("." + f.Name)
		}
	}
	return true
}

// lacksPresence reports whether a message's field is a list, a map or bytes that protobuf takes for unset when empty.
func lacksPresence(f *Field) bool {
	if f.Plan.Kind != reflect.Slice && f.Plan.Kind != reflect.Map {
		return false
	}
	tag := f.Tag.Get("protobuf")
	return tag == "" || !strings.HasSuffix(tag, ",oneof") && (strings.Contains(tag, ",proto3") || strings.Contains(tag, ",rep,"))
}

// ownEncoding asks a struct's marshaler, which knows what lock to take. It is nil without one.
func (s side) ownEncoding() (data []byte) {
	switch m := s.value().Addr().Interface().(type) {
	case json.Marshaler:
		data, _ = m.MarshalJSON()
	case encoding.TextMarshaler:
		data, _ = m.MarshalText()
	case encoding.BinaryMarshaler:
		data, _ = m.MarshalBinary()
	}
	return data
}

// sameExtensions leaves each pair to protoreflect.Value.Equal, since an extension may be decoded on first use.
func sameExtensions(a, b reflect.Value) bool {
	valueOf := func(extension reflect.Value) []reflect.Value {
		return reflect.ValueOf(AddressOf(extension.Interface())).MethodByName("Value").Call(nil)
	}
	for number, extension := range a.Seq2() {
		other := b.MapIndex(number)
		if !other.IsValid() || !valueOf(extension)[0].MethodByName("Equal").Call(valueOf(other))[0].Bool() {
			return false
		}
	}
	return a.Len() == b.Len()
}
