package deps

import (
	"reflect"
	"slices"
	"testing"

	"github.com/nearcache/nearcache/internal/keys"
)

func FuzzSet(f *testing.F) {
	f.Add("r1,3:a:b", "shop:product:7", "acme", uint64(7))
	f.Add("x0,0:s0,1:kc0,0:", "a,1:r", ":,", uint64(1<<64-1))
	f.Add("r1,99999999999:a", "", "", uint64(0))
	f.Fuzz(func(t *testing.T, text, key, tenant string, state uint64) {
		if set, _, ok := parse(text); ok {
			if again, _, _ := parse(set.String()); again.String() != set.String() {
				t.Errorf("%q is read as %q, and that as %q", text, set, again)
			}
		}
		own := &List{Deps: []Dep{{key, false, state}, {tenant, true, state / 2}}}
		set := &Set{Lists: []*List{own, {key: "k" + key}}, Tenant: tenant, Strict: state%2 == 0}
		got, shared, ok := parse(set.String())
		if !ok || shared != "k"+key || got.Tenant != tenant || got.Strict != set.Strict || !reflect.DeepEqual(got.Lists[0].Deps, own.Deps) {
			t.Errorf("%q is read as %+v and %q", set, got, shared)
		}
	})
}

func TestMarksOfASetAreThoseThatWritesPublish(t *testing.T) {
	service := keys.NewService("sh{op")
	cache := service.Cache("tenant")
	record, namespace := cache.Record("a:{b", "7"), service.NamespaceToken("a:{b", "x:{y")
	set := &Set{Lists: []*List{{Deps: []Dep{{Key: record}, {Key: cache.Token + keys.Tags[3], Token: true}, {Key: namespace, Token: true}}}}}
	want := []keys.Mark{cache.RecordMark(record), cache.Mark, keys.GroupMark(namespace)}
	if got := set.Bases(service)[0].Marks; !slices.Equal(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
}
