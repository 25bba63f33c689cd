package value

import (
	"errors"
	"strings"
	"testing"
	"unsafe"
)

// entity's Equal asks whether two are the same row, whatever they hold.
type entity struct {
	ID   int
	Meta map[string]any
}

func (e entity) Equal(other entity) bool { return e.ID == other.ID }

func TestAnEqualOfIDsHidesNoLoss(t *testing.T) {
	k := kitFor[entity](t)
	loaded := entity{1, map[string]any{"id": int64(1<<53 + 1)}}
	err := k.Compare(loaded, entity{1, map[string]any{"id": float64(1 << 53)}})
	if _, lost := errors.AsType[*Loss](err); !lost || !strings.Contains(err.Error(), "value.Meta") {
		t.Errorf("a rounded number gives %v", err)
	}
	if err := k.Compare(entity{1, map[string]any{"id": 7}}, entity{1, map[string]any{"id": 7.0}}); err != nil {
		t.Error(err)
	}
}

// A closure's value may hold text from a request's buffer, which the framework then reuses.
func TestAValueHeldAsLoadedOwnsItsText(t *testing.T) {
	type owner struct{ Name string }
	type order struct {
		Owner owner
		Meta  map[string]any
	}
	buffer := []byte("anna")
	lent := unsafe.String(&buffer[0], len(buffer))
	k := kitFor[order](t)
	held, _ := k.HoldLoaded(order{owner{lent}, map[string]any{lent: lent}}, "")
	copy(buffer, "bert")
	if got := k.Copy(&held); got.Owner.Name != "anna" || got.Meta["anna"] != "anna" {
		t.Errorf("got %v", got)
	}
}
