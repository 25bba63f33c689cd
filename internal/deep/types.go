// Package deep looks inside users' values: it compares two, and checks one before an encoder recurses into it. It
// knows generated protobuf messages by their shape, so that the core need not import protobuf.
package deep

import (
	"reflect"
	"strings"
	"sync"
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

// IsMessage reports whether t is the struct of a generated protobuf message.
func IsMessage(t reflect.Type) bool {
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

const (
	// hiddenPrefix starts the name of each field of a message in the opaque API.
	hiddenPrefix = "xxx_hidden_"
	// Extensions is the field in which a message has its extensions, beside their shared descriptors.
	Extensions = "extensionFields"
)

// IsContent reports whether a message's field holds its data. The others are protobuf's, which writes to them even
// while the message is only being read.
func IsContent(f reflect.StructField) bool {
	switch f.Name {
	case "unknownFields", "XXX_unrecognized", "XXX_presence":
		return true
	}
	return f.IsExported() && !strings.HasPrefix(f.Name, "XXX_") || strings.HasPrefix(f.Name, hiddenPrefix)
}

// IsSync reports whether t is a lock, an atomic or the like, which only its own methods may read.
func IsSync(t reflect.Type) bool { return t.PkgPath() == "sync" || t.PkgPath() == "sync/atomic" }

// Guarded reports whether t is a struct with a lock or an atomic of its own, and so is made to change while shared.
func Guarded(t reflect.Type) bool {
	if t.Kind() != reflect.Struct || IsMessage(t) {
		return false
	}
	for f := range t.Fields() {
		if IsSync(f.Type) || f.Type.Kind() == reflect.Pointer && IsSync(f.Type.Elem()) || f.Anonymous && Guarded(f.Type) {
			return true
		}
	}
	return false
}

// Visible reports whether an encoder that reads this struct tag looks at the field.
func Visible(f reflect.StructField, tag string) bool {
	inner := f.Type
	if inner.Kind() == reflect.Pointer {
		inner = inner.Elem()
	}
	value := f.Tag.Get(tag)
	if tag != "json" { // to JSON, "-," names a field "-"
		value, _, _ = strings.Cut(value, ",")
	}
	return value != "-" && (f.IsExported() || f.Anonymous && inner.Kind() == reflect.Struct)
}

// Open returns an addressable value as if no unexported field had led to it.
func Open(v reflect.Value) reflect.Value {
	if v.CanInterface() {
		return v
	}
	return reflect.NewAt(v.Type(), v.Addr().UnsafePointer()).Elem()
}

// AddressOf points to a copy of v, so that an encoder finds marshalers with pointer receivers, as the decoder will.
func AddressOf(v any) any {
	value := reflect.ValueOf(v)
	if !value.IsValid() || value.Kind() == reflect.Pointer {
		return v
	}
	pointer := reflect.New(value.Type())
	pointer.Elem().Set(value)
	return pointer.Interface()
}
