// Package value is all that the library knows of users' values and keys: how to copy, measure, compare and encode one,
// what JSON would lose of it, and its type's fingerprint. It knows generated protobuf messages by their shape, so that
// the core need not import protobuf.
//
// Invariants:
//   - A type is taken apart once, into a [Plan], which never changes. Everything else follows plans.
//   - A value may point at what the process shares, and at what others are changing. A reference that a decoder made by
//     reflection is the value's own. Any other is in doubt: the way to it has an unexported field, or a type that decodes
//     itself. Nothing in doubt is read, charged or copied for a caller until a second decoding has settled it.
//   - Values are reached by address, but references are written only through typed pointers or package reflect, so the
//     garbage collector sees each one.
package value

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"
	"unsafe"
)

// PerType remembers something about each type. The zero PerType is ready for concurrent use.
type PerType[T any] struct{ known sync.Map }

// Get returns what find said of t.
func (p *PerType[T]) Get(t reflect.Type, find func(reflect.Type) T) T {
	known, ok := p.known.Load(t)
	if !ok {
		known, _ = p.known.LoadOrStore(t, find(t))
	}
	return known.(T)
}

// Plan is what is known of one type.
type Plan struct {
	Type    reflect.Type
	Kind    reflect.Kind
	Elem    *Plan    // of an array, a slice, a pointer or a map
	Fields  []*Field // of a struct; of a message, only those that hold its data
	Message bool     // it is the struct of a generated protobuf message

	key        *Plan
	size       uintptr
	refs       []ref // every reference in a value, through its structs
	changeable []ref // those through which a caller could change something
	equality   reflect.Method

	scalar  bool // it holds no pointer of any kind
	direct  bool // an interface holds the value itself, and not its address
	encodes bool // it has its own JSON or text
	decodes bool // it decodes itself, and so may point anywhere
	sync    bool // a lock, an atomic or the like, which only its own methods may read
	guarded bool // it has one of those, and so is made to change while shared
	live    bool // it holds one of those or a channel, at any depth
	frozen  bool // what it refers to never changes, as with a time
	pinned  bool // it is frozen, and known by its address, as a zone is

	pointerType, listType unsafe.Pointer // the type words of *T and *[]T
}

// Field is a field of a struct.
type Field struct {
	reflect.StructField
	Plan *Plan

	// names is what CacheOptions.Omit may call it: "Model.ID", and as User embeds Model, "User.Model.ID".
	names      []string
	extensions bool // it holds a message's extensions, beside their shared descriptors
}

// ref is a string, a slice, a pointer, a map, an interface, an array of things that have them, or something sealed.
type ref struct {
	offset uintptr
	plan   *Plan
	doubt  bool
	sealed bool // only its own methods can read it
}

var (
	timeType  = reflect.TypeFor[time.Time]()
	errorType = reflect.TypeFor[error]()

	plans    PerType[*Plan] // those that are complete
	planning sync.Mutex     // guards drafts
	drafts   = planner{made: map[reflect.Type]*Plan{}}
)

// PlanOf returns the plan of t.
func PlanOf(t reflect.Type) *Plan {
	return plans.Get(t, func(t reflect.Type) *Plan {
		planning.Lock()
		defer planning.Unlock()
		return drafts.whole(t)
	})
}

func planFor[T any]() *Plan { return PlanOf(reflect.TypeFor[T]()) }

// Mutable reports whether a value reaches anything that its holder could change for others.
func (p *Plan) Mutable() bool { return len(p.changeable) > 0 }

// planner plans what lies inside a value first, and what it refers to afterwards, since a type may refer to itself.
type planner struct {
	made     map[reflect.Type]*Plan
	unlinked []*Plan
}

func (b *planner) whole(t reflect.Type) *Plan {
	root := b.of(t)
	for len(b.unlinked) > 0 {
		p := b.unlinked[0]
		b.unlinked = b.unlinked[1:]
		p.Elem = b.of(p.Type.Elem())
		if p.Kind == reflect.Map {
			p.key = b.of(p.Type.Key())
		}
	}
	return root
}

