package value

import (
	"maps"
	"reflect"
	"unsafe"
)

// shares is the addresses of what a value points at, and the whole process shares. Most values have none.
type shares map[unsafe.Pointer]bool

// copyTree copies what a caller could change. v must be a tree, but for what is in s, and nobody may be changing it.
func copyTree[V any](p *Plan, v V, s shares) V {
	s.separate(p, unsafe.Pointer(&v), 1)
	return v
}

// separate takes n shallow copies in a row, and gives them their own of all that they refer to.
func (s shares) separate(p *Plan, first unsafe.Pointer, n int) {
	for _, r := range p.changeable {
		column := unsafe.Add(first, r.offset)
		switch {
		case r.sealed: // it is empty, or the value would not count as a tree
		case r.plan.Kind == reflect.Slice, r.plan.Kind == reflect.Pointer:
			s.separateColumn(r.plan, column, p, n)
		default:
			for i := range n {
				s.separateOne(r.plan, p.index(column, i))
			}
		}
	}
}

// separateColumn copies the same slice or pointer of n rows with one allocation. Each slice ends at its length, so an
// append cannot write over its neighbour.
func (s shares) separateColumn(p *Plan, column unsafe.Pointer, row *Plan, n int) {
	total := 0
	for i := range n {
		at := row.index(column, i)
		if p.Kind == reflect.Slice {
			(*sliceHeader)(at).cap = (*sliceHeader)(at).len
		}
		total += s.owned(p, at)
	}
	if total == 0 {
		return
	}
	if n == 1 {
		block := p.Elem.duplicate(target(column), total)
		*(*unsafe.Pointer)(column) = block
		s.separate(p.Elem, block, total)
		return
	}
	block, used := p.Elem.allocate(total), 0
	for i := range n {
		at := row.index(column, i)
		if count := s.owned(p, at); count > 0 {
			part := p.Elem.index(block, used)
			p.Elem.move(part, target(at), count)
			*(*unsafe.Pointer)(at) = part
			used += count
		}
	}
	s.separate(p.Elem, block, total)
}

// owned is how many elements of a slice or a pointer are to be copied.
func (s shares) owned(p *Plan, at unsafe.Pointer) int {
	switch to := target(at); {
	case to == nil, s != nil && s[to]:
		return 0
	case p.Kind == reflect.Slice:
		return (*sliceHeader)(at).len
	case p.Elem.pinned:
		return 0
	}
	return 1
}

func (s shares) separateOne(p *Plan, at unsafe.Pointer) {
	switch {
	case p.Kind == reflect.Array:
		s.separate(p.Elem, at, p.Type.Len())
	case target(at) == nil, s[target(at)], p.Type == errorType: // errors are told apart by their address
	case p.Kind == reflect.Map:
		*(*unsafe.Pointer)(at) = s.copyMap(p, target(at))
	default:
		if inner, _ := p.unbox(at); inner.Mutable() {
			s.separate(inner, p.rebox(at, inner), 1)
		}
	}
}

func (s shares) copyMap(p *Plan, word unsafe.Pointer) unsafe.Pointer {
	if p.key.Kind == reflect.String {
		// The runtime clones a map without hashing, several times as fast as reflection fills one, but needs its type.
		switch p.Elem.Kind {
		case reflect.String:
			return cloneMap[string](word)
		case reflect.Bool:
			return cloneMap[bool](word)
		case reflect.Int:
			return cloneMap[int](word)
		case reflect.Int64:
			return cloneMap[int64](word)
		case reflect.Float64:
			return cloneMap[float64](word)
		case reflect.Interface:
			if p.Elem.Type.NumMethod() == 0 {
				return s.copyObject(p, word)
			}
		}
	}
	e := p.entries(p.mapOf(word))
	s.separate(p.Elem, e.elems, e.n)
	copied := reflect.MakeMapWithSize(p.Type, e.n)
	p.insert(copied, e)
	return copied.UnsafePointer()
}

func cloneMap[E any](word unsafe.Pointer) unsafe.Pointer {
	copied := maps.Clone(*(*map[string]E)(unsafe.Pointer(&word)))
	return target(unsafe.Pointer(&copied))
}

// copyObject copies a map[string]any, most of whose elements are usually JSON's scalars.
func (s shares) copyObject(p *Plan, word unsafe.Pointer) unsafe.Pointer {
	copied := cloneMap[any](word)
	object := *(*map[string]any)(unsafe.Pointer(&copied))
	for key, elem := range object {
		switch elem.(type) {
		case nil, string, float64, bool:
		default:
			object[key] = copyTree(p.Elem, elem, s)
		}
	}
	return copied
}
