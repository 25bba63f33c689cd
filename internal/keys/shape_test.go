package keys

import (
	"reflect"
	"testing"
	"time"
)

func wantShape[K comparable](t *testing.T, key K, custom func(K) string, want string) {
	t.Helper()
	spell, err := NewSpeller(custom)
	if err != nil {
		t.Fatal(err)
	}
	spelled, err := spell(key)
	if shape := ShapeOf(custom); err != nil || shape.String() != want || !shape.Fits(spelled) {
		t.Errorf("%T: shape %v, want %s, which fits %q (%v)", key, shape, want, spelled, err)
	}
}

func TestShapeFitsWhatIsSpelled(t *testing.T) {
	type inner struct {
		On bool
		At time.Time
	}
	type outer struct {
		ID    uint64
		_     int
		None  struct{}
		In    inner
		Sum   [2]byte
		names [2]string
	}
	wantShape(t, -7, nil, "int")
	wantShape(t, "a:b", nil, "string")
	wantShape(t, struct{}{}, nil, "string")
	wantShape(t, 1.5, func(float64) string { return "a:b" }, "custom")
	wantShape(t, Join("a", "b"), nil, "any")
	wantShape(t, outer{ID: 1 << 63, names: [2]string{":"}}, nil, "ID(int):In.On(bool):In.At(text):Sum(hex):names[0](string):names[1](string)")
	for _, spelled := range []string{"", "x", "042", "1:2"} {
		if ShapeOf[int](nil).Fits(spelled) {
			t.Errorf("an int fits %q", spelled)
		}
	}
}

type (
	inherited struct{ time.Time }
	day       struct{ time.Time }
)

func (d day) MarshalText() ([]byte, error) { return []byte(d.Format(time.DateOnly)), nil }

func TestHoldsTime(t *testing.T) {
	for typ, want := range map[reflect.Type]bool{
		reflect.TypeFor[time.Time]():                  true,
		reflect.TypeFor[[1]struct{ at *time.Time }](): true,
		reflect.TypeFor[inherited]():                  true,
		reflect.TypeFor[day]():                        false,
		reflect.TypeFor[time.Duration]():              false,
	} {
		if HoldsTime(typ) != want {
			t.Errorf("%v: want %v", typ, want)
		}
	}
}
