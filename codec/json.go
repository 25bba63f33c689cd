package codec

import (
	"encoding/json"

	"github.com/nearcache/nearcache/internal/deep"
	"github.com/nearcache/nearcache/internal/jsonvalue"
)

// jsonCodec does what a cache does without a Codec.
type jsonCodec struct{}

func (jsonCodec) Marshal(v any) ([]byte, error)      { return jsonvalue.MarshalAny(deep.AddressOf(v)) }
func (jsonCodec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }
func (jsonCodec) DecodesPlainly() bool               { return true }
