// Package protobuf is a codec for generated protobuf messages. It is apart from package codec so that only its users
// link protobuf.
package protobuf

import (
	"bytes"
	"fmt"
	"reflect"

	"google.golang.org/protobuf/proto"

	"github.com/nearcache/nearcache/internal/value"
	"github.com/nearcache/nearcache/tiered"
)

// Codec stores a message in protobuf's wire format, unknown fields and extensions included. The cache's value type is
// a pointer to a generated message, such as *pb.Product. A nil message comes back nil, and an empty one empty.
func Codec() tiered.Codec { return codec{} }

type codec struct{}

// nilMessage is the tag of field 0, with which no message starts. An empty message is no bytes at all.
var nilMessage = []byte{0}

func (codec) DecodesPlainly() bool { return true }

func (codec) Format() string { return "protobuf" }

func (codec) Marshal(v any) ([]byte, error) {
	given := reflect.ValueOf(v)
	if !given.IsValid() || !isMessage(given.Type()) {
		return nil, fmt.Errorf("protobuf: cannot encode a %T: want a pointer to a generated message", v)
	}
	if given.IsNil() {
		return bytes.Clone(nilMessage), nil
	}
	m := v.(proto.Message)
	if err := checkNesting(m.ProtoReflect()); err != nil {
		return nil, fmt.Errorf("protobuf: cannot encode a %T: %w", v, err)
	}
	return proto.MarshalOptions{Deterministic: true}.Marshal(m)
}

func (codec) Unmarshal(data []byte, v any) error {
	target := reflect.ValueOf(v)
	if target.Kind() != reflect.Pointer || target.IsNil() || !isMessage(target.Type().Elem()) {
		return fmt.Errorf("protobuf: cannot decode into a %T: the cache's value type must be a pointer to a generated message", v)
	}
	if target = target.Elem(); bytes.Equal(data, nilMessage) {
		target.SetZero()
		return nil
	}
	m := reflect.New(target.Type().Elem())
	// A lazy field would grow after the copy was measured, and change while it is shared.
	if err := (proto.UnmarshalOptions{NoLazyDecoding: true}).Unmarshal(data, m.Interface().(proto.Message)); err != nil {
		return err
	}
	target.Set(m)
	return nil
}

var messages value.PerType[bool]

// isMessage is false of a dynamic message, and of a struct that embeds a message: their zero values cannot decode.
func isMessage(t reflect.Type) bool {
	return messages.Get(t, func(t reflect.Type) bool {
		return t.Kind() == reflect.Pointer && t.Implements(reflect.TypeFor[proto.Message]()) && value.PlanOf(t.Elem()).Message
	})
}
