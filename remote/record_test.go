package remote

import (
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// Format 1 is released: later code must read these as they stand.
const (
	tombstone  = "nc1|7.0|1800000010000|1800000000000||1800000010000|||;"
	leased     = "nc1||||||abc1800000000000000|1800000010000|;"
	twoSchemas = "nc1|9223372036854775807.5|1800000010000|1800000000000|1799999999000|1800000010000|||1800000000500;" +
		`2,v,12.0,1800000060000,1800000090000,z,9:{"a":";"}` + "0,n,,1800000005000,,10,0:"
	bumpedToken = "nc1|abc1800000000000000|1800000000000"
)

func at(millisAfter int) mono.Time {
	return mono.Time(time.Duration(1800000000000+millisAfter) * time.Millisecond)
}

func TestReadsFormat1(t *testing.T) {
	prefix := Record{
		Floor: Floor{Set: true, Deleted: true, Version: math.MaxInt64}, FloorUntil: at(10000), WroteAt: at(0), UnversionedAt: at(-1000),
		HoldUntil: at(10000), RetryAt: at(500),
	}
	with := func(slot Value) Record { r := prefix; r.Value = slot; return r }
	for name, c := range map[string]struct {
		text, schema string
		want         Record
	}{
		"tombstone": {tombstone, "0", Record{Floor: Floor{Set: true, Version: 7}, FloorUntil: at(10000), WroteAt: at(0), HoldUntil: at(10000)}},
		"lease":     {leased, "0", Record{Nonce: "abc1800000000000000", LeaseUntil: at(10000)}},
		"value": {twoSchemas, "2", with(Value{
			ID: "2,v,12.0,1800000060000,1800000090000,z,9:", Version: 12, Expires: at(60000), Ends: at(90000), Stamp: 35, Bytes: `{"a":";"}`,
			Schema: "2", rank: Floor{Set: true, Version: 12},
		})},
		"not-found":    {twoSchemas, "0", with(Value{ID: "0,n,,1800000005000,,10,0:", Schema: "0", NotFound: true, Expires: at(5000), Ends: at(5000), Stamp: 36})},
		"third schema": {twoSchemas, "1", prefix},
		"later format": {strings.Replace(twoSchemas, "nc1", "nc2", 1), "2", prefix},
		"cut short":    {twoSchemas[:strings.Index(twoSchemas, "}")], "2", prefix},
		"foreign":      {`{"price":4900}`, "0", Record{}},
	} {
		var got Record
		if got.parse(c.text, c.schema, "", 0); got != c.want {
			t.Errorf("%s:\n got %+v\nwant %+v", name, got, c.want)
		}
	}
	if id, bumpedAt, ok := parseToken(bumpedToken, 0); !ok || id != "abc1800000000000000" || bumpedAt != at(0) {
		t.Errorf("token: got %q, %v, %v", id, bumpedAt, ok)
	}
}

func TestSpellsFormat1(t *testing.T) {
	for _, text := range []string{tombstone, leased, twoSchemas} {
		s, r := scanner{text: text}, new(Record)
		s.begin(r)
		spelled := r.appendFromNonce(r.appendToNonce(nil, 0), 0)
		for v := new(Value); s.value(v); {
			spelled = append(v.appendHeader(spelled, 0), v.Bytes...)
		}
		if string(spelled) != text {
			t.Errorf("got\n%s, want\n%s", spelled, text)
		}
	}
}

func TestAReadFallsBackOnItsSecondSchema(t *testing.T) {
	for _, c := range []struct{ first, second, want string }{{"0", "2", "0"}, {"2", "0", "2"}, {"1", "0", "0"}, {"1", "3", ""}} {
		var r Record
		r.parse(twoSchemas, c.first, c.second, 0)
		if r.Value.Schema != c.want {
			t.Errorf("%+v: got schema %q", c, r.Value.Schema)
		}
	}
}

func FuzzRecord(f *testing.F) {
	for _, text := range []string{tombstone, leased, twoSchemas, "", "nc", "nc1||||||||;0,v,,1,,0,99999999999999999999:"} {
		f.Add(text, "0")
		f.Add(text, "2")
	}
	f.Fuzz(func(t *testing.T, text, schema string) {
		var r Record
		r.parse(text, schema, "", 0)
		if r.Floor.Version < 0 || r.Value.Version < 0 {
			t.Errorf("a negative version: %+v", r)
		}
		if r.Value.ID != "" && (!strings.HasPrefix(r.Value.ID, schema+",") || !strings.Contains(text, r.Value.ID+r.Value.Bytes)) {
			t.Errorf("a value that the record does not hold for this schema: %+v", r.Value)
		}
	})
}

// The scanner has its own ways with stamps, short ranks and the usual prefix. They must agree with the general ones.
func FuzzShortcuts(f *testing.F) {
	for _, word := range []string{"", "0", "zZ9", "3w5e11264sgsf", "3w5e11264sgsg", "zzzzzzzzzzzzzz", "00000000000000z", "a-b", "9999999999999", "99999999999999"} {
		f.Add(word)
	}
	f.Fuzz(func(t *testing.T, word string) {
		if len(word) > maxHead/4 || strings.ContainsAny(word, ",.") {
			return
		}
		var want Value
		stamp, errStamp := strconv.ParseUint(word, 36, 64)
		version, errVersion := strconv.ParseUint(word, 10, 63)
		if floor, ok := parseRank(word + ".0"); ok != (errVersion == nil) || ok && floor != (Floor{Set: true, Version: int64(version)}) {
			t.Errorf("the rank of %q is %+v, %v", word, floor, ok)
		}
		head := "0,v,,1800000000000,," + word + ",1:"
		if errStamp == nil {
			want = Value{ID: head, Schema: "0", Expires: at(0), Ends: at(0), Stamp: stamp, Bytes: "x"}
		}
		for _, prefix := range []string{untouched, "nc1||||||||0;"} {
			var got Record
			if got.parse(prefix+head+"x", "0", "", 0); got != (Record{Value: want}) {
				t.Errorf("after %s:\n got %+v\nwant %+v", prefix, got, want)
			}
		}
	})
}

func FuzzToken(f *testing.F) {
	f.Add(bumpedToken)
	f.Add("nc1|a|")
	f.Add("nc1||")
	f.Fuzz(func(t *testing.T, text string) {
		if id, _, ok := parseToken(text, 0); ok && (id == "" || !strings.HasPrefix(text, "nc1|"+id+"|")) {
			t.Errorf("took id %q from %q", id, text)
		}
	})
}
