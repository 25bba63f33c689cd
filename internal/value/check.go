package value

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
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
	// Refuses says why it cannot take a struct, if it cannot. It may be nil.
	Refuses func(*Plan) error

	views PerType[*view]
}

// view is a plan as one encoder sees it.
type view struct {
	*Plan
	harmless  bool // no value of the type can fail the check
	byAddress bool // the encoder delegates if it has the value's address
	refusal   error
	visible   []*Field
}

// AddressOf points to a copy of v, so that an encoder finds marshalers with pointer receivers, as the decoder will.
func AddressOf(v any) any {
	given := reflect.ValueOf(v)
	if !given.IsValid() || given.Kind() == reflect.Pointer {
		return v
	}
	pointer := reflect.New(given.Type())
	pointer.Elem().Set(given)
	return pointer.Interface()
}

// Check returns an error for a value that would send the encoder down without end, or for a protobuf message that
// it could not bring back. It does not look at a value whose type rules both out.
func (e *Encoder) Check(v reflect.Value) error {
	c := checker{Encoder: e}
	return c.check(v, 0, 0)
}

func (e *Encoder) view(t reflect.Type) *view {
	p := PlanOf(t)
	v := &view{Plan: p, harmless: e.harmless(p, map[*Plan]bool{}), byAddress: e.Delegates(reflect.PointerTo(t)), refusal: e.refusal(p)}
	for _, f := range p.Fields {
		if f.Visible(e.Tag) {
			v.visible = append(v.visible, f)
		}
	}
	return v
}

func (e *Encoder) refusal(p *Plan) error {
	for _, f := range p.Fields {
		if strings.HasPrefix(f.Name, hiddenPrefix) {
			return fmt.Errorf("%v is a protobuf message with hidden fields, which would be lost: use codec/protobuf", p.Type)
		}
	}
	if e.Refuses != nil {
		return e.Refuses(p)
	}
	return nil
}

// harmless takes what is known of the types met so far. One that is still being looked at is recursive.
func (e *Encoder) harmless(p *Plan, known map[*Plan]bool) (is bool) {
	if is, met := known[p]; met {
		return is
	}
	known[p] = false
	defer func() { known[p] = is }()
	if e.Delegates(p.Type) {
		return true
	}
	for f, inner := range p.parts {
		if (f == nil || f.Visible(e.Tag)) && !e.harmless(inner, known) {
			return false
		}
	}
	return p.Kind != reflect.Interface && e.refusal(p) == nil
}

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
	p := c.views.Get(v.Type(), c.view)
	switch {
	case depth > MaxDepth || hops > 2*MaxDepth:
		return ErrTooDeep
	case p.harmless || p.byAddress && v.CanAddr():
		return nil
	case depth+hops > trustedDepth && p.Elem != nil && kind != reflect.Array:
		r := reference{to: v.UnsafePointer(), as: p.Plan}
		if kind == reflect.Slice {
			r.length = v.Len()
		}
		if c.path[r] {
			return ErrCycle
		}
		if c.path == nil {
			c.path = map[reference]bool{}
		}
		c.path[r] = true
		defer delete(c.path, r)
	}
	err := p.refusal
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
			if p.key.Kind != reflect.String {
				err = c.check(it.Key(), depth+1, hops)
			}
			if err == nil {
				err = c.check(it.Value(), depth+1, hops)
			}
		}
	case reflect.Struct:
		for i := 0; i < len(p.visible) && err == nil; i++ {
			f, part := p.visible[i], v.Field(p.visible[i].Index[0])
			if p.Message && f.Tag.Get("protobuf_oneof") != "" && !part.IsNil() {
				return fmt.Errorf("%v is a protobuf message with a oneof, which could not be decoded: use codec/protobuf", p.Type)
			}
			err = c.check(part, depth+1, hops)
		}
	}
	return err
}
