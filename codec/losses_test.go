package codec_test

import (
	"fmt"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/nearcache/nearcache/codec"
	"github.com/nearcache/nearcache/internal/test/testpb"
	"github.com/nearcache/nearcache/internal/value"
	"github.com/nearcache/nearcache/tiered"
)

// fate returns a function that says, in the words of the docs, what a codec makes of value.
func fate[V any](sent V, describe func(V) string) func(tiered.Codec) string {
	return func(c tiered.Codec) string {
		var back V
		data, err := c.Marshal(sent)
		if err != nil || c.Unmarshal(data, &back) != nil {
			return "refused"
		}
		if describe(back) == describe(sent) && value.Same(back, sent) {
			return "kept"
		}
		return describe(back)
	}
}

func typed(v any) string   { return fmt.Sprintf("`%T`", v) }
func lost[V any](V) string { return "lost" }

func zone(t time.Time) string {
	if t.Location() == time.Local {
		return "in the local zone"
	}
	if t.Location().String() == "" {
		return "its offset, without the name"
	}
	return t.Location().String()
}

func TestTheDocsSayWhatEachCodecLoses(t *testing.T) {
	type point struct{ X int }
	type private struct{ n int }
	type omitted struct {
		List []int `json:",omitempty" msgpack:",omitempty"`
	}
	type skipped struct {
		Secret string `json:"-"`
	}
	ring, unknown, instant := &link{}, wrapperspb.String("a"), time.Unix(1e9, 1)
	ring.Next = ring
	unknown.ProtoReflect().SetUnknown([]byte{0x10, 1})
	rounded := func(v any) string {
		if _, ok := v.(float64); ok {
			return "rounded, as a `float64`"
		}
		return typed(v)
	}
	rows := map[string]func(tiered.Codec) string{
		"an `int64` above 2⁵³":                   fate(int64(1<<53+1), lost),
		"the same in an `any`":                   fate(any(int64(1<<53+1)), rounded),
		"the `int` 1 in an `any`":                fate(any(1), typed),
		"a struct in an `any`":                   fate(any(point{1}), typed),
		"a `[]byte` in an `any`":                 fate(any([]byte{1}), typed),
		"a time in UTC":                          fate(instant.UTC(), zone),
		"a time in a named zone":                 fate(instant.In(time.FixedZone("Home", 1260)), zone),
		"a time after the year 9999":             fate(instant.AddDate(9000, 0, 0), zone),
		"NaN and infinities":                     fate([]float64{math.NaN(), math.Inf(1)}, lost),
		"invalid UTF-8 in a string or a map key": fate(map[string]string{"caf\xe9": "caf\xe9"}, lost),
		"nil against empty, in slices and maps":  fate(struct{ A, B []map[int]int }{B: []map[int]int{nil, {}}}, lost),
		"an empty slice under `omitempty`":       fate(omitted{[]int{}}, func(omitted) string { return "nil" }),
		"an unexported field":                    fate(private{1}, lost),
		"a field tagged `json:\"-\"`":            fate(skipped{"x"}, lost),
		"a map with struct keys":                 fate(map[point]int{{1}: 1}, lost),
		"an interface with methods, not nil":     fate(struct{ S fmt.Stringer }{time.Second}, lost),
		"a cycle":                                fate(ring, lost),
		"nesting deeper than 10,000":             fate(links(10_001), lost),
		"a message's unknown fields":             fate(unknown, lost),
		"a message in the opaque API":            fate(testpb.Opaque_builder{Name: "a"}.Build(), lost),
	}
	page, json := string(must(os.ReadFile("README.md"))), must(codec.Zstd(nil, 0))
	for what, through := range rows {
		if row := fmt.Sprintf("| %s | %s | %s |\n", what, through(json), through(codec.MessagePack())); !strings.Contains(page, row) {
			t.Errorf("the page lacks the row %s", row)
		}
	}
	_, table, _ := strings.Cut(page, "| value | JSON | MessagePack |\n|---|---|---|\n")
	if table, _, _ = strings.Cut(table, "\n\n"); strings.Count(table, "\n")+1 != len(rows) {
		t.Error("the page has a row that is not tested")
	}
}
