package heapsize

import (
	"reflect"
	"time"

	"github.com/nearcache/nearcache/internal/deep"
)

// shape is what a walk needs to know of a type.
type shape struct {
	flat    bool // its values refer to nothing of their own
	custom  bool // it decodes itself, and so may point anywhere
	guarded bool
	sealed  bool // it may hold data that only its own methods can read
	fields  []field
	// extensions is the index of that field of a message, if there is one.
	extensions []int
}

type field struct {
	index int
	doubt bool
	text  bool // it is a plain string
}

var shapes deep.PerType[*shape]

func shapeOf(t reflect.Type) *shape { return shapes.Get(t, newShape) }

func newShape(t reflect.Type) *shape {
	// A time and a message set their unexported fields, and nothing in them but a zone or a descriptor is shared.
	message, isTime := deep.IsMessage(t), t == reflect.TypeFor[time.Time]()
	s := &shape{flat: flat(t), custom: !message && !isTime && decodesItself(t), guarded: deep.Guarded(t) || deep.IsSync(t)}
	if t.Kind() != reflect.Struct || s.flat {
		return s
	}
	s.sealed = deep.IsSync(t)
	for i := range t.NumField() {
		switch f := t.Field(i); {
		case message && f.Name == deep.Extensions:
			s.extensions = f.Index
		case s.sealed, flat(f.Type), message && !deep.IsContent(f):
		default:
			s.fields = append(s.fields, field{i, !message && !isTime && !deep.Visible(f, ""), f.Type == plainString})
		}
	}
	return s
}

// decodesItself spells each name out, or the linker would have to keep every method of the program.
func decodesItself(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	found := func(_ reflect.Method, ok bool) bool { return ok }
	return found(p.MethodByName("UnmarshalJSON")) || found(p.MethodByName("UnmarshalText")) || found(p.MethodByName("UnmarshalBinary")) ||
		found(p.MethodByName("UnmarshalMsgpack")) || found(p.MethodByName("DecodeMsgpack"))
}

// flat reports whether values of t refer to nothing of their own.
func flat(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.String, reflect.Pointer, reflect.Interface, reflect.Slice, reflect.Map:
		return false
	case reflect.Array:
		return flat(t.Elem())
	case reflect.Struct:
		for f := range t.Fields() {
			if !flat(f.Type) {
				return t.PkgPath() == "unique" // a Handle is shared by design
			}
		}
	}
	return true
}
