package value

import (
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
	"sync/atomic"
	"testing"
	"time"
)

// roundTrip returns what a fill would make of v.
func roundTrip[V any](t *testing.T, v V, omit ...string) (back V, encoded string, err error) {
	t.Helper()
	k := kitFor[V](t, omit...)
	data, err := k.Encode(v)
	if err == nil {
		back, err = k.Decode(string(data))
	}
	if err != nil {
		t.Fatalf("%+v: %v", v, err)
	}
	return back, string(data), k.Compare(v, back)
}

func lossOf[V any](t *testing.T, v V) error {
	t.Helper()
	_, _, err := roundTrip(t, v)
	return err
}

type object = map[string]any

// folded is equal in any case, and is stored in one.
type folded struct{ Text string }

func (f folded) MarshalText() ([]byte, error)  { return []byte(strings.ToLower(f.Text)), nil }
func (f *folded) UnmarshalText(b []byte) error { f.Text = string(b); return nil }
func (f folded) Equal(other folded) bool       { return strings.EqualFold(f.Text, other.Text) }

// redacted leaves its secret out.
type redacted struct{ Name, Secret string }

func (r redacted) MarshalJSON() ([]byte, error) { return json.Marshal(object{"Name": r.Name}) }

func TestValuesAreComparedByMeaning(t *testing.T) {
	type empties struct {
		List    []int       `json:",omitempty"`
		Table   map[int]int `json:",omitempty"`
		Pointer *[]int
	}
	now, series := time.Now(), map[time.Time]int{}
	for i := range 2000 {
		series[now.Add(time.Duration(i))] = i
	}
	for name, err := range map[string]error{
		"times":         lossOf(t, []time.Time{now, now.In(india), {}}),
		"times as keys": lossOf(t, series),
		"nil as empty":  lossOf(t, empties{[]int{}, map[int]int{}, new([]int)}),
		"Equal":         lossOf(t, []folded{{"Anna"}}),
		"an address":    lossOf(t, net.IP{10, 0, 0, 1}),
		"netip":         lossOf(t, map[netip.Addr]netip.Prefix{netip.MustParseAddr("fe80::1%eth0"): netip.MustParsePrefix("10.0.0.0/8")}),
		"Cmp":           lossOf(t, []*big.Rat{big.NewRat(2, 1), new(big.Rat), nil}),
		"sql":           lossOf(t, []sql.Null[time.Time]{{V: now, Valid: true}, {}}),
		"numbers":       lossOf(t, object{"a": 1, "b": uint64(1 << 60), "c": float32(0.5), "d": json.Number("0.10"), "e": new(int8(-3))}),
		"lists":         lossOf(t, object{"a": []string{"b"}, "c": map[label]int{"d": 1}, "e": []int(nil), "f": label("g"), "h": [1]bool{true}}),
	} {
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	type stamped struct {
		time.Time
		Note string
	}
	for where, err := range map[string]error{
		"value[key] ":         lossOf(t, object{"id": int64(1<<53 + 1)}),
		"value[0] ":           lossOf(t, []any{float32(0.1)}),
		"value[1] ":           lossOf(t, []any{1, json.Number("9007199254740993")}),
		"value[2] ":           lossOf(t, []any{1, 2, now}),
		"value[3] ":           lossOf(t, []any{1, 2, 3, []byte("a")}),
		"value.Meta[key][0] ": lossOf(t, &struct{ Meta object }{object{"a secret": []any{struct{ X int }{1}}}}),
		"value.Note ":         lossOf(t, stamped{now, "lost to the time's marshaler"}),
		"value[0].Secret ":    lossOf(t, []redacted{{"anna", "x"}}),
	} {
		if _, lost := errors.AsType[*Loss](err); !lost || !strings.Contains(err.Error(), where) {
			t.Errorf("%s: got %v", where, err)
		}
	}
}

type (
	money struct{ cents int64 }
	Audit struct{ ID, Owner int }
	Extra struct{ Owner int }
	Named struct {
		Other int `json:"Owner"`
	}
	account struct {
		Suspended bool `json:"-"`
		Balances  map[string][]*money
		Parent    *account
	}
	shadowing struct {
		Audit
		ID    string
		Inner struct{ Audit }
	}
	box[T any] struct{ item T } //nolint:unused // only its name is looked at
)

// refuses checks the error for V, and that its Omit line mends it.
func refuses[V any](t *testing.T, remedy string, names ...string) {
	t.Helper()
	_, err := NewKit[V](nil, nil)
	if line := fmt.Sprintf("Omit: %#v", names); err == nil || !strings.Contains(err.Error(), line) || !strings.Contains(err.Error(), remedy) {
		t.Errorf("%v: got %v, want %s and %q", reflect.TypeFor[V](), err, line, remedy)
	}
	kitFor[V](t, names...)
}

func TestFieldsThatJSONNeverCarriesAreNamed(t *testing.T) {
	type twice struct {
		Audit
		*Extra
	}
	type tagged struct {
		Extra
		Named
	}
	type counted struct{ Hits atomic.Int64 }
	type viaPointer struct{ *embedded }
	refuses[*account](t, "codec.MessagePack()", "account.Suspended", "money.cents")
	refuses[[]account](t, "money.cents (unexported, in account.Balances)", "account.Suspended", "money.cents")
	refuses[shadowing](t, "name clash", "shadowing.Audit.ID")
	refuses[twice](t, "name clash", "twice.Audit.Owner", "Extra.Owner")
	refuses[tagged](t, "name clash", "tagged.Extra.Owner")
	refuses[*counted](t, "atomic", "counted.Hits")
	refuses[viaPointer](t, "unexported", "viaPointer.embedded")
	refuses[box[[]int]](t, "MarshalJSON", "box.item")
	refuses[struct{ n int }](t, "unexported", "struct.n")

	kitFor[struct {
		sync.Mutex
		embedded
		lock *sync.RWMutex
		once sync.Once
		none struct{}
		_    int
		Dash int `json:"-,"` //nolint:staticcheck // the odd tag is what is tested
		Own  wrapped
		At   time.Time
		Sum  big.Int
	}](t)
	if _, err := NewKit[account](decoderFunc(nil), nil); err != nil {
		t.Errorf("with another codec: %v", err)
	}
	if _, err := NewKit[Audit](nil, []string{"Audit.Id"}); err == nil || !strings.Contains(err.Error(), `"Audit.Id"`) {
		t.Errorf("a misspelled Omit: %v", err)
	}
}

func TestOmittedFieldsComeBackZero(t *testing.T) {
	loaded := &account{Suspended: true, Balances: map[string][]*money{"EUR": {{5}}}}
	loaded.Parent = loaded
	omit := []string{"account.Suspended", "money.cents", "account.Parent"}
	want := &account{Balances: map[string][]*money{"EUR": {{}}}}
	back, _, err := roundTrip(t, loaded, omit...)
	k := kitFor[*account](t, omit...)
	asLoaded, _ := k.HoldLoaded(loaded, "")
	storedBefore, _ := k.Decode(`{"Balances":{"EUR":[{}]},"Parent":{}}`)
	if err != nil || !reflect.DeepEqual([]*account{back, asLoaded.Value, storedBefore}, []*account{want, want, want}) {
		t.Errorf("got %+v, %+v and %+v: %v", back, asLoaded.Value, storedBefore, err)
	}
	if !loaded.Suspended || loaded.Parent != loaded || loaded.Balances["EUR"][0].cents != 5 {
		t.Errorf("the loader's value became %+v", loaded)
	}
	if _, encoded, err := roundTrip(t, []Audit{{1, 777}}, "Audit.Owner"); err != nil || strings.Contains(encoded, "777") {
		t.Errorf("stored %s: %v", encoded, err)
	}
	hidden := shadowing{Audit: Audit{1, 2}, Inner: struct{ Audit }{Audit{3, 4}}}
	if back, _, err := roundTrip(t, hidden, "shadowing.Audit.ID"); err != nil || back.Audit != (Audit{0, 2}) || back.Inner != hidden.Inner {
		t.Errorf("only the hidden ID may go: got %+v, %v", back, err)
	}
}

func TestTheOutlineHasFieldsAndNoNames(t *testing.T) {
	type cents int64
	type Base struct{ ID, Owner int }
	type before struct {
		Audit
		Price int64
		Next  []before
	}
	type renamed struct {
		Base
		Price cents
		Next  []renamed
		mu    sync.Mutex //nolint:unused // it is there to be left out
	}
	type nest map[string]nest
	if a, b := planFor[before]().Outline(), planFor[renamed]().Outline(); a != b {
		t.Errorf("%s differs from %s", a, b)
	}
	seen := map[string]bool{}
	for _, p := range []*Plan{
		planFor[struct{ A int }](), planFor[struct{ B int }](), planFor[struct{ A, B int }](), planFor[struct{ A string }](),
		planFor[struct{ A *int }](), planFor[struct{ A []int }](), planFor[struct{ A [1]int }](), planFor[struct{ A [2]int }](),
		planFor[struct {
			A int `json:"a"`
		}](),
		planFor[map[int]struct{ A int }](), planFor[map[int]struct{ A uint }](), planFor[map[string]struct{ A int }](), planFor[nest](),
		planFor[time.Time](), planFor[netip.Addr](), planFor[redacted](), planFor[struct{ Name, Secret string }](),
	} {
		if seen[p.Outline()] {
			t.Errorf("%v has another's outline, %s", p.Type, p.Outline())
		}
		seen[p.Outline()] = true
	}
}

// A change here makes every fleet load all its values again when it upgrades.
func TestFingerprintsAreFixed(t *testing.T) {
	type row struct {
		ID   int64 `json:"id"`
		At   time.Time
		Next []*row
	}
	outline := kitFor[row](t).Outline()
	if got := outline + " " + Fingerprint("0", outline); got != `json struct(ID"json:\"id\""int64();At""Time;Next""slice(ptr(@0;););) 1537052260` {
		t.Errorf("got %s", got)
	}
}
