package codec

import (
	"fmt"
	"reflect"

	"github.com/nearcache/nearcache/tiered"
)

// Bytes stores a []byte or a string as it is. Named types of either work too. A nil slice comes back empty.
func Bytes() tiered.Codec { return raw{} }

type raw struct{}

func (raw) Marshal(v any) ([]byte, error) {
	switch value := reflect.ValueOf(v); {
	case value.Kind() == reflect.String:
		return []byte(value.String()), nil
	case isBytes(value):
		return value.Bytes(), nil
	}
	return nil, fmt.Errorf("codec: Bytes cannot encode a %T: want []byte or string", v)
}

func (raw) Unmarshal(data []byte, v any) error {
	switch target := reflect.Indirect(reflect.ValueOf(v)); {
	case target.CanSet() && target.Kind() == reflect.String:
		target.SetString(string(data))
	case target.CanSet() && isBytes(target):
		// Without spare capacity, one caller's append cannot write over another's.
		target.SetBytes(data[:len(data):len(data)])
	default:
		return fmt.Errorf("codec: Bytes cannot decode into a %T: want *[]byte or *string", v)
	}
	return nil
}

func (raw) DecodesPlainly() bool { return true }

func (raw) Format() string { return "bytes" }

func isBytes(v reflect.Value) bool {
	return v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8
}
