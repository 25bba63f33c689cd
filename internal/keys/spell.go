package keys

import (
	"crypto/sha256"
	"encoding"
	"encoding/hex"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unsafe"
)

// maxKeyBytes is the longest key, tenant or namespace that Redis sees in full.
const maxKeyBytes = 512

var escaper = strings.NewReplacer("%", "%25", ":", "%3A", "{", "%7B", "}", "%7D", "#", "%23")

// Escape keeps a user's text from passing for a separator, a hash tag or one of the library's own keys.
func Escape(part string) string {
	for i := range len(part) { // most keys have nothing to escape, which the Replacer is slow to find out
		switch part[i] {
		case '%', ':', '{', '}', '#':
			return escaper.Replace(part)
		}
	}
	return part
}

// Shorten replaces a long spelling with its hash.
func Shorten(spelled string) string {
	if len(spelled) <= maxKeyBytes {
		return spelled
	}
	sum := sha256.Sum256([]byte(spelled))
	return "#" + hex.EncodeToString(sum[:])
}

// Spelled is a key that is spelled already.
type Spelled string

// Join spells parts as a struct of as many strings is spelled.
func Join(parts ...string) Spelled {
	escaped := make([]string, len(parts))
	for i, part := range parts {
		escaped[i] = Escape(part)
	}
	return Spelled(strings.Join(escaped, ":"))
}

// Speller spells a cache's keys. Its result may share memory with the key.
type Speller[K comparable] func(K) (string, error)

// byAddress spells the value at p. Every value of a type has the same number of parts, so distinct values differ.
// It goes by address because reflection cannot call the methods of an unexported field.
type byAddress func(p unsafe.Pointer) (string, error)

// NewSpeller spells keys with custom, or by their type if that is nil.
func NewSpeller[K comparable](custom func(K) string) (Speller[K], error) {
	if custom != nil {
		return func(key K) (string, error) { return Escape(custom(key)), nil }, nil
	}
	// The usual keys are spelled without reflection, which would move each to the heap.
	t := reflect.TypeFor[K]()
	switch {
	case t.Kind() == reflect.String && t != reflect.TypeFor[Spelled]():
		return func(key K) (string, error) { return Escape(*(*string)(unsafe.Pointer(&key))), nil }, nil
	case reflect.Zero(t).CanInt() && t.Size() == 8:
		return func(key K) (string, error) { return strconv.FormatInt(*(*int64)(unsafe.Pointer(&key)), 10), nil }, nil
	}
	spell := compile(t)
	if spell == nil {
		return nil, fmt.Errorf("key type %v needs CacheOptions.Key", t)
	}
	return func(key K) (string, error) { return spell(unsafe.Pointer(&key)) }, nil
}

// compile returns nil for a type that has no spelling.
func compile(t reflect.Type) byAddress {
	plain := func(spell func(reflect.Value) string) byAddress {
		return func(p unsafe.Pointer) (string, error) { return spell(reflect.NewAt(t, p).Elem()), nil }
	}
	// An enum goes by its number even if it has a text: that is often the same for all unknown values.
	switch zero := reflect.Zero(t); {
	case t == reflect.TypeFor[Spelled]():
		return plain(reflect.Value.String)
	case t.Kind() == reflect.String:
		return func(p unsafe.Pointer) (string, error) { return Escape(*(*string)(p)), nil }
	case t.Kind() == reflect.Bool:
		return plain(func(v reflect.Value) string { return strconv.FormatBool(v.Bool()) })
	case zero.CanInt():
		return plain(func(v reflect.Value) string { return strconv.FormatInt(v.Int(), 10) })
	case zero.CanUint():
		return plain(func(v reflect.Value) string { return strconv.FormatUint(v.Uint(), 10) })
	case marshals(t):
		return func(p unsafe.Pointer) (string, error) { return marshalKey(reflect.NewAt(t, p)) }
	case t.Kind() == reflect.Array && t.Elem().Kind() == reflect.Uint8:
		return plain(func(v reflect.Value) string { return hex.EncodeToString(v.Bytes()) })
	case t.Kind() == reflect.Array || t.Kind() == reflect.Struct:
		return compileParts(t)
	}
	return nil
}

func compileParts(t reflect.Type) byAddress {
	var spellers []byAddress
	var offsets []uintptr
	for offset, part := range partsOf(t) {
		spell := compile(part)
		if spell == nil {
			return nil
		}
		spellers, offsets = append(spellers, spell), append(offsets, offset)
	}
	return func(p unsafe.Pointer) (_ string, err error) {
		parts := make([]string, len(spellers))
		for i, spell := range spellers {
			if parts[i], err = spell(unsafe.Add(p, offsets[i])); err != nil {
				return "", err
			}
		}
		return strings.Join(parts, ":"), nil
	}
}

// partsOf yields the offset and type of each element or field that == compares.
func partsOf(t reflect.Type) func(func(uintptr, reflect.Type) bool) {
	return func(yield func(uintptr, reflect.Type) bool) {
		switch t.Kind() {
		case reflect.Array:
			for i := 0; i < t.Len() && yield(uintptr(i)*t.Elem().Size(), t.Elem()); i++ {
			}
		case reflect.Struct:
			for field := range t.Fields() {
				if field.Name != "_" && field.Type.Size() > 0 && !yield(field.Offset, field.Type) {
					return
				}
			}
		}
	}
}

var textMarshaler = reflect.TypeFor[encoding.TextMarshaler]()

// marshals reports whether t has a text. A struct that embeds a time.Time inherits one that leaves out its other fields.
func marshals(t reflect.Type) bool {
	if t.Kind() == reflect.Struct && t.NumField() > 1 {
		for field := range t.Fields() {
			if field.Anonymous && (field.Type.Implements(textMarshaler) || reflect.PointerTo(field.Type).Implements(textMarshaler)) {
				return false
			}
		}
	}
	return t.Kind() == reflect.Pointer && t.Implements(textMarshaler) || reflect.PointerTo(t).Implements(textMarshaler)
}

func marshalKey(address reflect.Value) (string, error) {
	if address.Elem().Kind() == reflect.Pointer {
		if address = address.Elem(); address.IsNil() {
			return "", errors.New("it is a nil pointer")
		}
	}
	marshaler, _ := reflect.TypeAssert[encoding.TextMarshaler](address)
	text, err := marshaler.MarshalText()
	return Escape(string(text)), err
}

// Indirect reports whether equal values of t can name different things, because what they point to has changed.
// Local copies of such keys are found by their spelling.
func Indirect(t reflect.Type) bool {
	if t.Kind() == reflect.Pointer || t.Kind() == reflect.Interface {
		return true
	}
	if t.PkgPath() == "time" || t.PkgPath() == "net/netip" {
		return false // what these point to never changes
	}
	for _, part := range partsOf(t) {
		if Indirect(part) {
			return true
		}
	}
	return false
}

// HoldsTime reports whether a time.Time is part of the spelling of a t.
func HoldsTime(t reflect.Type) bool {
	if t == reflect.TypeFor[time.Time]() || t == reflect.TypeFor[*time.Time]() {
		return true
	}
	for _, part := range partsOf(t) {
		// A type with a text of its own chooses how to spell it, unless that text is the embedded time's.
		if HoldsTime(part) && (!marshals(t) || t.Kind() == reflect.Struct && t.Field(0).Anonymous) {
			return true
		}
	}
	return false
}
