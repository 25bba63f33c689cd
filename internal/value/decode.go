package value

import (
	"bytes"
	"encoding"
	"encoding/json"
	"reflect"
	"regexp"
	"slices"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

// JSON means what encoding/json says, but the v2 engine decodes it several times faster. So the engine goes first, and
// is strict: it refuses what the two might read differently, none of which an encoder usually writes. encoding/json then
// has the last word, which also keeps its errors.
var strictV1 = jsonv2.JoinOptions(
	jsonv1.DefaultOptionsV1(),
	jsonv1.ReportErrorsWithLegacySemantics(false), // which would read the text twice, to leave a value alone if it is bad
	jsonv1.StringifyWithLegacySemantics(false),
	jsontext.AllowDuplicateNames(false), // which would also turn off the quick way into an any
	jsontext.AllowInvalidUTF8(false),
)

// decoding is how JSON is decoded into one type.
type decoding struct{ byV2, sparesInput bool }

var decodings PerType[decoding]

func findDecoding(t reflect.Type) decoding {
	p := PlanOf(t)
	return decoding{!slices.ContainsFunc(p.decodedParts(), (*Plan).needsV1), p.sparesInput()}
}

// input returns the bytes for one decoder. Users' unmarshalers may change or keep them.
func (d decoding) input(data []byte) []byte {
	if d.sparesInput {
		return data
	}
	return bytes.Clone(data)
}

// decodeJSON is json.Unmarshal, but neither changes nor keeps data.
func decodeJSON(data []byte, v any) error {
	into := reflect.ValueOf(v)
	if into.Kind() != reflect.Pointer || into.IsNil() || !into.Elem().IsZero() {
		return json.Unmarshal(bytes.Clone(data), v) // a failed try could not be undone
	}
	d := decodings.Get(into.Type().Elem(), findDecoding)
	if d.byV2 {
		if jsonv2.Unmarshal(d.input(data), v, strictV1) == nil {
			return nil
		}
		into.Elem().SetZero()
	}
	return json.Unmarshal(d.input(data), v)
}

// needsV1 reports whether the engine would read a type in another way than encoding/json, or always refuse it.
func (p *Plan) needsV1() bool {
	pointer, named := reflect.PointerTo(p.Type), p.Type.Name() != ""
	switch {
	case p.Type == reflect.TypeFor[json.Number](), implements[jsonv2.UnmarshalerFrom](pointer):
		return true // each is known to only one of the two
	case unmarshalsJSON(pointer):
		return !named // encoding/json misses the methods that a struct with no name embeds
	case p.Kind == reflect.Pointer:
		return named // and those behind a pointer type with a name
	case p.Kind == reflect.Map:
		return !p.key.isPlainKey()
	case p.Kind == reflect.Struct:
		return slices.ContainsFunc(p.Fields, (*Field).needsV1) || jsonv2.Unmarshal([]byte("{}"), reflect.New(p.Type).Interface(), strictV1) != nil
	}
	return false
}

// isPlainKey is false of the keys that only the engine takes, such as floats. Of a key's two unmarshalers, each decoder
// would call another.
func (p *Plan) isPlainKey() bool {
	if pointer := reflect.PointerTo(p.Type); implements[encoding.TextUnmarshaler](pointer) {
		return !implements[json.Unmarshaler](pointer)
	}
	return p.Kind == reflect.String || reflect.Int <= p.Kind && p.Kind <= reflect.Uintptr
}

// plainTag matches a name that encoding/json accepts, and options that mean no more to the engine.
var plainTag = regexp.MustCompile(`^[\pL\p{Nd} !#$%&()*+\-./:;<=>?@\[\]^_{|}~]*(,(omitempty|omitzero|string|inline))*$`)

func (f *Field) needsV1() bool {
	t := pointee(f.Type)
	switch {
	case !f.Visible("json"):
		return false
	case !plainTag.MatchString(f.Tag.Get("json")), !f.IsExported() && t != f.Type:
		return true
	}
	number := reflect.Int <= t.Kind() && t.Kind() <= reflect.Float64 && !unmarshalsJSON(reflect.PointerTo(t))
	return f.hasOption("string") && !number
}
