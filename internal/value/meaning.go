package value

import (
	"database/sql/driver"
	"encoding/json"
	"math/big"
	"reflect"
	"slices"
	"strconv"
)

// A value and what its codec makes of it are compared by meaning: numbers by their exact value, times by instant, a
// type with an Equal or Cmp method by that, and nil as empty.

// equalityOf finds a method Equal or Cmp that takes the type itself. One that is inherited takes another.
func equalityOf(pointer reflect.Type) reflect.Method {
	fits := func(m reflect.Method, result reflect.Kind) bool {
		t := m.Type
		return t != nil && t.NumIn() == 2 && (t.In(1) == pointer || t.In(1) == pointer.Elem()) && t.NumOut() == 1 && t.Out(0).Kind() == result
	}
	if m, _ := pointer.MethodByName("Equal"); fits(m, reflect.Bool) {
		return m
	}
	if m, _ := pointer.MethodByName("Cmp"); fits(m, reflect.Int) {
		return m
	}
	return reflect.Method{}
}

func equalByMethod(a, b side) bool {
	other := b.value()
	if a.equality.Type.In(1) != a.Type {
		other = other.Addr()
	}
	result := a.equality.Func.Call([]reflect.Value{a.value().Addr(), other})[0]
	return result.IsZero() == (a.equality.Name == "Cmp")
}

// sameExported keeps a row's Equal or Cmp, which may look at an id or a rank alone, from hiding a loss in a field that
// the codec carries by itself. A type that encodes or decodes itself has the last word on its fields.
func (c *comparer) sameExported(a, b side, depth int) bool {
	if a.encodes || a.decodes || a.Message {
		return true
	}
	for _, f := range a.Fields {
		if f.IsExported() && !c.omit.has(f) && !c.same(a.field(f), b.field(f), depth) {
			return c.differAt("." + f.Name)
		}
	}
	return true
}

// sameColumn asks whether two values of a column's type, such as pgtype.Numeric, give a database the same. Such a type
// can hold one number in several ways. A struct that embeds one inherits a method that leaves out its other fields.
func (c *comparer) sameColumn(a, b side) bool {
	first, ok := reflect.TypeAssert[driver.Valuer](a.value().Addr())
	if !ok || !a.encodes || slices.ContainsFunc(a.Fields, func(f *Field) bool { return f.Anonymous }) {
		return false
	}
	second, _ := reflect.TypeAssert[driver.Valuer](b.value().Addr())
	ours, ourErr := first.Value()
	theirs, theirErr := second.Value()
	if ourErr != nil || theirErr != nil || !Same(ours, theirs) {
		return false
	}
	c.where = ""
	return true
}

func (s side) isEmpty() bool {
	switch {
	case s.Plan == nil:
		return true
	case s.Kind == reflect.Slice, s.Kind == reflect.Map:
		return s.value().Len() == 0
	case s.Kind == reflect.Pointer && !s.isNil():
		return (s.Elem.Kind == reflect.Slice || s.Elem.Kind == reflect.Map) && s.value().Elem().Len() == 0
	}
	return (s.Kind == reflect.Pointer || s.Kind == reflect.Interface) && s.isNil()
}

// alike compares what two interfaces hold, when their types differ: a decoder chooses the type itself. A list is like
// any list and a number like any number, but a struct or a time is like nothing else.
func (c *comparer) alike(a, b side, depth int) bool {
	a, b = a.bare(), b.bare()
	switch {
	case a.Plan == b.Plan:
		return c.same(a, b, depth)
	case a.Plan == nil || b.Plan == nil:
		return a.isEmpty() && b.isEmpty()
	case a.isList() && b.isList(), a.isObject() && b.isObject():
		return c.contents(a, b, depth)
	case a.isNumber() && b.isNumber():
		written := a.Type == numberType || b.Type == numberType
		first, second := a.number(written), b.number(written)
		return first != nil && second != nil && first.Cmp(second) == 0
	case a.Kind == b.Kind && (a.Kind == reflect.String || a.Kind == reflect.Bool || a.isBytes() && b.isBytes()):
		return c.same(a, side{a.Plan, b.at}, depth)
	}
	return false
}

// bare is what an interface holds, less one pointer.
func (s side) bare() side {
	if s.Plan != nil && s.Kind == reflect.Interface {
		s.Plan, s.at = s.unbox(s.at)
	}
	if s.Plan != nil && s.Kind == reflect.Pointer && !s.isNil() {
		return side{s.Elem, target(s.at)}
	}
	return s
}

var numberType = reflect.TypeFor[json.Number]()

func (p *Plan) isList() bool {
	return p.Kind == reflect.Array || p.Kind == reflect.Slice && !p.isBytes()
}
func (p *Plan) isObject() bool { return p.Kind == reflect.Map && p.key.Kind == reflect.String }
func (p *Plan) isNumber() bool {
	return p.Kind >= reflect.Int && p.Kind <= reflect.Float64 || p.Type == numberType
}

// number is nil for what is not finite. Beside a number that is text, a float stands for the digits that it prints as.
func (s side) number(written bool) *big.Rat {
	v, exact := s.value(), new(big.Rat)
	switch {
	case v.CanInt():
		return exact.SetInt64(v.Int())
	case v.CanUint():
		return exact.SetUint64(v.Uint())
	case !written:
		return exact.SetFloat64(v.Float())
	case v.CanFloat():
		exact, _ = exact.SetString(strconv.FormatFloat(v.Float(), 'g', -1, 64))
	default:
		exact, _ = exact.SetString(v.String())
	}
	return exact
}
