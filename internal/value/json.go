package value

import (
	"bytes"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"unicode/utf8"
)

// JSON is a cache's default codec: the bytes and meanings of encoding/json, less the values that it would damage or
// overflow the stack on, and with each json.RawMessage as it was.
type JSON struct{}

// Marshal encodes a value, or what it points to.
func (JSON) Marshal(v any) ([]byte, error) {
	v = AddressOf(v)
	if err := encoder.Check(reflect.ValueOf(v)); err != nil {
		return nil, fmt.Errorf("json: %w", err)
	}
	return marshalWithRaws(v)
}

// Unmarshal decodes into what v points to.
func (JSON) Unmarshal(data []byte, v any) error { return UnmarshalJSON(data, v, decodeJSON) }

// CopiesInput spares the cache a copy of its own. It promises that no value points into data, which the cache uses again.
func (JSON) CopiesInput() bool { return true }

// DecodesPlainly is for [IsPlain].
func (JSON) DecodesPlainly() bool { return true }

// Format is for [FormatOf].
func (JSON) Format() string { return "json" }

var encoder = Encoder{Tag: "json", Delegates: marshals}

func marshalUndamaged(v any) ([]byte, error) {
	data, err := json.Marshal(v)
	if err != nil || !suspect(data) {
		return data, err
	}
	if where, found := findDamage(reflect.ValueOf(v)); found {
		return nil, fmt.Errorf("json: value%s holds invalid UTF-8, which JSON would replace: use []byte, or another codec", where)
	}
	return data, nil
}

// decodedParts lists the plans that a JSON decoder can come to.
func (p *Plan) decodedParts() []*Plan {
	return p.reach(func(from *Plan, f *Field) bool {
		return f == nil || f.Visible("json") && !unmarshalsJSON(reflect.PointerTo(from.Type))
	})
}

// sparesInput reports whether decoding JSON into a zero value neither changes nor keeps the input. A decoder itself
// does neither, but hands parts of it to unmarshalers.
func (p *Plan) sparesInput() bool {
	return !slices.ContainsFunc(p.decodedParts(), func(p *Plan) bool {
		return p.Type != timeType && unmarshalsJSON(reflect.PointerTo(p.Type))
	})
}

// MayKeepText reports whether a JSON decoder may call an UnmarshalText whose value has room to keep the argument.
func (p *Plan) MayKeepText() bool {
	keeps := func(p *Plan) bool {
		return len(p.refs) > 0 && !p.frozen && implements[encoding.TextUnmarshaler](reflect.PointerTo(p.Type))
	}
	return slices.ContainsFunc(p.decodedParts(), func(p *Plan) bool {
		return keeps(p) && !implements[json.Unmarshaler](reflect.PointerTo(p.Type)) || p.key != nil && keeps(p.key)
	})
}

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
		for _, f := range encoder.views.Get(v.Type(), encoder.view).visible {
			if where, found := findDamage(v.Field(f.Index[0])); found {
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
