package value

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"github.com/nearcache/nearcache/internal/run/guard"
)

// A json.RawMessage is bytes, but encoding/json compacts and escapes it, trims it, and turns nil into null. So while
// that package works, a string stands in for each one, and the bytes are spliced into the text as they are.
//
// Those that a decoder would not hand back as they were go between two rawMarks, after a byte that says how to read
// them. All of that is white space, so the text stays JSON to any other reader, unless the bytes themselves are none.
const (
	rawMark     = "\r\r\t" // encoding/json never writes it, and no end of it is also a beginning
	rawVerbatim = ' '
	rawNil      = '\t'
	rawBase64   = '!'
)

// standIn begins the string that stands in for a raw message. No user can know it, and it is never stored.
var standIn = `"` + rand.Text()

func standInFor(i int) []byte { return []byte(standIn + strconv.Itoa(i) + `"`) }

// rawWays is the plans that lead to a raw message.
type rawWays struct{ ways, raws map[*Plan]bool }

var rawWaysOf PerType[rawWays]

func findRawWays(t reflect.Type) rawWays {
	p, raws := PlanOf(t), map[*Plan]bool{}
	for _, part := range p.reach(mayHoldRaw) {
		raws[part] = part.isRaw()
	}
	return rawWays{p.waysTo(func(p *Plan) bool { return raws[p] }, mayHoldRaw), raws}
}

func mayHoldRaw(from *Plan, f *Field) bool {
	return f == nil || (!from.encodes || !from.guarded) && (f.Visible("json") || from.encodes && f.Plan.isBytes())
}

// isRaw also knows the likes of json.RawMessage, such as GORM's datatypes.JSON, by trying their methods.
func (p *Plan) isRaw() (is bool) {
	if !p.isBytes() {
		return false
	}
	const text = `"a b"`
	probe := reflect.New(p.Type)
	codec, ok := reflect.TypeAssert[interface {
		json.Marshaler
		json.Unmarshaler
	}](probe)
	_ = guard.Call("UnmarshalJSON", func() { // one that panics is no raw message
		if ok && codec.UnmarshalJSON([]byte(text)) == nil && string(probe.Elem().Bytes()) == text {
			back, _ := codec.MarshalJSON()
			is = string(back) == text
		}
	})
	return is
}

// swap changes the raw messages of the value at an address, and copies whatever leads to one. It goes inside a struct
// that encodes itself only if asked to.
func (r rawWays) swap(p *Plan, at unsafe.Pointer, inside bool, change func(raw []byte, f *Field) []byte) {
	rewriteAt(p, at, func(s place) bool {
		if s.field != nil && (!mayHoldRaw(s.owner, s.field) || s.owner.encodes && !inside) {
			return false
		}
		if r.raws[s.plan] {
			*(*[]byte)(s.at) = change(*(*[]byte)(s.at), s.field)
		}
		return r.ways[s.plan] && !r.raws[s.plan]
	})
}

// marshalWithRaws takes a pointer, or nil.
func marshalWithRaws(v any) ([]byte, error) {
	var r rawWays
	if v != nil {
		r = rawWaysOf.Get(reflect.TypeOf(v), findRawWays)
	}
	if len(r.ways) == 0 {
		return marshalUndamaged(v)
	}
	// A type's own marshaler usually passes its raw messages on. One that reads them must get the real ones.
	if data, complete, _ := r.marshal(v, true); complete {
		return data, nil
	}
	data, _, err := r.marshal(v, false)
	return data, err
}

