package jsonvalue_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/jsonvalue"
)

func decodesAsUnmarshal[V any](t *testing.T, text string) {
	var got, want V
	err, wantErr := jsonvalue.Decode(text, &got), json.Unmarshal([]byte(text), &want)
	if (err == nil) != (wantErr == nil) || err == nil && !reflect.DeepEqual(got, want) {
		t.Errorf("%q as a %T: got %v and %v, want %v and %v", text, got, got, err, want, wantErr)
	}
}

// Two texts in a row, since the second may get the first's decoder.
func FuzzDecode(f *testing.F) {
	type row struct {
		ID   int64
		Tags map[string][]string
		At   *time.Time
	}
	texts := []string{
		``, ` `, `1`, ` 12 `, `1 2`, `12x`, `"a"`, `"a`, `null`, `[1,2]]`, `{"ID":1}{"ID":2}`, `{"ID":"x"}`, `{"ID":`, "{}\n",
		`{"ID":7,"Tags":{"a":["b"]},"At":"2026-01-02T03:04:05Z"}`, `"` + strings.Repeat("x", 600) + `"`, `"` + strings.Repeat("x", 2000) + `"`,
	}
	for _, first := range texts {
		for _, second := range []string{`3`, `{"ID":4}`} {
			f.Add(first, second)
		}
	}
	f.Fuzz(func(t *testing.T, first, second string) {
		for _, decodes := range []func(*testing.T, string){decodesAsUnmarshal[row], decodesAsUnmarshal[int], decodesAsUnmarshal[any]} {
			decodes(t, first)
			decodes(t, second)
		}
	})
}
