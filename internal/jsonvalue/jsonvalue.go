// Package jsonvalue is a cache's default encoding: encoding/json's, less the values that it would silently damage or
// overflow the stack on. Decoded values are compared by deep.Same.
package jsonvalue

import (
	"bytes"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"unicode/utf8"

	"github.com/nearcache/nearcache/internal/deep"
)

// Marshal returns what json.Marshal does. It takes an address, to find a MarshalJSON with a pointer receiver.
func Marshal[V any](v *V) ([]byte, error) { return MarshalAny(v) }

// MarshalAny is Marshal for a codec, which does not know the type.
func MarshalAny(v any) ([]byte, error) {
	value := reflect.ValueOf(v)
	if err := encoder.Check(value); err != nil {
		return nil, fmt.Errorf("json: %w", err)
	}
	data, err := json.Marshal(v)
	if err != nil || !suspect(data) {
		return data, err
	}
	if where, found := findDamage(value); found {
		return nil, fmt.Errorf("json: value%s holds invalid UTF-8, which JSON would replace: use []byte, or another codec", where)
	}
	return data, nil
}

var encoder = deep.Encoder{Tag: "json", Delegates: func(t reflect.Type) bool {
	return t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}}

// replacement is what encoding/json writes for an invalid byte. A real U+FFFD it does not escape.
var replacement = []byte(`\ufffd`)

// suspect is true of every damaged encoding, and of few others. A marshaler may pass an invalid byte on, which is
// then replaced in decoding.
func suspect(data []byte) bool { return bytes.Contains(data, replacement) || !utf8.Valid(data) }

// findDamage goes where encoding/json went, and returns the path to invalid UTF-8. The path leaves out map keys, which
// are data, and not for a log.
func findDamage(v reflect.Value) (where string, found bool) {
	if !v.IsValid() || (v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface) && v.IsNil() {
		return "", false
	}
	if v.Kind() != reflect.Interface && v.CanInterface() {
		self := v
		if v.CanAddr() && v.Kind() != reflect.Pointer {
			self = v.Addr()
		}
		switch m := self.Interface().(type) {
		case json.Marshaler:
			return "", changedByRoundTrip(m)
		case encoding.TextMarshaler:
			return "", invalidText(m)
		}
	}
	switch v.Kind() {
	case reflect.String:
		return "", !utf8.ValidString(v.String())
	case reflect.Pointer, reflect.Interface:
		return findDamage(v.Elem())
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			if where, found := findDamage(v.Index(i)); found {
				return fmt.Sprintf("[%d]%.200s", i, where), true
			}
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			if invalidKey(key) {
				return ", in a map's key,", true
			}
			if where, found := findDamage(value); found {
				return fmt.Sprintf("[key]%.200s", where), true
			}
		}
	case reflect.Struct:
		for f, value := range v.Fields() {
			if !deep.Visible(f, "json") {
				continue
			}
			if where, found := findDamage(value); found {
				return fmt.Sprintf(".%s%.200s", f.Name, where), true
			}
		}
	}
	return "", false
}

func invalidKey(key reflect.Value) bool {
	if key.Kind() == reflect.String {
		return !utf8.ValidString(key.String())
	}
	m, ok := key.Interface().(encoding.TextMarshaler)
	return ok && (key.Kind() != reflect.Pointer || !key.IsNil()) && invalidText(m)
}

func invalidText(m encoding.TextMarshaler) bool {
	text, _ := m.MarshalText() // json.Marshal has seen it succeed
	return !utf8.Valid(text)
}

// changedByRoundTrip tells a marshaler that holds an escape, as a RawMessage may, from one that had json.Marshal
// replace a byte: that comes back as a real U+FFFD, and is not escaped again.
func changedByRoundTrip(m json.Marshaler) bool {
	before, _ := m.MarshalJSON()
	if !suspect(before) {
		return false
	}
	decoded := reflect.New(reflect.TypeOf(m)).Interface()
	if json.Unmarshal(before, decoded) != nil {
		return true
	}
	after, _ := json.Marshal(decoded)
	return bytes.Count(after, replacement) < bytes.Count(before, replacement) || utf8.Valid(after) != utf8.Valid(before)
}
