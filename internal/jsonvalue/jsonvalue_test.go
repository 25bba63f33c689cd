package jsonvalue

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/nearcache/nearcache/internal/deep"
)

type text struct{ s string }

func (t text) MarshalText() ([]byte, error) { return []byte(t.s), nil }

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
		"in a map's key":     map[text]int{{s}: 1},
		"value.Text":         struct{ Text text }{text{s}},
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
			got, err := Marshal(&value)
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
	if _, err := Marshal(&value); err != nil {
		t.Error(err)
	}
	if data, err := Marshal(new(quoted("caf\xe9"))); err == nil {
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
	data, err := Marshal(list(deep.MaxDepth))
	if err = errors.Join(err, json.Unmarshal(data, new(node))); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	if _, err := Marshal(list(deep.MaxDepth + 1)); !errors.Is(err, deep.ErrTooDeep) {
		t.Errorf("past the limit: %v", err)
	}
	ring := map[string]any{}
	ring["self"] = ring
	if _, err := Marshal(&ring); !errors.Is(err, deep.ErrCycle) {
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