func (b *planner) of(t reflect.Type) *Plan {
	if b.made[t] == nil {
		b.made[t] = b.plan(t, nil)
	}
	return b.made[t]
}

// plan takes the names of the field that embeds t, if one does.
func (b *planner) plan(t reflect.Type, embeddedAs []string) *Plan {
	pointer, pkg := reflect.PointerTo(t), t.PkgPath()
	p := &Plan{
		Type: t, Kind: t.Kind(), Message: isMessage(t), size: t.Size(), equality: equalityOf(pointer),
		scalar: t.Kind() <= reflect.Complex128, sync: isSync(t), encodes: marshals(pointer),
		frozen:      t.Kind() == reflect.Struct && slices.Contains([]string{"time", "net/netip", "unique", "reflect"}, pkg),
		pointerType: zeroInInterface(pointer).typ, listType: zeroInInterface(reflect.PointerTo(reflect.SliceOf(t))).typ,
	}
	p.direct = p.size == unsafe.Sizeof(p) && zeroInInterface(t).data == nil
	p.pinned = p.frozen && t != timeType && (pkg == "time" || pkg == "reflect")
	// A time and a message set their unexported fields, and nothing in them but a zone or a descriptor is shared.
	p.decodes = !p.Message && t != timeType && unmarshals(pointer)
	p.guarded, p.live = p.sync, p.sync || p.Kind == reflect.Chan || p.Kind == reflect.UnsafePointer
	self := ref{plan: p, doubt: p.decodes}
	switch p.Kind {
	case reflect.String:
		p.refs = []ref{self}
	case reflect.Pointer, reflect.Slice, reflect.Map:
		b.unlinked = append(b.unlinked, p)
		fallthrough
	case reflect.Interface:
		p.refs, p.changeable = []ref{self}, []ref{self}
	case reflect.Array:
		p.Elem = b.of(t.Elem())
		p.scalar, p.live = p.Elem.scalar, p.Elem.live
		p.refs, p.changeable = []ref{self}[:min(len(p.Elem.refs), 1)], []ref{self}[:min(len(p.Elem.changeable), 1)]
	case reflect.Struct:
		b.addFields(p, embeddedAs)
	}
	return p
}

func (b *planner) addFields(p *Plan, embeddedAs []string) {
	typeName, _, _ := strings.Cut(cmp.Or(p.Type.Name(), "struct"), "[")
	p.scalar, p.live = !p.Message, p.live || p.Message // protobuf writes to a message that is only being read
	for declared := range p.Type.Fields() {
		f := &Field{StructField: declared, extensions: p.Message && declared.Name == "extensionFields"}
		if p.Message && !f.extensions && !isContent(declared) {
			continue
		}
		for _, owner := range append([]string{typeName}, embeddedAs...) {
			f.names = append(f.names, owner+"."+f.Name)
		}
		if f.Anonymous && f.Type.Kind() == reflect.Struct {
			f.Plan = b.plan(f.Type, f.names) // its fields are this struct's own, to hide or to omit
		} else {
			f.Plan = b.of(f.Type)
		}
		p.scalar = p.scalar && f.Plan.scalar
		// A lock that is held by pointer guards the fields beside it too.
		lock := isSync(pointee(f.Type))
		p.guarded = p.guarded || !p.Message && (lock || f.Anonymous && f.Plan.guarded)
		p.live = p.live || !p.frozen && (lock || f.Plan.live)
		p.Fields = append(p.Fields, f)
		p.refs, p.changeable = p.appendRefs(p.refs, f, f.Plan.refs), p.appendRefs(p.changeable, f, f.Plan.changeable)
	}
	switch {
	case p.sync && len(p.refs) > 0:
		p.refs = []ref{{plan: p, sealed: true}}
		p.changeable = p.refs
	case p.Type.PkgPath() == "unique": // a Handle is shared by design
		p.refs, p.changeable = nil, nil
	case p.frozen:
		p.changeable = nil
	}
}

