package value

import (
	"math/bits"
	"reflect"
	"slices"
	"strings"
	"time"
	"unsafe"
)

// Size estimates the heap that *v keeps alive and nothing else does, not counting *v itself. What is referred to twice
// may count twice. Of what is in doubt it counts only strings and slices without references, which it need not read.
func Size[T any](v *T) int64 { return measure(planFor[T](), unsafe.Pointer(v), nil, false).bytes }

// meter is what a walk has found of a value. Doubt is settled by a twin, which is a second decoding of the same bytes:
// what both point at is shared.
type meter struct {
	bytes        int64
	doubtfulText int64 // bytes of strings and flat slices that were charged while in doubt
	blind        bool  // a reference was in doubt, and was not followed
	sealed       bool  // some data could not be read safely
	tangled      bool  // the value is not a tree, as far as it was seen
	shared       shares

	visits int
	seen   map[unsafe.Pointer]bool
	later  []row
}

// row is n values, one after another.
type row struct {
	plan     *Plan
	at, twin unsafe.Pointer // twin is the same place in the twin, or nil
	n, twins int
	doubt    bool // what they refer to may not be their own
	depth    int  // in references followed
}

func measure(p *Plan, at, twin unsafe.Pointer, doubt bool) meter {
	var m meter
	root := row{plan: p, at: at, twin: twin, n: 1, doubt: doubt}
	if twin != nil {
		root.twins = 1
	}
	m.row(root)
	for i := 0; i < len(m.later); i++ {
		m.row(m.later[i])
	}
	return m
}

func (m *meter) row(s row) {
	if s.depth > stackDepth {
		s.depth, m.tangled = trustedDepth, true
		m.later = append(m.later, s)
		return
	}
	for i := 0; i < s.n && len(s.plan.refs) > 0; i++ {
		for _, r := range s.plan.refs {
			at, doubt := unsafe.Add(s.plan.index(s.at, i), r.offset), s.doubt || r.doubt
			switch {
			case r.sealed:
				filled := slices.Max(r.plan.bytes(at, 1)) != 0
				m.sealed, m.tangled = m.sealed || filled || r.plan.sync, m.tangled || filled
			case r.plan.Kind == reflect.String && !doubt: // most references, spared a step
				m.bytes += Allocation(int64(len(*(*string)(at))))
			case i < s.twins:
				m.reference(row{r.plan, at, unsafe.Add(s.plan.index(s.twin, i), r.offset), 1, 1, doubt, s.depth})
			default:
				m.reference(row{r.plan, at, nil, 1, 0, doubt, s.depth})
			}
		}
	}
}

// reference takes a row of one.
func (m *meter) reference(s row) {
	switch p := s.plan; {
	case p.Kind == reflect.Array:
		m.row(s.inside())
	case target(s.at) == nil:
	case p.Kind == reflect.String:
		m.text(s, len(*(*string)(s.at)), len(*(*string)(s.at)))
	case p.Kind == reflect.Interface:
		m.boxed(s)
	case p.Kind == reflect.Pointer:
		m.pointer(s)
	case p.Kind == reflect.Map:
		if m.owns(s) {
			m.entries(s)
		}
	default:
		list, size := (*sliceHeader)(s.at), int(p.Elem.size)
		if len(p.Elem.refs) == 0 {
			m.text(s, list.len*size, list.cap*size)
		} else if list.cap > 0 && m.owns(s) {
			m.bytes += Allocation(int64(list.cap * size))
			m.row(s.inside())
		}
	}
}

// inside is the elements of an array, a slice or a pointer.
func (s row) inside() row {
	inner := row{plan: s.plan.Elem, doubt: s.doubt, depth: s.depth + 1}
	inner.at, inner.n = s.plan.elements(s.at)
	if s.twin != nil {
		inner.twin, inner.twins = s.plan.elements(s.twin)
	}
	return inner
}

func (m *meter) isShared(s row) bool {
	if !s.doubt || s.twin == nil || target(s.at) != target(s.twin) {
		return false
	}
	if s.plan.Kind == reflect.String || s.plan.Elem.pinned { // which no copy follows anyway
		return true
	}
	if m.shared == nil {
		m.shared = shares{}
	}
	m.shared[target(s.at)] = true
	return true
}

// text charges for a string or a flat slice, which takes no reading.
func (m *meter) text(s row, used, capacity int) {
	if capacity == 0 || m.isShared(s) {
		return
	}
	m.bytes += Allocation(int64(capacity))
	if s.doubt {
		m.doubtfulText += int64(max(used, capacity/4)) // room to grow is usual, but not a little of something large
	}
}

