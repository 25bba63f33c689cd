package protobuf

import (
	"reflect"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/nearcache/nearcache/internal/value"
)

// checkNesting refuses a message that proto.Marshal would follow until the stack overflows.
func checkNesting(m protoreflect.Message) error { return path{}.check(m) }

// path holds the messages that lead to the one being checked.
type path map[proto.Message]bool

var boundedTypes value.PerType[bool]

func (p path) check(m protoreflect.Message) (err error) {
	self := m.Interface()
	isBounded := func(reflect.Type) bool { return bounded(m.Descriptor(), map[protoreflect.FullName]bool{}) }
	switch t := reflect.TypeOf(self); {
	case isMessage(t) && boundedTypes.Get(t, isBounded):
		return nil
	case p[self]:
		return value.ErrCycle
	case len(p) >= value.MaxDepth:
		return value.ErrTooDeep
	}
	p[self] = true
	defer delete(p, self)
	visit := func(v protoreflect.Value) bool {
		err = p.check(v.Message())
		return err == nil
	}
	m.Range(func(f protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		switch {
		case f.Message() == nil, f.IsMap() && f.MapValue().Message() == nil:
		case f.IsMap():
			v.Map().Range(func(_ protoreflect.MapKey, v protoreflect.Value) bool { return visit(v) })
		case f.IsList():
			for i := 0; i < v.List().Len() && err == nil; i++ {
				visit(v.List().Get(i))
			}
		default:
			visit(v)
		}
		return err == nil
	})
	return err
}

// bounded reports whether no message of this kind can hold its own kind, at any depth, or an extension.
func bounded(d protoreflect.MessageDescriptor, known map[protoreflect.FullName]bool) bool {
	if is, met := known[d.FullName()]; met {
		return is
	}
	known[d.FullName()] = false
	for i := range d.Fields().Len() {
		if inner := d.Fields().Get(i).Message(); inner != nil && !bounded(inner, known) {
			return false
		}
	}
	known[d.FullName()] = d.ExtensionRanges().Len() == 0
	return known[d.FullName()]
}
