package codec

import (
	"encoding/json"
	"reflect"

	"github.com/nearcache/nearcache/internal/jsonvalue"
)

// jsonCodec does what a cache does without a Codec.
type jsonCodec struct{}

func (jsonCodec) Marshal(v any) ([]byte, error)      { return jsonvalue.MarshalAny(addressOf(v)) }
func (jsonCodec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }
func (jsonCodec) DecodesPlainly() bool               { return true }

// addressOf points to a copy of v, so that an encoder finds marshalers with pointer receivers, as the decoder will.
func addressOf(v any) any {
	value := reflect.ValueOf(v)
	if !value.IsValid() || value.Kind() == reflect.Pointer {
		return v
	}
	pointer := reflect.New(value.Type())
	pointer.Elem().Set(value)
	return pointer.Interface()
}
