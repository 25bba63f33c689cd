package keys

import (
	"reflect"
	"strconv"
	"strings"
)

// Kind is how one part of a key is spelled. The words are stored in Redis.
type Kind string

const (
	KindString Kind = "string"
	KindInt    Kind = "int"
	KindBool   Kind = "bool"
	KindHex    Kind = "hex"
	KindText   Kind = "text"   // a TextMarshaler's
	KindCustom Kind = "custom" // what CacheOptions.Key returns
	KindAny    Kind = "any"    // any number of parts, known only at run time
)

// Part is one of the pieces of a key that colons divide.
type Part struct {
	Name string `json:"name,omitempty"` // the field's, in a struct
	Kind Kind   `json:"kind"`
}

// Shape is the parts of every key of a cache.
type Shape []Part

// ShapeOf describes what [NewSpeller] makes of the same argument.
func ShapeOf[K comparable](custom func(K) string) (shape Shape) {
	if custom != nil {
		return Shape{{Kind: KindCustom}}
	}
	for _, w := range layoutOf(reflect.TypeFor[K]()) {
		shape = append(shape, w.Part)
	}
	return shape
}

// Open reports whether keys may have any number of parts.
func (s Shape) Open() bool {
	for _, part := range s {
		if part.Kind == KindAny {
			return true
		}
	}
	return len(s) == 0
}

// String is, for example, "int" or "ID(int):Region(string)".
func (s Shape) String() string {
	parts := make([]string, len(s))
	for i, part := range s {
		if parts[i] = string(part.Kind); part.Name != "" {
			parts[i] = part.Name + "(" + parts[i] + ")"
		}
	}
	return strings.Join(parts, ":")
}

// Fits reports whether some key of this shape could be spelled so.
func (s Shape) Fits(spelled string) bool {
	parts := strings.Split(spelled, ":")
	if s.Open() || len(parts) != len(s) {
		return s.Open()
	}
	for i, text := range parts {
		if normal, ok := s[i].Kind.Normal(text); !ok || normal != text {
			return false
		}
	}
	return true
}

// Normal turns a part as a person may write it into the library's text, before escaping.
func (k Kind) Normal(text string) (normal string, ok bool) {
	switch k {
	case KindInt:
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			return strconv.FormatInt(n, 10), true
		}
		n, err := strconv.ParseUint(text, 10, 64)
		return strconv.FormatUint(n, 10), err == nil
	case KindBool:
		b, err := strconv.ParseBool(text)
		return strconv.FormatBool(b), err == nil
	case KindHex:
		text = strings.ToLower(strings.ReplaceAll(text, "-", "")) // as in a UUID
		return text, len(text)%2 == 0 && strings.Trim(text, "0123456789abcdef") == ""
	}
	return text, true
}
