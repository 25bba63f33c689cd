package heapsize

import (
	"reflect"
	"strings"
	"unsafe"

	"github.com/nearcache/nearcache/internal/deep"
)

// layout is what a key's type holds. With it a key is read in place, where reflection would move it to the heap.
type layout struct {
	strings []uintptr // their offsets
	points  bool      // it has other references too
}

var layouts deep.PerType[*layout]

func layoutOf[K comparable]() *layout {
	return layouts.Get(reflect.TypeFor[K](), func(t reflect.Type) *layout {
		var l layout
		l.add(t, 0)
		return &l
	})
}

func (l *layout) add(t reflect.Type, at uintptr) {
	switch {
	case flat(t):
	case t.Kind() == reflect.String:
		l.strings = append(l.strings, at)
	case t.Kind() == reflect.Struct:
		for f := range t.Fields() {
			l.add(f.Type, at+f.Offset)
		}
	case t.Kind() == reflect.Array:
		for i := range uintptr(t.Len()) {
			l.add(t.Elem(), at+i*t.Elem().Size())
		}
	default:
		l.points = true
	}
}

// Trim returns key with its own copy of each string in it, since text cut from a request keeps the whole request
// alive. It follows no pointers.
func Trim[K comparable](key K) K {
	for _, at := range layoutOf[K]().strings {
		text := (*string)(unsafe.Add(unsafe.Pointer(&key), at))
		*text = strings.Clone(*text)
	}
	return key
}

// OfKey is Of for a key.
func OfKey[K comparable](key K) (bytes int64) {
	l := layoutOf[K]()
	if l.points {
		return Of(new(key))
	}
	for _, at := range l.strings {
		bytes += Allocation(int64(len(*(*string)(unsafe.Add(unsafe.Pointer(&key), at)))))
	}
	return bytes
}
