package deep

import (
	"bytes"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"time"
)

// Same is reflect.DeepEqual for two decoded values, of which others may be reading one. A NaN is the same as a NaN,
// and a time is its instant and its offset. It takes any depth, and does not read:
//   - what both values point at;
//   - what is protobuf's in a generated message;
//   - locks and atomics, and the unexported fields beside them. Such a struct goes by its own marshaler, if it has one.
func Same[V any](a, b V) bool {
	var c comparer
	return c.all(reflect.ValueOf(&a).Elem(), reflect.ValueOf(&b).Elem())
}

const (
	// stackDepth is how far a comparison recurses before it leaves the rest for later.
	stackDepth = 512
	// trustedVisits is how many references it follows before it pays for looking for repeated ones.
	trustedVisits = 1 << 16
)

type comparer struct {
	later  [][2]reflect.Value
	seen   map[[2]reference]bool
	visits int
	nested int // in comparisons that were begun to match a map's keys
}

func (c *comparer) all(a, b reflect.Value) bool {
	for c.same(a, b, 0) {
		last := len(c.later) - 1
		if last < 0 {
			return true
		}
		a, b, c.later = c.later[last][0], c.later[last][1], c.later[:last]
	}
	return false
}

// settled reports whether two references need no look, because they are one or have been met before.
func (c *comparer) settled(a, b reflect.Value, depth int) bool {
	pair := [2]reference{referenceOf(a), referenceOf(b)}
	if pair[0] == pair[1] || c.seen[pair] {
		return true
	}
	if c.visits++; c.seen == nil && (depth > trustedDepth || c.visits > trustedVisits) {
		c.seen = map[[2]reference]bool{}
	}
	if c.seen != nil {
		c.seen[pair] = true
	}
	return false
}

func (c *comparer) same(a, b reflect.Value, depth int) bool {
	if depth > stackDepth {
		c.later = append(c.later, [2]reflect.Value{a, b})
		return true
	}
	depth++
	switch a.Kind() {
	case reflect.Float32, reflect.Float64:
		return sameFloat(a.Float(), b.Float())
	case reflect.Complex64, reflect.Complex128:
		return sameFloat(real(a.Complex()), real(b.Complex())) && sameFloat(imag(a.Complex()), imag(b.Complex()))
	case reflect.Func, reflect.Chan, reflect.UnsafePointer: // no encoding holds these
		return a.IsNil() == b.IsNil()
	case reflect.Interface:
		if a.IsNil() || b.IsNil() {
			return a.IsNil() == b.IsNil()
		}
		return a.Elem().Type() == b.Elem().Type() && c.same(a.Elem(), b.Elem(), depth)
	case reflect.Pointer:
		return a.IsNil() == b.IsNil() && (c.settled(a, b, depth) || c.same(a.Elem(), b.Elem(), depth))
	case reflect.Map:
		return a.IsNil() == b.IsNil() && (c.settled(a, b, depth) || a.Len() == b.Len() && c.entries(a, b, depth))
	case reflect.Slice:
		if a.Type().Elem().Kind() == reflect.Uint8 && a.UnsafePointer() != b.UnsafePointer() {
			return a.IsNil() == b.IsNil() && bytes.Equal(a.Bytes(), b.Bytes())
		}
		return a.IsNil() == b.IsNil() && a.Len() == b.Len() && (c.settled(a, b, depth) || c.elements(a, b, depth))
	case reflect.Array:
		return c.elements(a, b, depth)
	case reflect.Struct:
		return c.structs(addressable(a), addressable(b), depth)
	}
	return a.Equal(b)
}

func sameFloat(a, b float64) bool { return a == b || a != a && b != b }

// addressable copies a value that lies in a map or an interface, where nobody can change it.
func addressable(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return v
	}
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	return copied
}

func (c *comparer) elements(a, b reflect.Value, depth int) bool {
	for i := range a.Len() {
		if !c.same(a.Index(i), b.Index(i), depth) {
			return false
		}
	}
	return true
}

