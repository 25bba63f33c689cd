// Package heapsize estimates the heap that a value keeps alive.
package heapsize

import (
	"math/bits"
	"reflect"
	"sync"
	"time"
	"unsafe"
)

// Of returns the bytes that *v refers to, not counting *v itself. What is referred to twice may count twice.
func Of[T any](v *T) int64 {
	var w walker
	w.walk(reflect.ValueOf(v).Elem(), 0)
	return w.bytes
}

// Allocation returns what Go's allocator takes for an object of n bytes, or a little more.
func Allocation(n int64) int64 {
	const page = 8192
	step := int64(16)
	switch {
	case n > 32768:
		step = page
	case n > 256:
		step = 1 << (bits.Len64(uint64(n)) - 4) // about eight size classes to each doubling
	}
	return (n + step - 1) / step * step
}

// Decoded values are trees, so the walk looks for cycles and shared parts only once it is suspiciously deep or long.
const (
	trustedDepth  = 32
	trustedVisits = 1 << 16
)

type walker struct {
	bytes  int64
	visits int
	seen   map[unsafe.Pointer]bool
}

func (w *walker) repeats(v reflect.Value, depth int) bool {
	if w.visits++; w.seen == nil {
		if depth < trustedDepth && w.visits < trustedVisits {
			return false
		}
		w.seen = map[unsafe.Pointer]bool{}
	}
	p := v.UnsafePointer()
	repeats := w.seen[p]
	w.seen[p] = true
	return repeats
}

func (w *walker) walk(v reflect.Value, depth int) {
	switch v.Kind() {
	case reflect.String:
		w.bytes += Allocation(int64(v.Len()))
	case reflect.Pointer:
		if !v.IsNil() && v.Type() != sharedZone && !w.repeats(v, depth) {
			w.bytes += Allocation(int64(v.Type().Elem().Size()))
			w.walk(v.Elem(), depth+1)
		}
	case reflect.Interface:
		if inner := v.Elem(); inner.IsValid() {
			if kind := inner.Kind(); kind != reflect.Pointer && kind != reflect.Map {
				w.bytes += Allocation(int64(inner.Type().Size()))
			}
			w.walk(inner, depth+1)
		}
	case reflect.Slice:
		if v.Cap() > 0 && !w.repeats(v, depth) {
			w.bytes += Allocation(int64(v.Cap()) * int64(v.Type().Elem().Size()))
			w.elements(v, depth+1)
		}
	case reflect.Array:
		w.elements(v, depth)
	case reflect.Struct:
		for i := range v.NumField() {
			w.walk(v.Field(i), depth)
		}
	case reflect.Map:
		if !v.IsNil() && !w.repeats(v, depth) {
			w.entries(v, depth+1)
		}
	}
}

var sharedZone = reflect.TypeFor[*time.Location]()

func (w *walker) elements(v reflect.Value, depth int) {
	if flat(v.Type().Elem()) {
		return
	}
	for i := range v.Len() {
		w.walk(v.Index(i), depth)
	}
}

// entries follows the runtime's Swiss tables: groups of eight slots and a control word, doubled when 7/8 full.
func (w *walker) entries(v reflect.Value, depth int) {
	const header, group = 48, 8
	w.bytes += header
	n, t := int64(v.Len()), v.Type()
	if n == 0 {
		return
	}
	slots := int64(group)
	if n > group {
		slots = 1 << bits.Len64(uint64(n*8/7))
		w.bytes += header
	}
	align := int64(max(t.Key().Align(), t.Elem().Align()))
	slot := (int64(t.Key().Size()+t.Elem().Size()) + align - 1) / align * align
	w.bytes += Allocation(slots * (1 + slot))
	if flat(t.Key()) && flat(t.Elem()) {
		return
	}
	for it := v.MapRange(); it.Next(); {
		w.walk(it.Key(), depth)
		w.walk(it.Value(), depth)
	}
}

var flatStructs sync.Map // reflect.Type to bool

// flat reports whether values of t refer to nothing.
func flat(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.String, reflect.Pointer, reflect.Interface, reflect.Slice, reflect.Map:
		return false
	case reflect.Array:
		return flat(t.Elem())
	case reflect.Struct:
		if known, ok := flatStructs.Load(t); ok {
			return known.(bool)
		}
		isFlat := true
		for field := range t.Fields() {
			isFlat = isFlat && flat(field.Type)
		}
		flatStructs.Store(t, isFlat)
		return isFlat
	default:
		return true
	}
}
