package counter

import (
	"encoding"
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"strconv"
	"strings"
	"unsafe"

	"github.com/nearcache/nearcache/internal/keys"
)

const maxKeyBytes = 8 << 10

// weight is what a key counts for in a bound, as in prelude.lua.
func weight(spelled string) int { return 1 + len(spelled)/256 }

// spelling turns a key into text and back, since the instance that saves a key may never have seen it.
type spelling[K comparable] struct {
	spell keys.Speller[K]
	parts []part
}

// part is a piece of a key that is spelled as one word. It is reached by address, because reflection cannot set an
// unexported field.
type part struct {
	offset uintptr
	typ    reflect.Type
	parse  func(string, reflect.Value) error
}

func newSpelling[K comparable]() (spelling[K], error) {
	parts, err := appendParts(nil, reflect.TypeFor[K](), 0)
	if err != nil {
		return spelling[K]{}, fmt.Errorf("key type %v: %w", reflect.TypeFor[K](), err)
	}
	spell, err := keys.NewSpeller[K](nil)
	return spelling[K]{spell, parts}, err
}

// own returns a key's spelling, and an equal key that shares no memory with it.
func (s spelling[K]) own(lent K) (key K, spelled string, err error) {
	if spelled, err = s.spell(lent); err != nil {
		return key, "", fmt.Errorf("cannot spell a key: %w", err)
	}
	if len(spelled) > maxKeyBytes {
		return key, "", fmt.Errorf("a key takes %d bytes, and the most is %d", len(spelled), maxKeyBytes)
	}
	spelled = strings.Clone(spelled)
	if key, err = s.parse(spelled); err == nil && key != lent {
		err = errors.New("it comes back as another; a time, for one, must be in UTC")
	}
	if err != nil {
		return key, "", fmt.Errorf("cannot read back the key %q: %w", spelled, err)
	}
	return key, spelled, nil
}

// read takes only a key's own spelling, so that two of a batch's keys are never read as one.
func (s spelling[K]) read(spelled string) (K, error) {
	key, err := s.parse(spelled)
	if err != nil {
		return key, err
	}
	again, err := s.spell(key)
	if err == nil && again != spelled {
		err = fmt.Errorf("it reads as %q", again)
	}
	return key, err
}

func (s spelling[K]) parse(spelled string) (key K, err error) {
	words := strings.Split(spelled, ":")
	if len(words) != max(len(s.parts), 1) {
		return key, fmt.Errorf("it has %d parts, want %d", len(words), len(s.parts))
	}
	for i, p := range s.parts {
		word, err := url.PathUnescape(words[i])
		if err == nil {
			err = p.parse(word, reflect.NewAt(p.typ, unsafe.Add(unsafe.Pointer(&key), p.offset)).Elem())
		}
		if err != nil {
			return key, err
		}
	}
	return key, nil
}

// appendParts takes a type apart as package keys does. own refuses any key on which the two would differ.
func appendParts(parts []part, t reflect.Type, offset uintptr) (_ []part, err error) {
	p := part{offset: offset, typ: t}
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.String:
		p.parse = func(word string, v reflect.Value) error { v.SetString(word); return nil }
	case t.Kind() == reflect.Bool:
		p.parse = func(word string, v reflect.Value) error { v.SetBool(word == "true"); return nil }
	case zero.CanInt():
		p.parse = func(word string, v reflect.Value) error {
			n, err := strconv.ParseInt(word, 10, t.Bits())
			v.SetInt(n)
			return err
		}
	case zero.CanUint():
		p.parse = func(word string, v reflect.Value) error {
			n, err := strconv.ParseUint(word, 10, t.Bits())
			v.SetUint(n)
			return err
		}
	case hasText(t) && !hasMethods[encoding.TextUnmarshaler](t):
		return nil, fmt.Errorf("a %v cannot be read back from Redis: it has MarshalText, and needs UnmarshalText", t)
	case hasText(t):
		p.parse = func(word string, v reflect.Value) error {
			return v.Addr().Interface().(encoding.TextUnmarshaler).UnmarshalText([]byte(word))
		}
	case t.Kind() == reflect.Array && t.Elem().Kind() == reflect.Uint8:
		p.parse = func(word string, v reflect.Value) error {
			bytes, err := hex.DecodeString(word)
			copy(v.Bytes(), bytes)
			return err
		}
	case t.Kind() == reflect.Array:
		for i := 0; i < t.Len() && err == nil; i++ {
			parts, err = appendParts(parts, t.Elem(), offset+uintptr(i)*t.Elem().Size())
		}
		return parts, err
	case t.Kind() == reflect.Struct:
		for field := range t.Fields() {
			if err == nil && field.Name != "_" && field.Type.Size() > 0 {
				parts, err = appendParts(parts, field.Type, offset+field.Offset)
			}
		}
		return parts, err
	default:
		return nil, fmt.Errorf("a %v cannot be read back from Redis: use strings, integers, bools, "+
			"types with MarshalText and UnmarshalText, and arrays and structs of those", t)
	}
	return append(parts, p), nil
}

// hasText is false for a struct that inherits its text and has other fields, which is spelled field by field.
func hasText(t reflect.Type) bool {
	if t.Kind() == reflect.Struct && t.NumField() > 1 {
		for field := range t.Fields() {
			if field.Anonymous && hasMethods[encoding.TextMarshaler](field.Type) {
				return false
			}
		}
	}
	return hasMethods[encoding.TextMarshaler](t)
}

func hasMethods[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}
