package value

import (
	"bytes"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"net"
	"net/netip"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"pgregory.net/rapid"
)

// These record which method was called, and with what.
type (
	byJSON   struct{ Got string }
	byText   struct{ Got string }
	byBoth   string
	byNumber int
	byStream struct{ Got string }
	textList []string
	octet    uint8
)

func (b *byJSON) UnmarshalJSON(data []byte) error   { b.Got = "json " + string(data); return nil }
func (b *byText) UnmarshalText(text []byte) error   { b.Got = "text " + string(text); return nil }
func (b byText) MarshalText() ([]byte, error)       { return []byte(b.Got), nil }
func (b *byBoth) UnmarshalJSON(data []byte) error   { *b = byBoth("json " + string(data)); return nil }
func (b *byBoth) UnmarshalText(text []byte) error   { *b = byBoth("text " + string(text)); return nil }
func (b *byNumber) UnmarshalJSON(data []byte) error { *b = byNumber(len(data)); return nil }
func (l *textList) UnmarshalText(text []byte) error { *l = textList{string(text)}; return nil }
func (b *byStream) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	b.Got = "stream"
	return d.SkipValue()
}

type (
	Left         struct{ A, B int }
	Right        struct{ B, C string }
	namedPointer *byJSON
)

// ordinary has what models are made of, under short names that a fuzzer can find.
type ordinary struct {
	Left `json:",inline"`
	*Right
	embedded
	D  [2]uint8
	E  any
	F  float32
	G  []byte
	H  map[string]*ordinary
	I  map[int8]bool
	J  byJSON
	K  map[byText]byText
	L  []ordinary
	M  sql.NullString
	N  time.Duration
	O  **string
	P  *big.Int
	Q  int64    `json:",string"`
	R  *float64 `json:",omitempty,string"`
	T  time.Time
	U  uint64
	V  netip.Addr
	W  fmt.Stringer
	X  struct{}
	Y  func() `json:"-"`
	Z  []any  `json:"é,omitzero"`
	Ks string
	KS string
	mu sync.Mutex //nolint:unused // a decoder must pass it by
}

// decodesAsEncodingJSON holds the codec to encoding/json's value and to its error.
func decodesAsEncodingJSON(t rapid.TB, typ reflect.Type, data []byte) {
	got, want := reflect.New(typ).Interface(), reflect.New(typ).Interface()
	gotErr, wantErr := decodeJSON(data, got), json.Unmarshal(data, want)
	if _, badTime := errors.AsType[*time.ParseError](wantErr); badTime && gotErr == nil && bytes.Contains(data, []byte(`\u`)) {
		return // the one difference: a time may be spelled with escapes
	}
	if fmt.Sprint(gotErr) != fmt.Sprint(wantErr) || !reflect.DeepEqual(got, want) {
		t.Fatalf("%q as a %v:\n got %+v, %v\nwant %+v, %v", data, typ, got, gotErr, want, wantErr)
	}
}

func FuzzAgainstEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		`{"A":-9007199254740993,"B":1,"C":"é\u00e9\ud83d\ude00","Name":"<>","D":[1,2,3],"E":{"a":[1e3,null,"x",{},[]]},"F":1.0000001}`,
		`{"G":"AQI=","H":{"a":{"C":"\n"},"b":null},"I":{"-1":true},"J":[1, 2],"K":{"a":"\t"},"L":[{"a":1},{}],"M":{"Valid":true}}`,
		`{"N":5,"O":"o","P":123456789012345678901234567890,"Q":"7","R":"-0.5","T":"2026-01-01T00:00:00.5+05:30","U":18446744073709551615}`,
		`{"V":"10.0.0.1","W":null,"X":{"a":1},"Y":"y","É":[],"Ks":"a","KS":"b"}`, `{"kſ":"a"}`, `{"G":[1,2]}`, `{"Q":"+1"}`, `{"R":"NaN"}`,
		`{"L":[{"A":1}],"L":[{"C":""}]}`, `{"C":"\ud83d"}`, "\"caf\xe9\"", `[1,2.0,1e2]`, `[1e999]`, `null`, ``, ` 01`, `{"A":1}x`, `{"A":1,"F":""}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, v := range []any{new(ordinary), new(*ordinary), new(any), new(map[string]string), new([]int), new([]float64), new(string)} {
			decodesAsEncodingJSON(t, reflect.TypeOf(v).Elem(), data)
		}
	})
}

func typesOf(values ...any) (types []reflect.Type) {
	for _, v := range values {
		types = append(types, reflect.TypeOf(v))
	}
	return types
}

var (
	leafTypes = append(typesOf(0, "", true, 0.5, float32(0), int8(0), uint64(0), octet(0), []byte{}, time.Time{}, time.Second, json.Number(""),
		json.RawMessage{}, big.Int{}, net.IP{}, netip.Addr{}, sql.NullInt64{}, byJSON{}, byText{}, byBoth(""), byNumber(0), byStream{}, textList{},
		namedPointer(nil), struct{ byJSON }{}, struct{ *embedded }{}, struct{ Mu *sync.Mutex }{}, Left{}), reflect.TypeFor[any](), errorType)
	keyTypes = typesOf("", 0, uint8(0), byText{}, byBoth(""), byNumber(0), time.Second, 0.5, true, json.Number(""))
	tags     = []string{"", "", "", "a", "A", "k", "a_b", "-", "-,", "€", "a'b", "'a'", ",omitempty", ",omitzero", ",string", ",string", ",inline",
		",embed", ",case:strict", ",format:hex", ",String"}
	names   = []string{"A", "B", "C", "a", "k", "K", "\u212a", "ab", "a_b", "-", "€", "Left", "Got", "Name", "1", "-1", "+1", "01", "1.5", "true"}
	scalars = []string{`null`, `true`, `0`, `-0`, `1`, `-1`, `300`, `1.5`, `1e2`, `1e40`, `""`, `"a"`, `"1"`, `"+1"`, `"1.5"`, `"null"`, `"true"`, `"\"a\""`,
		`"AQ=="`, `"A\nQ=="`, `"00"`, `"::1"`, `"2026-01-02T03:04:05Z"`, `"2026-01-02T3:04:05,5+24:00"`, `"\ud83d"`, "\"\xe9\"", `[]`, `{}`}
)

func drawType(t *rapid.T, depth int) reflect.Type {
	switch kind := rapid.IntRange(0, 7).Draw(t, "kind"); {
	case depth == 0 || kind == 0:
		return rapid.SampledFrom(leafTypes).Draw(t, "leaf")
	case kind == 1:
		return reflect.PointerTo(drawType(t, depth-1))
	case kind == 2:
		return reflect.SliceOf(drawType(t, depth-1))
	case kind == 3:
		return reflect.ArrayOf(2, drawType(t, depth-1))
	case kind == 4:
		return reflect.MapOf(rapid.SampledFrom(keyTypes).Draw(t, "key"), drawType(t, depth-1))
	}
	fields := make([]reflect.StructField, rapid.IntRange(1, 3).Draw(t, "fields"))
	for i := range fields {
		f := reflect.StructField{Name: names[i], Type: drawType(t, rapid.IntRange(0, depth-1).Draw(t, "depth"))}
		f.Tag = reflect.StructTag(fmt.Sprintf("json:%q", rapid.SampledFrom(tags).Draw(t, "tag")))
		f.Anonymous = f.Type.Kind() == reflect.Struct && reflect.PointerTo(f.Type).NumMethod() == 0 && rapid.Bool().Draw(t, "embedded")
		fields[i] = f
	}
	return reflect.StructOf(fields)
}

// drawText draws JSON that has roughly the shape of a type.
func drawText(t *rapid.T, typ reflect.Type) string {
	var parts []string
	member := func(name string, of reflect.Type) { parts = append(parts, `"`+name+`":`+drawText(t, of)) }
	switch kind := typ.Kind(); {
	case rapid.IntRange(0, 9).Draw(t, "stray") == 5:
	case kind == reflect.Pointer:
		return drawText(t, typ.Elem())
	case kind == reflect.Slice, kind == reflect.Array:
		for range rapid.IntRange(1, 3).Draw(t, "length") {
			parts = append(parts, drawText(t, typ.Elem()))
		}
		return "[" + strings.Join(parts, ",") + "]"
	case kind == reflect.Map:
		for _, name := range rapid.SliceOfN(rapid.SampledFrom(names), 1, 2).Draw(t, "keys") {
			member(name, typ.Elem())
		}
		return "{" + strings.Join(parts, ",") + "}"
	case kind == reflect.Struct && typ != timeType:
		for _, f := range reflect.VisibleFields(typ) {
			tagged, _, _ := strings.Cut(f.Tag.Get("json"), ",")
			if f.IsExported() {
				member(rapid.SampledFrom([]string{f.Name, tagged, strings.ToLower(f.Name), rapid.SampledFrom(names).Draw(t, "other")}).Draw(t, "name"), f.Type)
			}
		}
		return "{" + strings.Join(parts, ",") + "}"
	}
	// Most texts should decode, since an error leaves all to encoding/json.
	for range 8 {
		text := rapid.SampledFrom(scalars).Draw(t, "scalar")
		if parts = []string{text}; json.Unmarshal([]byte(text), reflect.New(typ).Interface()) == nil || rapid.IntRange(0, 4).Draw(t, "keep") == 2 {
			break
		}
	}
	return parts[0]
}

// anyTypeAgrees reads a text, and then takes what it read through each encoder and the other's decoder.
func anyTypeAgrees(t *rapid.T) {
	typ := drawType(t, 3)
	for range 10 {
		text := []byte(drawText(t, typ))
		decodesAsEncodingJSON(t, typ, text)

		v := reflect.New(typ).Interface()
		_ = json.Unmarshal(text, v) // a part of a value will do
		theirs, err := json.Marshal(v)
		if err != nil {
			continue
		}
		decodesAsEncodingJSON(t, typ, theirs)
		if len(findRawWays(typ).ways) > 0 {
			continue // raw messages are spelled in a way of their own, and have their own tests
		}
		if ours, err := (JSON{}).Marshal(v); !bytes.Equal(ours, theirs) && (err == nil || !suspect(theirs)) {
			t.Fatalf("a %v is encoded as %q, not %q: %v", typ, ours, theirs, err)
		}
	}
}

func TestAnyTypeAgreesWithEncodingJSON(t *testing.T) { rapid.Check(t, anyTypeAgrees) }

func FuzzTypes(f *testing.F) { f.Fuzz(rapid.MakeFuzz(anyTypeAgrees)) }

// The engine accepts each of these texts, and would give another value than encoding/json.
func TestWhereTheEngineDiffersEncodingJSONDecides(t *testing.T) {
	field := func(tag string, of any) reflect.Type {
		return reflect.StructOf([]reflect.StructField{{Name: "A", Type: reflect.TypeOf(of), Tag: reflect.StructTag(`json:"` + tag + `"`)}})
	}
	for typ, text := range map[reflect.Type]string{
		field("", json.Number("")):    `{"A":"a"}`,
		field("", byStream{}):         `{"A":{"Got":"a"}}`,
		field("", struct{ byJSON }{}): `{"A":{"Got":"a"}}`,
		field("", namedPointer(nil)):  `{"A":{"Got":"a"}}`,
		field("", map[byBoth]int{}):   `{"A":{"a":1}}`,
		field("", map[float64]int{}):  `{"A":{"1":1}}`,
		field("€", 0):                 `{"A":1}`,
		field(",embed", Left{}):       `{"A":{"B":1}}`,
		field(",case:strict", 0):      `{"a":1}`,
		field(",string", byNumber(0)): `{"A":"1"}`,
	} {
		decodesAsEncodingJSON(t, typ, []byte(text))
	}
}

type orderLine struct {
	SKU   string `json:"sku"`
	Color string `json:"color"`
	Cents int    `json:"cents"`
}

func TestOrdinaryTypesGoToTheEngine(t *testing.T) {
	for _, typ := range typesOf(&ordinary{}, []orderLine{}, map[string]any{}, webhook{}, time.Time{}) {
		if !findDecoding(typ).byV2 {
			t.Errorf("a %v is decoded slowly", typ)
		}
	}
	// The engine makes a string that recurs only once, which shows that its result was taken.
	data := []byte("[" + strings.Repeat(`{"color":"cream"},`, 99) + "{}]")
	if n := testing.AllocsPerRun(10, func() { _ = JSON{}.Unmarshal(data, new([]orderLine)) }); n > 50 {
		t.Errorf("%v allocations", n)
	}
}

// inPlace changes its argument, and keeps it.
type inPlace struct{ text []byte }

func (p *inPlace) UnmarshalText(text []byte) error {
	text[0]++
	p.text = text
	return nil
}

func TestEachDecoderGetsTheTextAsItWasStored(t *testing.T) {
	for _, text := range []string{`{"A":"anna"}`, `{"A":"anna","B":1,"B":2}`} {
		var got struct{ A inPlace }
		data := []byte(text)
		if err := (JSON{}).Unmarshal(data, &got); err != nil || string(data) != text {
			t.Errorf("%s became %s: %v", text, data, err)
		}
		if clear(data); string(got.A.text) != "bnna" {
			t.Errorf("%s was read as %q", text, got.A.text)
		}
	}
}

func TestAValueThatIsNotZeroIsMergedInto(t *testing.T) {
	got := Left{A: 1}
	if err := (JSON{}).Unmarshal([]byte(`{"B":1,"B":2}`), &got); err != nil || got != (Left{1, 2}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func BenchmarkDecodeJSON(b *testing.B) {
	type order struct {
		Lines []orderLine `json:"lines"`
		Note  string      `json:"note"`
	}
	text := func(lines int) []byte {
		o := order{Note: strings.Repeat("Boils fast. ", (5000-lines*49)/12)}
		for i := range lines {
			o.Lines = append(o.Lines, orderLine{fmt.Sprintf("KET-%05d", i), "cream", 4900 + i})
		}
		data, _ := json.Marshal(o)
		return data
	}
	run := func(name string, data []byte, into func() any) {
		for decoder, unmarshal := range map[string]func([]byte, any) error{"standard": json.Unmarshal, "default": JSON{}.Unmarshal} {
			b.Run(name+"/"+decoder, func(b *testing.B) {
				for b.Loop() {
					if err := unmarshal(data, into()); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
	run("text", text(25), func() any { return new(order) })
	run("structs", text(100), func() any { return new(order) })
	run("maps", text(100), func() any { return new(map[string]any) })
}
