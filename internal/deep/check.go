package deep

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unsafe"
)

// MaxDepth is how deep a value may nest. The decoders of JSON and protobuf go no further.
const MaxDepth = 10_000

// Errors for a value whose encoding could overflow the stack, which no recover catches.
var (
	ErrCycle   = errors.New("the value refers to itself, in a cycle")
	ErrTooDeep = fmt.Errorf("the value nests more than %d deep", MaxDepth)
)

// Encoder describes an encoder that works by reflection.
type Encoder struct {
	Tag string // the struct tag that it reads
	// Delegates reports whether it leaves a value of this type to the value's own method.
	Delegates func(reflect.Type) bool
	// Refuses says why it cannot take a struct type, if it cannot. It may be nil.
	Refuses func(reflect.Type) error

	plans PerType[*plan]
}

type plan struct {
	harmless  bool // no value of the type can fail the check
	byAddress bool // the encoder delegates if it has the value's address
	refusal   error
	fields    []int
	oneofs    []int
}

// Check returns an error for a value that would send the encoder down without end, or for a protobuf message that
// it could not bring back. It does not look at a value whose type rules both out.
func (e *Encoder) Check(v reflect.Value) error {
	if !v.IsValid() {
		return nil
	}
	c := checker{Encoder: e}
	return c.check(v, 0, 0)
}

func (e *Encoder) plan(t reflect.Type) *plan {
	p := &plan{harmless: e.harmless(t, map[reflect.Type]bool{}), byAddress: e.Delegates(reflect.PointerTo(t))}
	if t.Kind() == reflect.Struct {
		p.refusal = e.refusal(t)
		for i := range t.NumField() {
			if f := t.Field(i); f.Tag.Get("protobuf_oneof") != "" && Visible(f, e.Tag) {
				p.oneofs = append(p.oneofs, i)
			} else if Visible(f, e.Tag) {
				p.fields = append(p.fields, i)
			}
		}
	}
	return p
}

func (e *Encoder) refusal(t reflect.Type) error {
	for f := range t.Fields() {
		if strings.HasPrefix(f.Name, hiddenPrefix) {
			return fmt.Errorf("%v is a protobuf message with hidden fields, which would be lost: use codec/protobuf", t)
		}
	}
	if e.Refuses != nil {
		return e.Refuses(t)
	}
	return nil
}

// harmless takes what is known of the types met so far. One that is still being looked at is recursive.
func (e *Encoder) harmless(t reflect.Type, known map[reflect.Type]bool) (is bool) {
	if is, met := known[t]; met {
		return is
	}
	known[t] = false
	defer func() { known[t] = is }()
	if e.Delegates(t) {
		return true
	}
	switch t.Kind() {
	case reflect.Interface:
		return false
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return e.harmless(t.Elem(), known)
	case reflect.Map:
		return e.harmless(t.Key(), known) && e.harmless(t.Elem(), known)
	case reflect.Struct:
		for f := range t.Fields() {
			if Visible(f, e.Tag) && !e.harmless(f.Type, known) {
				return false
			}
		}
		return e.refusal(t) == nil
	}
	return true
}

// reference identifies what a pointer, map or slice refers to.
type reference struct {
	to     unsafe.Pointer
	length int
	as     reflect.Type
}

func referenceOf(v reflect.Value) reference {
	r := reference{to: v.UnsafePointer(), as: v.Type()}
	if v.Kind() == reflect.Slice {
		r.length = v.Len()
	}
	return r
}

// trustedDepth is how far down a walk goes before it pays for looking for cycles.
const trustedDepth = 64

type checker struct {
	*Encoder
	path map[reference]bool
}

// check counts the levels that the encoding has in depth, and the pointers, which add none, in hops.
func (c *checker) check(v reflect.Value, depth, hops int) error {
	kind := v.Kind()
	if kind < reflect.Array || kind == reflect.String {
		return nil
	}
	p := c.plans.Get(v.Type(), c.plan)
	switch {
	case depth > MaxDepth || hops > 2*MaxDepth:
		return ErrTooDeep
	case p.harmless || p.byAddress && v.CanAddr():
		return nil
	case depth+hops > trustedDepth && (kind == reflect.Pointer || kind == reflect.Map || kind == reflect.Slice):
		r := referenceOf(v)
		if c.path[r] {
			return ErrCycle
		}
		if c.path == nil {
			c.path = map[reference]bool{}
		}
		c.path[r] = true
		defer delete(c.path, r)
	}
	var err error
	switch kind {
	case reflect.Pointer:
		return c.check(v.Elem(), depth, hops+1)
	case reflect.Interface:
		return c.check(v.Elem(), depth, hops)
	case reflect.Slice, reflect.Array:
		for i := 0; i < v.Len() && err == nil; i++ {
			err = c.check(v.Index(i), depth+1, hops)
		}
	case reflect.Map:
		for it := v.MapRange(); err == nil && it.Next(); {
			if v.Type().Key().Kind() != reflect.String {
				err = c.check(it.Key(), depth+1, hops)
			}
			if err == nil {
				err = c.check(it.Value(), depth+1, hops)
			}
		}
	case reflect.Struct:
		for _, i := range p.oneofs {
			if !v.Field(i).IsNil() {
				return fmt.Errorf("%v is a protobuf message with a oneof, which could not be decoded: use codec/protobuf", v.Type())
			}
		}
		err = p.refusal
		for i := 0; i < len(p.fields) && err == nil; i++ {
			err = c.check(v.Field(p.fields[i]), depth+1, hops)
		}
	}
	return err
}
