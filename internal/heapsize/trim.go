package heapsize

import (
	"reflect"
	"strings"
)

// Trim returns key with its own copy of each string in it, since text cut from a request keeps the whole request
// alive. It follows no pointers.
func Trim[K comparable](key K) K {
	trim(reflect.ValueOf(&key).Elem())
	return key
}

func trim(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		text := (*string)(v.Addr().UnsafePointer()) // SetString would refuse an unexported field
		*text = strings.Clone(*text)
	case reflect.Struct:
		for i := range v.NumField() {
			trim(v.Field(i))
		}
	case reflect.Array:
		if !shapeOf(v.Type()).flat {
			for i := range v.Len() {
				trim(v.Index(i))
			}
		}
	}
}
