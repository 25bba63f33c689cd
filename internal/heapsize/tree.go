package heapsize

import (
	"reflect"
	"unsafe"

	"github.com/nearcache/nearcache/internal/deep"
)

// tree is where a type's references lie. Most values have only strings, slices and pointers, with nothing in doubt,
// and it measures those as a walker does, several times faster. It leaves any other value to the walker.
type tree struct {
	size       int64
	refs       []ref
	unreadable bool // every value needs the walker
}

type ref struct {
	offset uintptr
	kind   reflect.Kind // String, Slice or Pointer; Invalid for one that needs the walker unless it is nil
	elem   *tree
}

var trees deep.PerType[*tree]

// ofTree is Of, for such a value.
func ofTree[T any](v *T) (bytes int64, ok bool) {
	root := trees.Get(reflect.TypeFor[T](), func(t reflect.Type) *tree { return drafts{}.of(t) })
	var m treeMeasure
	ok = m.add(root, unsafe.Pointer(v), 0)
	return m.bytes, ok
}

// drafts has the trees that are being made, since a type may refer to itself.
type drafts map[reflect.Type]*tree

func (d drafts) of(t reflect.Type) *tree {
	tr := d[t]
	if tr == nil {
		tr = &tree{size: int64(t.Size())}
		d[t] = tr
		d.place(tr, t, 0, false)
	}
	return tr
}

// place adds the references of a part of tr.
func (d drafts) place(tr *tree, t reflect.Type, offset uintptr, doubt bool) {
	s, kind := shapeOf(t), t.Kind()
	switch doubt = doubt || s.custom; {
	case s.flat:
	case kind == reflect.Array, s.sealed, s.extensions != nil:
		tr.unreadable = true
	case kind == reflect.Struct:
		for _, f := range s.fields {
			part := t.Field(f.index)
			d.place(tr, part.Type, offset+part.Offset, doubt || f.doubt)
		}
	case doubt, kind == reflect.Map, kind == reflect.Interface, t == zone, kind == reflect.Pointer && shapeOf(t.Elem()).guarded:
		tr.refs = append(tr.refs, ref{offset: offset})
	case kind == reflect.String:
		tr.refs = append(tr.refs, ref{offset: offset, kind: kind})
	default:
		tr.refs = append(tr.refs, ref{offset, kind, d.of(t.Elem())})
	}
}

type treeMeasure struct {
	bytes  int64
	visits int
}

// add reports whether the value at p could be measured.
func (m *treeMeasure) add(tr *tree, p unsafe.Pointer, depth int) bool {
	for _, r := range tr.refs {
		at := unsafe.Add(p, r.offset)
		first, n, room := *(*unsafe.Pointer)(at), 1, 1 // the first word of any reference is nil if it is
		switch {
		case first == nil:
			continue
		case r.kind == reflect.Invalid:
			return false
		case r.kind == reflect.String:
			m.bytes += Allocation(int64(len(*(*string)(at))))
			continue
		case r.kind == reflect.Slice:
			n, room = len(*(*[]byte)(at)), cap(*(*[]byte)(at))
		}
		if m.bytes += Allocation(int64(room) * r.elem.size); !m.addEach(r.elem, first, n, depth) {
			return false
		}
	}
	return !tr.unreadable
}

// addEach gives up where the walker would begin to look for cycles.
func (m *treeMeasure) addEach(tr *tree, first unsafe.Pointer, n, depth int) bool {
	if m.visits++; depth >= trustedDepth || m.visits >= trustedVisits {
		return false
	}
	for i := 0; i < n && (len(tr.refs) > 0 || tr.unreadable); i++ {
		if !m.add(tr, unsafe.Add(first, int64(i)*tr.size), depth+1) {
			return false
		}
	}
	return true
}