func (p *Plan) appendRefs(refs []ref, f *Field, inner []ref) []ref {
	for _, r := range inner {
		r.offset += f.Offset
		r.doubt = r.doubt || p.decodes || p.hides(f)
		r.sealed = r.sealed || f.extensions
		refs = append(refs, r)
	}
	return refs
}

// hides reports whether only users' code can have set a field.
func (p *Plan) hides(f *Field) bool { return !p.Message && p.Type != timeType && !f.Visible("") }

// Visible reports whether an encoder that reads this struct tag looks at the field.
func (f *Field) Visible(tag string) bool {
	options := f.Tag.Get(tag)
	if tag != "json" { // to JSON, "-," names a field "-"
		options, _, _ = strings.Cut(options, ",")
	}
	return options != "-" && (f.IsExported() || f.Anonymous && pointee(f.Type).Kind() == reflect.Struct)
}

// parts yields the plans that p leads to in one step, each with its field if it has one.
func (p *Plan) parts(yield func(*Field, *Plan) bool) {
	for _, inner := range []*Plan{p.key, p.Elem} {
		if inner != nil && !yield(nil, inner) {
			return
		}
	}
	for _, f := range p.Fields {
		if !yield(f, f.Plan) {
			return
		}
	}
}

// reach lists p and the plans that it leads to, by the steps that are allowed. A step's field may be nil.
func (p *Plan) reach(allowed func(from *Plan, f *Field) bool) []*Plan {
	all, seen := []*Plan{p}, map[*Plan]bool{p: true}
	for i := 0; i < len(all); i++ {
		for f, inner := range all[i].parts {
			if !seen[inner] && allowed(all[i], f) {
				all, seen[inner] = append(all, inner), true
			}
		}
	}
	return all
}

// waysTo is the plans of reach from which those steps lead to a goal, goals included.
func (p *Plan) waysTo(goal func(*Plan) bool, allowed func(from *Plan, f *Field) bool) map[*Plan]bool {
	ways := map[*Plan]bool{}
	for _, from := range p.reach(allowed) {
		if slices.ContainsFunc(from.reach(allowed), goal) {
			ways[from] = true
		}
	}
	return ways
}

func pointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

func isSync(t reflect.Type) bool { return t.PkgPath() == "sync" || t.PkgPath() == "sync/atomic" }

func isMessage(t reflect.Type) bool {
	if t.Kind() != reflect.Struct {
		return false
	}
	for f := range t.Fields() {
		if f.Name == "XXX_sizecache" || f.Name == "state" && f.Type.Name() == "MessageState" { // the old generators, and today's
			return true
		}
	}
	return false
}

// hiddenPrefix starts the name of each field of a message in the opaque API.
const hiddenPrefix = "xxx_hidden_"

// isContent reports whether a message's field holds its data. The others are protobuf's, which writes to them even
// while the message is only being read.
func isContent(f reflect.StructField) bool {
	return isDeclared(f) || f.Name == "unknownFields" || f.Name == "XXX_unrecognized" || f.Name == "XXX_presence"
}

// isDeclared reports whether a message's field is one of its .proto file's.
func isDeclared(f reflect.StructField) bool {
	return f.IsExported() && !strings.HasPrefix(f.Name, "XXX_") || strings.HasPrefix(f.Name, hiddenPrefix)
}

func implements[I any](t reflect.Type) bool { return t.Implements(reflect.TypeFor[I]()) }

func marshals(t reflect.Type) bool {
	return implements[json.Marshaler](t) || implements[encoding.TextMarshaler](t)
}

func unmarshalsJSON(t reflect.Type) bool {
	return implements[json.Unmarshaler](t) || implements[encoding.TextUnmarshaler](t)
}

// unmarshals spells each name out, or the linker would have to keep every method of the program.
func unmarshals(t reflect.Type) bool {
	found := func(_ reflect.Method, ok bool) bool { return ok }
	return found(t.MethodByName("UnmarshalJSON")) || found(t.MethodByName("UnmarshalText")) || found(t.MethodByName("UnmarshalBinary")) ||
		found(t.MethodByName("UnmarshalMsgpack")) || found(t.MethodByName("DecodeMsgpack"))
}
