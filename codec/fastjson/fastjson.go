// Package fastjson is the default codec with a faster decoder, github.com/goccy/go-json. It is apart from package codec
// so that only its users link that.
package fastjson

import (
	"fmt"
	"reflect"

	gojson "github.com/goccy/go-json"

	"github.com/nearcache/nearcache/internal/value"
	"github.com/nearcache/nearcache/tiered"
)

// Codec writes the default codec's bytes, and decodes them faster, so a fleet can switch either way with no new Schema.
// codec/README.md lists where its decoder differs from encoding/json.
func Codec() tiered.Codec { return codec{} }

type codec struct{ value.JSON }

func (codec) Unmarshal(data []byte, v any) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("fastjson: decoding a %T panicked: %v", v, cause)
		}
	}()
	// go-json gives UnmarshalText a part of a pooled buffer, which the next decoding overwrites.
	if v != nil && keepsText.Get(reflect.TypeOf(v), mayKeepText) {
		return value.JSON{}.Unmarshal(data, v)
	}
	return value.UnmarshalJSON(data, v, gojson.Unmarshal)
}

var keepsText value.PerType[bool]

func mayKeepText(t reflect.Type) bool { return value.PlanOf(t).MayKeepText() }
