package keys

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"github.com/nearcache/nearcache/internal/value"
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
	l := layoutOf(t)
	if slices.ContainsFunc(l, func(w word) bool { return w.Kind == "" }) {
		return nil, fmt.Errorf("key type %v needs CacheOptions.Key", t)
	}
	return func(key K) (string, error) { return l.spell(unsafe.Pointer(&key)) }, nil
}

// NewParser returns the inverse of NewSpeller(nil), or says why K has none.
func NewParser[K comparable]() (func(spelled string) (K, error), error) {
	l := layoutOf(reflect.TypeFor[K]())
	for _, w := range l {
		if err := w.readable(); err != nil {
			return nil, err
		}
	}
	return func(spelled string) (key K, err error) {
		err = l.parse(spelled, unsafe.Pointer(&key))
		return key, err
	}, nil
}

// Indirect reports whether equal values of t can name different things, because what they point to has changed.
// Local copies of such keys are found by their spelling.
func Indirect(t reflect.Type) bool { return value.PlanOf(t).Mutable() }

// HoldsTime reports whether a time.Time, with its zone, is part of the spelling of a t.
func HoldsTime(t reflect.Type) bool { return slices.ContainsFunc(layoutOf(t), word.isTime) }
