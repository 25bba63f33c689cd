// Package heapsize estimates the heap that a value keeps alive, and that nothing else does.
//
// A value may point at what the process shares, and at what others are changing. So a reference is followed only if
// it is known to be the value's own. It is, if a decoder made it by reflection: the way to it has only exported
// fields, and no type that decodes itself. Any other is in doubt, and is settled by a twin, which is a second decoding
// of the same bytes. What both point at is shared, and is neither read nor charged.
package heapsize

import (
	"math/bits"
	"reflect"
)

// Of returns the bytes that *v refers to, not counting *v itself. What is referred to twice may count twice. It has no
// twin, so of what is in doubt it counts only strings and slices without references, which it need not read.
func Of[T any](v *T) int64 {
	if bytes, ok := ofTree(v); ok {
		return bytes
	}
	var w walker
	w.all(step{value: reflect.ValueOf(v).Elem()})
	return w.bytes
}

// Decoder is the half of a codec that makes values.
type Decoder interface {
	Unmarshal(data []byte, v any) error
}

// Plain is a Decoder that may vouch that all it puts in a value is new, but for what the value's own methods do.
type Plain interface{ DecodesPlainly() bool }

// IsPlain reports whether d vouches so. A nil d stands for encoding/json.
func IsPlain(d Decoder) bool {
	plain, ok := d.(Plain)
	return d == nil || ok && plain.DecodesPlainly()
}

// Decoded is Of for a value that d has just made of so many encoded bytes, and that nobody else has yet. A nil d stands
// for encoding/json. If there is doubt, again is called for the twin; it must decode its own copy of the bytes.
func Decoded[T any](v *T, d Decoder, encoded int, again func() (T, error)) int64 {
	plain := IsPlain(d)
	if plain {
		if bytes, ok := ofTree(v); ok {
			return bytes
		}
	}
	root := step{value: reflect.ValueOf(v).Elem(), doubt: !plain}
	var w walker
	// Text in doubt that the encoding could have held is not worth a twin.
	if w.all(root); w.blind || w.doubtfulText > int64(encoded) {
		if twin, err := again(); err == nil {
			w, root.twin = walker{}, reflect.ValueOf(&twin).Elem()
			w.all(root)
		}
	}
	switch {
	case w.blind || w.sealed:
		return max(w.bytes, 2*int64(encoded)) // a guess at what could not be seen
	case root.doubt || d != nil && w.doubtfulText > 0:
		return max(w.bytes, int64(encoded)) // the value may point into its encoding
	}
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

// mapBytes follows the runtime's Swiss tables: groups of eight slots and a control word, doubled when 7/8 full.
func mapBytes(t reflect.Type, n int64) int64 {
	const header, group = 48, 8
	if n == 0 {
		return header
	}
	slots, headers := int64(group), int64(header)
	if n > group {
		slots, headers = 1<<bits.Len64(uint64(n*8/7)), 2*header
	}
	align := int64(max(t.Key().Align(), t.Elem().Align()))
	slot := (int64(t.Key().Size()+t.Elem().Size()) + align - 1) / align * align
	return headers + Allocation(slots*(1+slot))
}
