package fastjson_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/codec/fastjson"
	"github.com/nearcache/nearcache/internal/value"
)

func ExampleCodec() {
	// Pass this as CacheOptions.Codec.
	c := fastjson.Codec()
	data, err := c.Marshal(map[string]int{"cents": 4900})
	fmt.Println(string(data), err)

	var price map[string]int
	err = c.Unmarshal(data, &price)
	fmt.Println(price, err)
	// Output:
	// {"cents":4900} <nil>
	// map[cents:4900] <nil>
}

type Base struct {
	ID   int64 `json:"id"`
	Name string
}

type extra struct{ Note, Name string }

// kept holds on to the bytes that it is given.
type kept struct{ raw []byte }

func (k *kept) UnmarshalJSON(data []byte) error { k.raw = data; return nil }
func (k *kept) MarshalJSON() ([]byte, error)    { return json.Marshal(json.RawMessage(k.raw)) }

// row has a field of every kind, under short names that a fuzzer can find.
type row struct {
	*Base
	extra
	A  int8
	B  bool
	C  []byte
	D  [2]uint16
	E  any
	F  float32
	G  float64
	H  map[string]*row
	I  map[int8]string
	J  json.RawMessage
	K  kept
	L  []row
	M  map[netip.Addr]bool
	N  json.Number
	O  **string
	P  *big.Int
	Q  int     `json:",string"`
	R  *string `json:",string"`
	S  string
	T  time.Time
	U  uint64
	V  netip.Addr
	W  fmt.Stringer
	X  struct{}
	Y  string `json:"-"`
	Z  []any  `json:"é,omitempty"`
	Ks string
	KS string
}

// agree holds the two decoders to one result, and the two encoders to the same bytes, but for what a raw message keeps.
func agree[V any](t *testing.T, data []byte) {
	var want, got V
	input := bytes.Clone(data)
	wantErr, gotErr := json.Unmarshal(data, &want), fastjson.Codec().Unmarshal(input, &got)
	clear(input) // as CopiesInput allows
	if (wantErr == nil) != (gotErr == nil) || wantErr == nil && !value.Same(want, got) {
		t.Fatalf("%.200q as a %T:\n got %+v, %v\nwant %+v, %v", data, want, got, gotErr, want, wantErr)
	}
	if ours, err := fastjson.Codec().Marshal(want); wantErr == nil && err == nil {
		ours, _ = json.Marshal(json.RawMessage(ours)) // compacted and escaped
		if theirs, _ := json.Marshal(&want); !bytes.Equal(ours, theirs) && json.Valid(theirs) {
			t.Fatalf("encoded %s, not %s", ours, theirs)
		}
	}
}

func FuzzAgainstEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		`{"id":9007199254740993,"Name":"é\u00e9\ud83d\ude00\ud83d","Note":"<>","A":-128,"B":true,"C":"AQI=","D":[1,2,3]}`,
		`{"E":{"a":[1e3,null,"x"]},"F":1.0000001,"G":-0.0,"H":{"a":{"S":"\n"},"b":null},"I":{"-1":""},"J":[1, 2],"K":{"a" :1}}`,
		`{"L":[{"A":1},{}],"M":{"::1":true},"N":1.5e9,"O":"o","P":123456789012345678901234567890,"Q":"7","R":"\"r\""}`,
		`{"T":"2026-01-01T00:00:00.5+05:30","U":18446744073709551615,"V":"10.0.0.1","W":null,"X":{"a":1},"Y":"y","É":[],"ks":"a","KS":"b"}`,
		`{"s":"a","S":"b","L":[{"A":1}],"L":[{"B":true}],"C":[1,2],"N":"12","ſ":"c"}`, "\"caf\xe9\"", `[1,2.0,1e2]`, `null`, ``, ` 01`, "1\x00", `{"A":128}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		agree[row](t, data)
		agree[*row](t, data)
		agree[any](t, data)
		agree[map[string]string](t, data)
		agree[[]int](t, data)
		agree[[]float64](t, data)
		agree[string](t, data)
	})
}

func TestDeepNestingIsAnError(t *testing.T) {
	type list []list
	for _, depth := range []int{10_000, 10_001, 1_000_000} {
		arrays := strings.Repeat("[", depth) + strings.Repeat("]", depth)
		rows := strings.Repeat(`{"L":[`, depth/2) + strings.Repeat("]}", depth/2)
		agree[any](t, []byte(arrays))
		agree[list](t, []byte(arrays))
		agree[json.RawMessage](t, []byte(arrays))
		agree[row](t, []byte(rows))
		agree[struct{}](t, []byte(rows))
	}
}

type panics struct{}

func (*panics) UnmarshalJSON([]byte) error { panic("out of cheese") }

func TestTheDifferencesInTheDocs(t *testing.T) {
	c := fastjson.Codec()
	if err := c.Unmarshal([]byte(`{}`), new(panics)); err == nil || !strings.Contains(err.Error(), "out of cheese") {
		t.Errorf("a panic: got %v", err)
	}
	if err := c.Unmarshal([]byte(`{}`), new(map[[1]int]int)); err != nil || json.Unmarshal([]byte(`{}`), new(map[[1]int]int)) == nil {
		t.Errorf("an empty map with keys that JSON cannot spell: got %v", err)
	}
	var standard *json.SyntaxError
	if err := c.Unmarshal([]byte(`{`), new(any)); err == nil || errors.As(err, &standard) {
		t.Errorf("got a %T", err)
	}
}

func TestOddTypesAgree(t *testing.T) {
	type Loop struct {
		*Loop
		N int
	}
	type tree map[string]tree
	type unsupported struct {
		C chan int
		F func()
		Z complex128
		M map[[1]int]int
		N int
	}
	for _, data := range []string{`{"N":1}`, `{"C":null,"F":null,"M":null}`, `{"a":{"b":{}}}`, `{"C":1}`, `{"M":{"a":1}}`, `{"Z":null}`, `null`} {
		agree[Loop](t, []byte(data))
		agree[tree](t, []byte(data))
		agree[unsupported](t, []byte(data))
		agree[struct{ *extra }](t, []byte(data))
		agree[[0]int](t, []byte(data))
	}
}

func TestDamageIsRefused(t *testing.T) {
	if data, err := fastjson.Codec().Marshal("caf\xe9"); err == nil {
		t.Errorf("got %s", data)
	}
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// Most of each record is a field that the type lacks, so a value that pointed into it would hold far more than its cost.
func TestAValueHoldsWhatItIsCharged(t *testing.T) {
	type small struct {
		S string
		E any
		J json.RawMessage
		L []Base
	}
	c, values := fastjson.Codec(), make([]small, 1000)
	text := `{"S":"some text","E":{"a":["more text",1.5]},"J":[1],"L":[{"Name":"the first of them"},{},{}],"gone":"` + strings.Repeat("x", 5000) + `"}`
	before, charged := liveHeap(), int64(0)
	for i := range values {
		data := []byte(text)
		if err := c.Unmarshal(data, &values[i]); err != nil {
			t.Fatal(err)
		}
		if clear(data); values[i].S != "some text" || string(values[i].J) != "[1]" {
			t.Fatalf("%+v points into its encoding", values[i])
		}
		charged += value.Size(&values[i])
	}
	if ratio := float64(liveHeap()-before) / float64(charged); ratio < 0.7 || ratio > 1.1 {
		t.Errorf("the values hold %.2f times their cost", ratio)
	}
	runtime.KeepAlive(values)
}

func BenchmarkDecode(b *testing.B) {
	for _, n := range []int{4, 100} {
		data := []byte("[" + strings.Repeat(`{"id":4900,"Name":"Enamel kettle, cream, 1.7 l"},`, n-1) + "{}]")
		for name, unmarshal := range map[string]func([]byte, any) error{"standard": json.Unmarshal, "fastjson": fastjson.Codec().Unmarshal} {
			b.Run(fmt.Sprintf("%dB/%s", len(data), name), func(b *testing.B) {
				for b.Loop() {
					if err := unmarshal(data, new([]Base)); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}

type scribbledText struct{}

func (*scribbledText) UnmarshalText(text []byte) error { clear(text); return nil }

type scribbledJSON struct{}

func (*scribbledJSON) UnmarshalJSON(data []byte) error { clear(data); return nil }

// The cache lends this codec bytes that other readers share.
func TestUnmarshalersNeverGetTheInput(t *testing.T) {
	const record = `{"Text":"abc","Keys":{"def":1},"JSON":[1,2],"Raw":{"a":1},"Name":"ghi","Bytes":"YWJj"}`
	var value struct {
		Text  scribbledText
		Keys  map[scribbledText]int
		JSON  scribbledJSON
		Raw   json.RawMessage
		Name  string
		Bytes []byte
	}
	data := []byte(record)
	if err := fastjson.Codec().Unmarshal(data, &value); err != nil || string(data) != record {
		t.Fatalf("the input became %q: %v", data, err)
	}
	clear(data)
	if got := fmt.Sprintf("%s %s %s", value.Raw, value.Name, value.Bytes); got != `{"a":1} ghi abc` {
		t.Errorf("the value points into the input: %q", got)
	}
}

// token keeps its argument, as encoding/json lets it.
type token struct{ text []byte }

func (k *token) UnmarshalText(text []byte) error { k.text = text; return nil }

func TestUnmarshalTextMayKeepItsArgument(t *testing.T) {
	names, rows := []string{"anna", "bert", "carl"}, make([]struct{ Tokens []*token }, 3)
	for i, name := range names {
		data := []byte(`{"Tokens":["` + name + `"]}`)
		if err := fastjson.Codec().Unmarshal(data, &rows[i]); err != nil {
			t.Fatal(err)
		}
		clear(data)
	}
	for i, name := range names {
		if got := string(rows[i].Tokens[0].text); got != name {
			t.Errorf("%s has the token %q", name, got)
		}
	}
}
