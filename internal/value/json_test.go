package value

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"pgregory.net/rapid"
)

type spoken struct{ s string }

func (t spoken) MarshalText() ([]byte, error) { return []byte(t.s), nil }

// wrapped hands its work back to encoding/json, as most marshalers do.
type wrapped struct{ s string }

func (w *wrapped) MarshalJSON() ([]byte, error) { return json.Marshal(w.s) }
func (w *wrapped) UnmarshalJSON(b []byte) error { return json.Unmarshal(b, &w.s) }

// quoted passes its bytes on unchecked.
type quoted string

func (q quoted) MarshalJSON() ([]byte, error) { return []byte(`"` + q + `"`), nil }

type embedded struct{ Name string }

func places(s string) map[string]any {
	return map[string]any{
		"value holds":        s,
		"value[1]":           []string{"", s},
		"value[key]":         map[int]any{1: &s},
		"a map's key":        map[string]int{s: 1},
		"in a map's key":     map[spoken]int{{s}: 1},
		"value.Text":         struct{ Text spoken }{spoken{s}},
		"value.Own":          &struct{ Own wrapped }{wrapped{s}},
		"value.embedded.Nam": struct{ *embedded }{&embedded{s}},
		"value.Twice": struct {
			Twice string `json:",string"`
		}{s},
	}
}

func TestOnlyInvalidUTF8IsRefused(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SampledFrom([]string{"a", "é", "\ufffd", `\ufffd`, `\`, "ufffd", `"`, "<", "\xe9", "\xef\xbf", "\xed\xa0\x80"})
		s := strings.Join(rapid.SliceOfN(pieces, 0, 4).Draw(t, "pieces"), "")
		for where, value := range places(s) {
			got, err := (JSON{}).Marshal(&value)
			if want, _ := json.Marshal(value); utf8.ValidString(s) && (err != nil || !bytes.Equal(got, want)) {
				t.Fatalf("%s: got %s, %v; want %s", where, got, err, want)
			}
			if !utf8.ValidString(s) && (err == nil || !strings.Contains(err.Error(), where) || !strings.Contains(err.Error(), "UTF-8")) {
				t.Fatalf("%s: got %s, %v", where, got, err)
			}
		}
	})
}

func TestWhatComesBackWholeIsNoDamage(t *testing.T) {
	value := struct {
		Raw, Invalid json.RawMessage
		Any          any
		Bytes        []byte
		Nil          *wrapped
		Skipped      string `json:"-"`
		private      string
	}{json.RawMessage(`"\ufffd"`), json.RawMessage("\"\xe9\""), json.RawMessage(`["\ufffd"]`), []byte("\xe9"), nil, "\xe9", "\xe9"}
	if _, err := (JSON{}).Marshal(&value); err != nil {
		t.Error(err)
	}
	if data, err := (JSON{}).Marshal(new(quoted("caf\xe9"))); err == nil {
		t.Errorf("%q is replaced in decoding", data)
	}
}

func TestEndlessValuesAreErrors(t *testing.T) {
	type node struct{ Next *node }
	list := func(n int) (head *node) {
		for range n {
			head = &node{head}
		}
		return head
	}
	data, err := (JSON{}).Marshal(list(MaxDepth))
	if err = errors.Join(err, json.Unmarshal(data, new(node))); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	if _, err := (JSON{}).Marshal(list(MaxDepth + 1)); !errors.Is(err, ErrTooDeep) {
		t.Errorf("past the limit: %v", err)
	}
	ring := map[string]any{}
	ring["self"] = ring
	if _, err := (JSON{}).Marshal(&ring); !errors.Is(err, ErrCycle) {
		t.Errorf("a cycle: %v", err)
	}
}

func TestAnOrdinaryValueCostsNoAllocation(t *testing.T) {
	value := struct {
		Name string
		Tags map[string][]string
	}{"café", map[string][]string{"a": {"b"}}}
	check := func() { _ = encoder.Check(reflect.ValueOf(&value)) }
	if n := testing.AllocsPerRun(10, check); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestSparesInput(t *testing.T) {
	type tree struct {
		At       *time.Time
		Children map[string][]tree
	}
	for typ, want := range map[reflect.Type]bool{
		reflect.TypeFor[tree]():                             true,
		reflect.TypeFor[[]struct{ Raw *json.RawMessage }](): false,
		reflect.TypeFor[map[netip.Addr]int]():               false,
	} {
		if got := PlanOf(typ).sparesInput(); got != want {
			t.Errorf("%v: got %v", typ, got)
		}
	}
}

func decodesAsUnmarshal[V any](t *testing.T, text string) {
	var want V
	got, err := kitFor[V](t).Decode(text)
	if wantErr := json.Unmarshal([]byte(text), &want); (err == nil) != (wantErr == nil) || err == nil && !reflect.DeepEqual(got, want) {
		t.Errorf("%q as a %T: got %v and %v, want %v and %v", text, got, got, err, want, wantErr)
	}
}

// Without a raw message in the type, the marks of one are white space like any other.
func FuzzDecode(f *testing.F) {
	type row struct {
		ID   int64
		Tags map[string][]string
		At   *time.Time
	}
	for _, text := range []string{
		``, ` `, `1`, ` 12 `, `1 2`, `12x`, `"a"`, `"a`, `null`, `[1,2]]`, `{"ID":1}{"ID":2}`, `{"ID":"x"}`, `{"ID":`, "{}\n",
		`{"ID":7,"Tags":{"a":["b"]},"At":"2026-01-02T03:04:05Z"}`, `"` + strings.Repeat("x", 2000) + `"`,
		rawMark + " 1" + rawMark, `{"ID":` + rawMark + "\tnull" + rawMark + "}", rawMark + "!AA==" + rawMark, rawMark + rawMark + "1", "1" + rawMark,
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		decodesAsUnmarshal[row](t, text)
		decodesAsUnmarshal[int](t, text)
		decodesAsUnmarshal[any](t, text)
	})
}