func (c *comparer) entries(a, b reflect.Value, depth int) bool {
	var strays [][2]reflect.Value // entries whose keys are not ==, such as a NaN or a time in a zone of its own
	for it := a.MapRange(); it.Next(); {
		if other := b.MapIndex(it.Key()); !other.IsValid() {
			strays = append(strays, [2]reflect.Value{it.Key(), it.Value()})
		} else if !c.same(it.Value(), other, depth) {
			return false
		}
	}
	for it := b.MapRange(); len(strays) > 0 && c.nested < trustedDepth && it.Next(); {
		if a.MapIndex(it.Key()).IsValid() {
			continue
		}
		at := slices.IndexFunc(strays, func(stray [2]reflect.Value) bool {
			inner := comparer{nested: c.nested + 1}
			return inner.all(stray[0], it.Key()) && inner.all(stray[1], it.Value())
		})
		if at < 0 {
			return false
		}
		strays = slices.Delete(strays, at, at+1)
	}
	return len(strays) == 0
}

// compared says how the structs of a type are compared.
type compared struct {
	guarded    bool
	fields     []comparedField
	extensions []int // the index of that field, if there is one
}

type comparedField struct {
	index      int
	nilIsEmpty bool
}

var comparedTypes PerType[compared]

func howCompared(t reflect.Type) compared {
	how, message := compared{guarded: Guarded(t)}, IsMessage(t)
	for i := range t.NumField() {
		switch f := t.Field(i); {
		case message && f.Name == Extensions:
			how.extensions = f.Index
		case message && IsContent(f):
			how.fields = append(how.fields, comparedField{i, lacksPresence(f)})
		case !message && !IsSync(t) && (!how.guarded || Visible(f, "")):
			how.fields = append(how.fields, comparedField{index: i})
		}
	}
	return how
}

// lacksPresence reports whether a message's field is a list, a map or bytes that protobuf takes for unset when empty.
func lacksPresence(f reflect.StructField) bool {
	tag, kind := f.Tag.Get("protobuf"), f.Type.Kind()
	optional := strings.HasSuffix(tag, ",oneof") || tag != "" && !strings.Contains(tag, ",proto3") && !strings.Contains(tag, ",rep,")
	return (kind == reflect.Slice || kind == reflect.Map) && !optional
}

func (c *comparer) structs(a, b reflect.Value, depth int) bool {
	if first, ok := a.Addr().Interface().(*time.Time); ok {
		second := b.Addr().Interface().(*time.Time)
		_, firstOffset := first.Zone()
		_, secondOffset := second.Zone()
		return first.Equal(*second) && firstOffset == secondOffset
	}
	how := comparedTypes.Get(a.Type(), howCompared)
	if how.guarded && !bytes.Equal(ownEncoding(a), ownEncoding(b)) {
		return false
	}
	for _, f := range how.fields {
		first, second := Open(a.Field(f.index)), Open(b.Field(f.index))
		if bothEmpty := f.nilIsEmpty && first.Len() == 0 && second.Len() == 0; !bothEmpty && !c.same(first, second, depth) {
			return false
		}
	}
	return how.extensions == nil || sameExtensions(Open(a.FieldByIndex(how.extensions)), Open(b.FieldByIndex(how.extensions)))
}

// ownEncoding asks a struct's marshaler, which knows what lock to take. It is nil without one.
func ownEncoding(v reflect.Value) (data []byte) {
	switch m := v.Addr().Interface().(type) {
	case json.Marshaler:
		data, _ = m.MarshalJSON()
	case encoding.TextMarshaler:
		data, _ = m.MarshalText()
	case encoding.BinaryMarshaler:
		data, _ = m.MarshalBinary()
	}
	return data
}

// sameExtensions leaves each pair to protoreflect.Value.Equal, since an extension may be decoded on first use.
func sameExtensions(a, b reflect.Value) bool {
	value := func(extension reflect.Value) []reflect.Value {
		return addressable(extension).Addr().MethodByName("Value").Call(nil)
	}
	for it := a.MapRange(); it.Next(); {
		other := b.MapIndex(it.Key())
		if !other.IsValid() || !value(it.Value())[0].MethodByName("Equal").Call(value(other))[0].Bool() {
			return false
		}
	}
	return a.Len() == b.Len()
}
