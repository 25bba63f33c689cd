package jsonvalue

import (
	"encoding"
	"encoding/json"
	"reflect"
	"time"
)

// SparesInput reports whether decoding into a zero t neither changes nor keeps its input. encoding/json itself does
// neither, but hands parts of it to unmarshalers.
func SparesInput(t reflect.Type) bool { return sparesInput(t, map[reflect.Type]bool{}) }

func sparesInput(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] || t == reflect.TypeFor[time.Time]() {
		return true
	}
	seen[t] = true
	if p := reflect.PointerTo(t); p.Implements(reflect.TypeFor[json.Unmarshaler]()) || p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) {
		return false
	}
	switch t.Kind() {
	case reflect.Map:
		return sparesInput(t.Key(), seen) && sparesInput(t.Elem(), seen)
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return sparesInput(t.Elem(), seen)
	case reflect.Struct:
		for field := range t.Fields() {
			if !sparesInput(field.Type, seen) {
				return false
			}
		}
	}
	return true
}
