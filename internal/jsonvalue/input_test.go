package jsonvalue_test

import (
	"encoding/json"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/jsonvalue"
)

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
		if got := jsonvalue.SparesInput(typ); got != want {
			t.Errorf("%v: got %v", typ, got)
		}
	}
}
