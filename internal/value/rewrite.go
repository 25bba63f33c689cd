package value

import (
	"reflect"
	"strings"
	"unsafe"
)

// place is a part of a value that is being rewritten.
type place struct {
	plan  *Plan
	at    unsafe.Pointer
	field *Field // that it is, or nil
	owner *Plan  // of that field
	doubt bool
}

// rewriter makes a changed copy of any value, with cycles too, and leaves the original alone. It is slow.
type rewriter struct {
	// visit may change a place. If it returns true, the rewriter goes inside, and first copies what the place refers to.
	visit  func(place) bool
	copied map[reference]unsafe.Pointer
	todo   []func() // so that a long list takes no stack
}

func rewrite[T any](v T, visit func(place) bool) T {
	rewriteAt(planFor[T](), unsafe.Pointer(&v), visit)
	return v
}

func rewriteAt(p *Plan, at unsafe.Pointer, visit func(place) bool) {
	w := rewriter{visit: visit}
	w.walk(place{plan: p, at: at})
	for i := 0; i < len(w.todo); i++ {
		w.todo[i]()
	}
}

func (w *rewriter) walk(s place) {
	p := s.plan
	nothing := (p.Kind == reflect.Pointer || p.Kind == reflect.Map || p.Kind == reflect.Interface) && target(s.at) == nil
	if nothing || !w.visit(s) || p.frozen || p.sync || p.Kind == reflect.Pointer && p.Elem.pinned {
		return
	}
	s.doubt = s.doubt || p.decodes
	switch p.Kind {
	case reflect.Struct:
		for _, f := range p.Fields {
			if !f.extensions {
				w.walk(place{f.Plan, unsafe.Add(s.at, f.Offset), f, p, s.doubt || p.hides(f)})
			}
		}
	case reflect.Array:
		w.row(p.Elem, s.at, p.Type.Len(), s.doubt)
	case reflect.Interface:
		inner, _ := p.unbox(s.at)
		w.row(inner, p.rebox(s.at, inner), 1, s.doubt)
	case reflect.Slice:
		(*sliceHeader)(s.at).cap = (*sliceHeader)(s.at).len
		w.replace(s)
	case reflect.Pointer, reflect.Map:
		w.replace(s)
	}
}

func (w *rewriter) row(p *Plan, first unsafe.Pointer, n int, doubt bool) {
	for i := 0; i < n && (!p.scalar || len(p.Fields) > 0 || p.Elem != nil); i++ {
		w.walk(place{plan: p, at: p.index(first, i), doubt: doubt})
	}
}

// replace points a reference at a copy of its target.
func (w *rewriter) replace(s place) {
	id := s.plan.reference(s.at)
	if s.plan.Kind == reflect.Slice && id.length == 0 {
		return
	}
	if w.copied == nil {
		w.copied = map[reference]unsafe.Pointer{}
	}
	if w.copied[id] == nil {
		w.copied[id] = w.begin(s)
	}
	*(*unsafe.Pointer)(s.at) = w.copied[id]
}

// begin returns the copy of a reference's target, which is finished later.
func (w *rewriter) begin(s place) unsafe.Pointer {
	p := s.plan
	if p.Kind != reflect.Map {
		first, n := p.elements(s.at)
		copied := p.Elem.duplicate(first, n)
		w.todo = append(w.todo, func() { w.row(p.Elem, copied, n, s.doubt) })
		return copied
	}
	e := p.entries(p.At(s.at))
	copied := reflect.MakeMapWithSize(p.Type, e.n)
	w.todo = append(w.todo, func() {
		w.row(p.key, e.keys, e.n, s.doubt)
		w.row(p.Elem, e.elems, e.n, s.doubt)
		p.insert(copied, e)
	})
	return copied.UnsafePointer()
}

// maxObjects bounds what one Detach follows. A key that reaches more is tied into the rest of its process.
const maxObjects = 4096

// Detach copies what a caller lends, for work that outlives the call: frameworks reuse their buffers at once. It returns
// v with memory of its own, at any depth, but leaves alone what is live: anything that holds a lock, an atomic or a
// channel, which others may be changing. whole reports that it met nothing live.
func Detach[T any](v T) (_ T, whole bool) { return detach(v, maxObjects) }

// DetachText is Detach for strings and bytes only, so every pointer still leads where it did.
func DetachText[T any](v T) (_ T, whole bool) { return detach(v, 0) }

func detach[T any](v T, objects int) (_ T, whole bool) {
	if len(planFor[T]().refs) == 0 {
		return v, true
	}
	whole = true
	v = rewrite(v, func(s place) bool {
		switch p := s.plan; {
		case p.Kind == reflect.String:
			*(*string)(s.at) = strings.Clone(*(*string)(s.at))
		case p.Elem == nil, p.Kind == reflect.Array, target(s.at) == nil, p.isBytes(), p.Elem.pinned:
		case objects == 0 || p.Elem.live:
			whole = false
			return false
		default:
			objects--
		}
		return true
	})
	return v, whole
}

func (p *Plan) isBytes() bool { return p.Kind == reflect.Slice && p.Elem.Kind == reflect.Uint8 }
