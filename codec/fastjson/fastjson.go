// Package fastjson is the default codec with a faster decoder, github.com/goccy/go-json. It is apart from package codec
// so that only its users link that.
package fastjson

import (
	"fmt"

	gojson "github.com/goccy/go-json"

	"github.com/nearcache/nearcache/internal/deep"
	"github.com/nearcache/nearcache/internal/jsonvalue"
	"github.com/nearcache/nearcache/tiered"
)

// Codec writes the default codec's bytes, and decodes them faster, so a fleet can switch either way with no new Schema.
// docs/codecs.md lists where its decoder differs from encoding/json.
func Codec() tiered.Codec { return codec{} }

type codec struct{}

func (codec) DecodesPlainly() bool { return true }

// CopiesInput spares the cache a copy of its own. It promises that no value points into data, which the cache uses again.
func (codec) CopiesInput() bool { return true }

func (codec) Marshal(v any) ([]byte, error) { return jsonvalue.MarshalAny(deep.AddressOf(v)) }

func (codec) Unmarshal(data []byte, v any) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("fastjson: decoding a %T panicked: %v", v, cause)
		}
	}()
	return gojson.Unmarshal(data, v)
}
