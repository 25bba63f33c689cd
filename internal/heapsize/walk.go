package heapsize

import (
	"reflect"
	"time"
	"unsafe"
)

const (
	// Decoded values are trees, so the walk looks for cycles and repeated parts only once it is suspiciously deep or long.
	trustedDepth  = 32
	trustedVisits = 1 << 16
	// stackDepth is how far it recurses before it leaves the rest for later.
	stackDepth = 512
)

// step is a place in a value.
type step struct {
	value reflect.Value
	twin  reflect.Value // the same place in the twin, if it has one
	doubt bool          // what value refers to may not be its own
	depth int           // in references followed
}

type walker struct {
	bytes        int64
	doubtfulText int64 // bytes of strings and flat slices that were charged while in doubt
	blind        bool  // a reference was in doubt, and was not followed
	sealed       bool  // some data could not be read safely

	visits int
	seen   map[unsafe.Pointer]bool
	later  []step
}

func (w *walker) all(s step) {
	for w.walk(s); len(w.later) > 0; w.walk(s) {
		last := len(w.later) - 1
		s, w.later = w.later[last], w.later[:last]
		s.depth = trustedDepth
	}
}

func (w *walker) walk(s step) {
	v := s.value
	if v.Kind() < reflect.Array {
		return
	}
	if s.depth > stackDepth {
		w.later = append(w.later, s)
		return
	}
	if v.Type() == plainString {
		w.text(s, int64(v.Len()), int64(v.Len()))
		return
	}
	shape := shapeOf(v.Type())
	if shape.flat {
		return
	}
	s.doubt = s.doubt || shape.custom
	switch v.Kind() {
	case reflect.String:
		w.text(s, int64(v.Len()), int64(v.Len()))
	case reflect.Pointer:
		w.pointer(s)
	case reflect.Interface:
		w.boxed(s)
	case reflect.Slice:
		size, each := int64(v.Type().Elem().Size()), shapeOf(v.Type().Elem())
		if each.flat {
			w.text(s, int64(v.Len())*size, int64(v.Cap())*size)
		} else if v.Cap() > 0 && w.owns(s) {
			w.bytes += Allocation(int64(v.Cap()) * size)
			s.depth++
			w.elements(s, each)
		}
	case reflect.Array:
		w.elements(s, shapeOf(v.Type().Elem()))
	case reflect.Struct:
		w.fields(s, shape)
	case reflect.Map:
		if !v.IsNil() && w.owns(s) {
			w.entries(s)
		}
	}
}

var plainString, zone = reflect.TypeFor[string](), reflect.TypeFor[*time.Location]()

func (s step) shared() bool {
	return s.doubt && s.twin.IsValid() && s.value.UnsafePointer() == s.twin.UnsafePointer()
}

// text charges for a string or a flat slice, which takes no reading.
func (w *walker) text(s step, used, capacity int64) {
	if s.shared() {
		return
	}
	w.bytes += Allocation(capacity)
	if s.doubt {
		w.doubtfulText += max(used, capacity/4) // room to grow is usual, but not a little of something large
	}
}

// owns reports whether a reference is the value's own, and has not been counted.
func (w *walker) owns(s step) bool {
	if s.doubt && (!s.twin.IsValid() || s.twin.IsNil()) {
		w.blind = true
		return false
	}
	if s.shared() {
		return false
	}
	if w.visits++; w.seen == nil {
		if s.depth < trustedDepth && w.visits < trustedVisits {
			return true
		}
		w.seen = map[unsafe.Pointer]bool{}
	}
	p := s.value.UnsafePointer()
	repeats := w.seen[p]
	w.seen[p] = true
	return !repeats
}

func (w *walker) pointer(s step) {
	v := s.value
	if v.IsNil() || v.Type() == zone && sharedZone((*time.Location)(v.UnsafePointer())) {
		return
	}
	target, inner := shapeOf(v.Type().Elem()), step{value: v.Elem(), doubt: s.doubt, depth: s.depth + 1}
	if s.doubt = s.doubt || target.guarded; !w.owns(s) {
		return
	}
	w.bytes += Allocation(int64(v.Type().Elem().Size()))
	switch {
	case v.Type() == zone && !s.doubt:
		w.bytes += fixedZoneBytes
		return
	case target.guarded && inner.doubt && !target.custom && s.depth > 0:
		// Someone's code chose this, and it is made to be shared. The twin may just have got another from a pool.
		w.sealed = true
		return
	case s.twin.IsValid():
		inner.twin = s.twin.Elem()
	}
	w.walk(inner)
}

// fixedZoneBytes is what time.FixedZone allocates besides the Location: one zone, and one transition.
const fixedZoneBytes = 32 + 16

// sharedZone knows the zones that package time hands to everyone: UTC, Local, and unnamed whole hours.
func sharedZone(l *time.Location) bool {
	if l == time.UTC || l == time.Local {
		return true
	}
	_, offset := time.Time{}.In(l).Zone()
	return offset%3600 == 0 && l == time.FixedZone("", offset)
}

func (w *walker) boxed(s step) {
	inner := step{value: s.value.Elem(), doubt: s.doubt, depth: s.depth + 1}
	if !inner.value.IsValid() {
		return
	}
	if s.twin.IsValid() && !s.twin.IsNil() && s.twin.Elem().Type() == inner.value.Type() {
		inner.twin = s.twin.Elem()
	}
	if kind := inner.value.Kind(); kind != reflect.Pointer && kind != reflect.Map {
		w.bytes += Allocation(int64(inner.value.Type().Size()))
	}
	w.walk(inner)
}

func (w *walker) elements(s step, each *shape) {
	for i := range s.value.Len() {
		inner := step{value: s.value.Index(i), doubt: s.doubt || each.custom, depth: s.depth}
		if s.twin.IsValid() && i < s.twin.Len() {
			inner.twin = s.twin.Index(i)
		}
		if inner.value.Kind() == reflect.Struct { // spared looking its shape up
			w.fields(inner, each)
		} else {
			w.walk(inner)
		}
	}
}

func (w *walker) fields(s step, shape *shape) {
	if shape.sealed || shape.extensions != nil && s.value.FieldByIndex(shape.extensions).Len() > 0 {
		w.sealed = true
	}
	for _, f := range shape.fields {
		if f.text && !f.doubt && !s.doubt { // most fields, spared a step
			w.bytes += Allocation(int64(s.value.Field(f.index).Len()))
			continue
		}
		inner := step{value: s.value.Field(f.index), doubt: s.doubt || f.doubt, depth: s.depth}
		if s.twin.IsValid() {
			inner.twin = s.twin.Field(f.index)
		}
		w.walk(inner)
	}
}

func (w *walker) entries(s step) {
	t := s.value.Type()
	w.bytes += mapBytes(t, int64(s.value.Len()))
	if shapeOf(t.Key()).flat && shapeOf(t.Elem()).flat {
		return
	}
	for it := readable(s.value).MapRange(); it.Next(); {
		key, inner := it.Key(), step{value: it.Value(), doubt: s.doubt, depth: s.depth + 1}
		w.walk(step{value: key, doubt: s.doubt, depth: inner.depth})
		if s.twin.IsValid() {
			inner.twin = s.twin.MapIndex(key)
		}
		w.walk(inner)
	}
}

// readable returns a map as if no unexported field had led to it, so that its keys can be looked up in the twin.
func readable(m reflect.Value) reflect.Value {
	if m.CanInterface() {
		return m
	}
	return reflect.NewAt(m.Type(), unsafe.Pointer(new(m.UnsafePointer()))).Elem()
}