// marshal reports whether every stand-in turned up in the text.
func (r rawWays) marshal(v any, inside bool) (data []byte, complete bool, err error) {
	var raws [][]byte
	p, at := planFor[any]().unbox(unsafe.Pointer(&v)) // a pointer, so that is a place in v itself
	r.swap(p, at, inside, func(raw []byte, f *Field) []byte {
		if f != nil && (len(raw) == 0 && f.hasOption("omitempty") || raw == nil && f.hasOption("omitzero")) {
			return raw
		}
		raws = append(raws, raw)
		return standInFor(len(raws) - 1)
	})
	text, err := marshalUndamaged(v)
	if err != nil {
		return nil, false, err
	}
	pieces, found := bytes.Split(text, []byte(standIn)), make([]bool, len(raws))
	data = slices.Clone(pieces[0])
	for _, piece := range pieces[1:] {
		digits, rest, _ := bytes.Cut(piece, []byte(`"`))
		if i, err := strconv.Atoi(string(digits)); err == nil && i < len(raws) {
			data, found[i] = append(appendRaw(data, raws[i]), rest...), true
		}
	}
	return data, !slices.Contains(found, false), nil
}

func (f *Field) hasOption(option string) bool {
	return slices.Contains(strings.Split(f.Tag.Get("json"), ",")[1:], option)
}

func appendRaw(data, raw []byte) []byte {
	kind := byte(rawVerbatim)
	switch {
	case raw == nil:
		kind, raw = rawNil, []byte("null")
	case !json.Valid(raw) || bytes.Contains(raw, []byte(rawMark)):
		kind, raw = rawBase64, base64.StdEncoding.AppendEncode(nil, raw)
	case len(bytes.TrimSpace(raw)) == len(raw) && string(raw) != "null": // null would leave a pointer to it nil
		return append(data, raw...)
	}
	return append(append(append(append(data, rawMark...), kind), raw...), rawMark...)
}

// readRaw undoes appendRaw, for what lies between two marks.
func readRaw(marked []byte) (raw []byte, ok bool) {
	switch {
	case len(marked) == 0:
		return nil, false
	case marked[0] == rawBase64:
		raw, err := base64.StdEncoding.AppendDecode([]byte{}, marked[1:])
		return raw, err == nil
	case marked[0] == rawNil:
		return nil, string(marked[1:]) == "null"
	}
	return bytes.Clone(marked[1:]), marked[0] == rawVerbatim
}

// UnmarshalJSON decodes what [JSON] has encoded, with any decoder of JSON.
func UnmarshalJSON(data []byte, v any, unmarshal func([]byte, any) error) error {
	into := reflect.ValueOf(v)
	if !bytes.Contains(data, []byte(rawMark)) || into.Kind() != reflect.Pointer || into.IsNil() {
		return unmarshal(data, v)
	}
	pieces := bytes.Split(data, []byte(rawMark))
	raws := map[string][]byte{} // by their stand-ins
	for i := 1; i < len(pieces)-1; i += 2 {
		if raw, ok := readRaw(pieces[i]); ok {
			raws[string(standInFor(i))] = raw
		}
	}
	// A stand-in must not stay in a value. If the type has changed, so that one lands outside a raw message, the text is
	// decoded again without that one.
	for len(raws) > 0 {
		landed := unmarshalWithRaws(pieces, raws, into, unmarshal)
		if len(landed) == len(raws) {
			return nil
		}
		into.Elem().SetZero()
		raws = landed
	}
	return unmarshal(data, v)
}

// unmarshalWithRaws returns those of raws that it has put in their places.
func unmarshalWithRaws(pieces [][]byte, raws map[string][]byte, into reflect.Value, unmarshal func([]byte, any) error) map[string][]byte {
	pieces = slices.Clone(pieces)
	for i := 1; i < len(pieces); i += 2 {
		if _, ok := raws[string(standInFor(i))]; ok {
			pieces[i] = standInFor(i)
		}
	}
	if unmarshal(bytes.Join(pieces, nil), into.Interface()) != nil {
		return nil
	}
	landed, t := map[string][]byte{}, into.Type().Elem()
	rawWaysOf.Get(t, findRawWays).swap(PlanOf(t), into.UnsafePointer(), true, func(held []byte, _ *Field) []byte {
		raw, ok := raws[string(held)]
		if !ok {
			return held
		}
		landed[string(held)] = raw
		return raw
	})
	return landed
}
