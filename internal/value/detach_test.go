package value

import (
	"net/netip"
	"reflect"
	"sync"
	"testing"
	"time"
	"unsafe"
)

type query struct {
	text   string
	parts  [2]string
	boxed  any
	tags   []string
	filter map[string]*string
	next   *query
	at     time.Time
	from   netip.Addr
}

func TestDetachSurvivesAScribble(t *testing.T) {
	build := func(buffer []byte) *query {
		text := unsafe.String(&buffer[0], len(buffer))
		q := &query{
			text: text, parts: [2]string{text}, boxed: struct{ s string }{text}, tags: []string{text},
			filter: map[string]*string{text: &text}, at: time.Unix(1, 0), from: netip.MustParseAddr("fe80::1%eth0"),
		}
		q.next = q
		return q
	}
	buffer := []byte("anna")
	lent := build(buffer)
	copied, whole := Detach(lent)
	copy(buffer, "bert")
	lent.tags[0], lent.text = "x", "x"
	clear(lent.filter)
	if want := build([]byte("anna")); !whole || !reflect.DeepEqual(copied, want) || copied.next != copied || copied.at != want.at || copied.from != want.from {
		t.Errorf("got %+v (whole: %v), want %+v", copied, whole, want)
	}
}

func TestLiveStateStaysShared(t *testing.T) {
	type pool struct {
		_     sync.Mutex
		conns map[int]int
	}
	type key struct {
		pool *pool
		kind reflect.Type
	}
	lent := &key{&pool{conns: map[int]int{}}, reflect.TypeFor[int]()}
	if copied, whole := Detach(lent); whole || copied == lent || *copied != *lent {
		t.Errorf("got %+v (whole: %v) for %+v", copied, whole, lent)
	}
	if copied, whole := DetachText(lent); whole || copied != lent {
		t.Error("DetachText followed a pointer")
	}
}

func TestDetachIsBounded(t *testing.T) {
	var list *query
	for range 100 * maxObjects {
		list = &query{next: list}
	}
	if _, whole := Detach(list); whole {
		t.Error("it copied the whole list")
	}
}