// owns reports whether a reference is the value's own, and has not been counted.
func (m *meter) owns(s row) bool {
	if s.doubt && (s.twin == nil || target(s.twin) == nil) {
		m.blind = true
		return false
	}
	if m.isShared(s) {
		return false
	}
	m.visits++
	if m.seen == nil && !s.doubt && s.depth < trustedDepth && m.visits < trustedVisits {
		return true
	}
	if m.seen == nil {
		m.seen = map[unsafe.Pointer]bool{}
	}
	repeats := m.seen[target(s.at)]
	m.seen[target(s.at)], m.tangled = true, m.tangled || repeats
	return !repeats
}

var zoneType = reflect.TypeFor[time.Location]()

// fixedZoneBytes is what time.FixedZone allocates besides the Location: one zone, and one transition.
const fixedZoneBytes = 32 + 16

func (m *meter) pointer(s row) {
	inner, to := s.inside(), s.plan.Elem
	s.doubt = s.doubt || to.guarded
	if to.size == 0 || to.Type == zoneType && sharedZone((*time.Location)(inner.at)) || !m.owns(s) {
		return
	}
	m.bytes += Allocation(int64(to.size))
	switch {
	case to.Type == zoneType && !s.doubt:
		m.bytes += fixedZoneBytes
	case to.guarded && inner.doubt && !to.decodes && s.depth > 0:
		// Someone's code chose this, and it is made to be shared. The twin may just have got another from a pool.
		m.sealed, m.tangled = true, true
	case to.pinned: // it is never copied, so its own shape does not matter
		tangled := m.tangled
		m.row(inner)
		m.tangled = tangled
	default:
		m.row(inner)
	}
}

// sharedZone knows the zones that package time hands to everyone: UTC, Local, and unnamed whole hours.
func sharedZone(l *time.Location) bool {
	if l == time.UTC || l == time.Local {
		return true
	}
	_, offset := time.Time{}.In(l).Zone()
	return offset%3600 == 0 && l == time.FixedZone("", offset)
}

func (m *meter) boxed(s row) {
	inner := row{n: 1, doubt: s.doubt, depth: s.depth + 1}
	inner.plan, inner.at = s.plan.unbox(s.at)
	if s.twin != nil && target(s.twin) == target(s.at) { // they hold the same type
		_, inner.twin = s.plan.unbox(s.twin)
		inner.twins = 1
	}
	if !inner.plan.direct {
		m.bytes += Allocation(int64(inner.plan.size))
	}
	m.row(inner)
}

func (m *meter) entries(s row) {
	p, table := s.plan, s.plan.At(s.at)
	m.bytes += mapBytes(p.Type, int64(table.Len()))
	if len(p.key.refs)+len(p.Elem.refs) == 0 {
		return
	}
	e := p.entries(table)
	elems := row{plan: p.Elem, at: e.elems, n: e.n, doubt: s.doubt, depth: s.depth + 1}
	if s.twin != nil {
		elems.twin, elems.twins = p.Elem.allocate(e.n), e.n
	}
	for i := range elems.twins {
		p.lookUp(p.At(s.twin), p.key.index(e.keys, i), p.Elem.index(elems.twin, i))
	}
	m.row(row{plan: p.key, at: e.keys, n: e.n, doubt: s.doubt, depth: elems.depth})
	m.row(elems)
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

// TrimKey returns key with its own copy of each string in it, since text cut from a request keeps the whole request
// alive. It follows no pointers.
func TrimKey[K comparable](key K) K {
	planFor[K]().trim(unsafe.Pointer(&key))
	return key
}

func (p *Plan) trim(at unsafe.Pointer) {
	for _, r := range p.refs {
		switch part := unsafe.Add(at, r.offset); r.plan.Kind {
		case reflect.String:
			*(*string)(part) = strings.Clone(*(*string)(part))
		case reflect.Array:
			for i := range r.plan.Type.Len() {
				r.plan.Elem.trim(r.plan.Elem.index(part, i))
			}
		}
	}
}

// KeySize is Size for a key. It does not move a key of strings and numbers to the heap.
func KeySize[K comparable](key K) (bytes int64) {
	for _, r := range planFor[K]().refs {
		if r.plan.Kind != reflect.String {
			return Size(new(key))
		}
		bytes += Allocation(int64(len(*(*string)(unsafe.Add(unsafe.Pointer(&key), r.offset)))))
	}
	return bytes
}
