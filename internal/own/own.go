// Package own copies what a caller lends, for work that outlives the call. Frameworks reuse their buffers at once.
package own

import (
	"reflect"
	"strings"
)

// maxObjects bounds what one copy follows. A key that reaches more is tied into the rest of its process.
const maxObjects = 4096

// Copy returns v with memory of its own, at any depth. It leaves alone what is live: anything that holds a lock, an
// atomic or a channel, which others may be changing. whole reports that it met nothing live.
func Copy[T any](v T) (_ T, whole bool) {
	c := copier{follow: true}
	c.detach(reflect.ValueOf(&v).Elem())
	return v, !c.shared
}

// Text is Copy for strings and bytes only, so every pointer still leads where it did.
func Text[T any](v T) (_ T, whole bool) {
	var c copier
	c.detach(reflect.ValueOf(&v).Elem())
	return v, !c.shared
}

type copier struct {
	follow  bool
	shared  bool
	objects int
	copied  map[pointer]reflect.Value
}

type pointer struct {
	address uintptr
	to      reflect.Type
}

// detach replaces what the addressable v refers to.
func (c *copier) detach(v reflect.Value) {
	v = reflect.NewAt(v.Type(), v.Addr().UnsafePointer()).Elem() // so that an unexported field can be set
	switch t := v.Type(); t.Kind() {
	case reflect.String:
		v.SetString(strings.Clone(v.String()))
	case reflect.Struct:
		for i := 0; i < v.NumField() && !immutable(t); i++ {
			c.detach(v.Field(i))
		}
	case reflect.Array:
		c.elements(v)
	case reflect.Interface:
		if !v.IsNil() {
			v.Set(c.copyOf(v.Elem()))
		}
	case reflect.Pointer:
		c.pointer(v)
	case reflect.Slice:
		if !v.IsNil() && (t.Elem().Kind() == reflect.Uint8 || c.mayFollow(t.Elem())) {
			v.Set(reflect.AppendSlice(reflect.MakeSlice(t, 0, v.Len()), v))
			c.elements(v)
		}
	case reflect.Map:
		if !v.IsNil() && c.mayFollow(t.Elem()) {
			entries := reflect.MakeMapWithSize(t, v.Len())
			for key, value := range v.Seq2() {
				entries.SetMapIndex(c.copyOf(key), c.copyOf(value))
			}
			v.Set(entries)
		}
	}
}

func (c *copier) copyOf(v reflect.Value) reflect.Value {
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	c.detach(copied)
	return copied
}

func (c *copier) elements(v reflect.Value) {
	if v.Type().Elem().Kind() > reflect.Complex128 { // numbers and bools refer to nothing
		for i := range v.Len() {
			c.detach(v.Index(i))
		}
	}
}

func (c *copier) pointer(v reflect.Value) {
	to := v.Type().Elem()
	if v.IsNil() || immutable(to) {
		return
	}
	id := pointer{v.Pointer(), to}
	if copied, ok := c.copied[id]; ok {
		v.Set(copied)
		return
	}
	if !c.mayFollow(to) {
		return
	}
	if c.copied == nil {
		c.copied = map[pointer]reflect.Value{}
	}
	copied := reflect.New(to)
	copied.Elem().Set(v.Elem())
	c.copied[id] = copied
	c.detach(copied.Elem())
	v.Set(copied)
}

func (c *copier) mayFollow(to reflect.Type) bool {
	c.objects++
	may := c.follow && c.objects <= maxObjects && !live(to)
	c.shared = c.shared || !may
	return may
}

// immutable reports whether what a t refers to never changes. Such types often depend on where it lies.
func immutable(t reflect.Type) bool {
	switch t.PkgPath() {
	case "time", "net/netip", "unique", "reflect":
		return true
	}
	return false
}

func live(t reflect.Type) bool {
	switch path := t.PkgPath(); {
	case path == "sync", path == "sync/atomic", t.Kind() == reflect.Chan, t.Kind() == reflect.UnsafePointer:
		return true
	case t.Kind() == reflect.Array:
		return live(t.Elem())
	case t.Kind() == reflect.Struct && !immutable(t):
		for field := range t.Fields() {
			// A lock that is held by pointer guards the fields beside it too.
			if held := field.Type; live(held) || held.Kind() == reflect.Pointer && held.Elem().PkgPath() == "sync" {
				return true
			}
		}
	}
	return false
}
