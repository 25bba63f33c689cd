package value

import (
	"bytes"
	"reflect"
	"unsafe"
)

// This file reaches values by their address. Nothing else knows how Go lays out a slice or an interface.

type sliceHeader struct {
	data     unsafe.Pointer
	len, cap int
}

type interfaceHeader struct{ typ, data unsafe.Pointer }

func zeroInInterface(t reflect.Type) interfaceHeader {
	zero := reflect.Zero(t).Interface()
	return *(*interfaceHeader)(unsafe.Pointer(&zero))
}

// valueAt is reflect.NewAt(...).Elem(), without that call's search for the pointer's type.
func valueAt(pointerType, at unsafe.Pointer) reflect.Value {
	pointer := interfaceHeader{pointerType, at}
	return reflect.ValueOf(*(*any)(unsafe.Pointer(&pointer))).Elem()
}

// At returns the value at an address. It can be set and its methods called, even if an unexported field led there.
func (p *Plan) At(at unsafe.Pointer) reflect.Value { return valueAt(p.pointerType, at) }

// target is what the reference at an address refers to. The first word of any reference is nil if it is.
func target(at unsafe.Pointer) unsafe.Pointer { return *(*unsafe.Pointer)(at) }

func (p *Plan) index(first unsafe.Pointer, i int) unsafe.Pointer {
	return unsafe.Add(first, uintptr(i)*p.size)
}

func (p *Plan) bytes(first unsafe.Pointer, n int) []byte {
	return unsafe.Slice((*byte)(first), uintptr(n)*p.size)
}

// elements finds what an array, a slice or a pointer holds.
func (p *Plan) elements(at unsafe.Pointer) (first unsafe.Pointer, n int) {
	switch {
	case p.Kind == reflect.Slice:
		return target(at), (*sliceHeader)(at).len
	case p.Kind == reflect.Array:
		return at, p.Type.Len()
	case target(at) == nil:
		return nil, 0
	}
	return target(at), 1
}

// allocate makes n zero values in a row.
func (p *Plan) allocate(n int) unsafe.Pointer {
	var list sliceHeader
	valueAt(p.listType, unsafe.Pointer(&list)).Grow(n)
	return list.data
}

// move assigns n values in a row.
func (p *Plan) move(to, from unsafe.Pointer, n int) {
	switch {
	case p.scalar:
		copy(p.bytes(to, n), p.bytes(from, n))
	case p.Kind == reflect.String:
		copy(unsafe.Slice((*string)(to), n), unsafe.Slice((*string)(from), n))
	case n == 1:
		p.At(to).Set(p.At(from))
	default:
		reflect.Copy(valueAt(p.listType, unsafe.Pointer(&sliceHeader{to, n, n})), valueAt(p.listType, unsafe.Pointer(&sliceHeader{from, n, n})))
	}
}

// duplicate returns a shallow copy of n values in a row.
func (p *Plan) duplicate(from unsafe.Pointer, n int) unsafe.Pointer {
	if p.size == 1 { // spared being cleared first
		return unsafe.Pointer(unsafe.SliceData(bytes.Clone(p.bytes(from, n))))
	}
	to := p.allocate(n)
	p.move(to, from, n)
	return to
}

// unbox finds what the interface at an address holds. The plan is nil if that is nothing.
func (p *Plan) unbox(at unsafe.Pointer) (*Plan, unsafe.Pointer) {
	if target(at) == nil {
		return nil, nil
	}
	inner, box := PlanOf(p.At(at).Elem().Type()), (*interfaceHeader)(at)
	if inner.direct {
		return inner, unsafe.Pointer(&box.data)
	}
	return inner, box.data
}

// rebox is unbox for one who will change what it finds: other interfaces may share that, so it is replaced by a copy.
func (p *Plan) rebox(at unsafe.Pointer, inner *Plan) unsafe.Pointer {
	box := (*interfaceHeader)(at)
	if inner.direct {
		return unsafe.Pointer(&box.data)
	}
	box.data = inner.duplicate(box.data, 1)
	return box.data
}

// entries is a shallow copy of a map's contents, in two rows.
type entries struct {
	keys, elems unsafe.Pointer
	n           int
}

// mapOf takes the map's one word, so that the place which holds it need not be on the heap.
func (p *Plan) mapOf(word unsafe.Pointer) reflect.Value { return p.At(unsafe.Pointer(&word)) }

func (p *Plan) entries(m reflect.Value) entries {
	e := entries{p.key.allocate(m.Len()), p.Elem.allocate(m.Len()), m.Len()}
	for i, it := 0, m.MapRange(); i < e.n && it.Next(); i++ {
		p.key.At(p.key.index(e.keys, i)).SetIterKey(it)
		p.Elem.At(p.Elem.index(e.elems, i)).SetIterValue(it)
	}
	return e
}

func (p *Plan) insert(m reflect.Value, e entries) {
	for i := range e.n {
		m.SetMapIndex(p.key.At(p.key.index(e.keys, i)), p.Elem.At(p.Elem.index(e.elems, i)))
	}
}

// lookUp copies the element of a key to an address, and reports whether there is one.
func (p *Plan) lookUp(m reflect.Value, key, to unsafe.Pointer) bool {
	found := m.MapIndex(p.key.At(key))
	if found.IsValid() {
		p.Elem.At(to).Set(found)
	}
	return found.IsValid()
}

// reference identifies what a pointer, a map or a slice refers to.
type reference struct {
	to     unsafe.Pointer
	length int
	as     *Plan
}

func (p *Plan) reference(at unsafe.Pointer) reference {
	r := reference{to: target(at), as: p}
	if p.Kind == reflect.Slice {
		r.length = (*sliceHeader)(at).len
	}
	return r
}

const (
	// Decoded values are trees, so a walk looks for cycles and repeated parts only once it is suspiciously deep or long.
	trustedDepth  = 32
	trustedVisits = 1 << 16
	// stackDepth is how far a walk recurses before it leaves the rest for later.
	stackDepth = 512
)
