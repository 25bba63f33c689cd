package codec_test

import (
	"strings"
	"testing"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/nearcache/nearcache/codec"
)

type link struct{ Next *link }

// relay leaves its field to the encoder, from a method of its own.
type relay struct{ next *relay }

func (r *relay) EncodeMsgpack(e *msgpack.Encoder) error { return e.Encode([]*relay{r.next}) }

// Layer embeds itself, which msgpack cannot take even when the pointer is nil.
type Layer struct {
	*Layer
	N int
}

func links(n int) (head *link) {
	for range n {
		head = &link{head}
	}
	return head
}

func TestMessagePackRefusesEndlessValues(t *testing.T) {
	ring, relays, table, list, boxed := &link{}, &relay{}, map[string]any{}, []any{nil}, new(any)
	ring.Next, relays.next, table["self"], list[0], *boxed = ring, relays, table, list, boxed
	for name, c := range map[string]struct {
		value any
		cause string
	}{
		"pointers":        {ring, "cycle"},
		"a map":           {table, "cycle"},
		"a slice":         {list, "cycle"},
		"an interface":    {boxed, "cycle"},
		"a key":           {map[*link]int{ring: 1}, "cycle"},
		"a long list":     {links(10_001), "deep"},
		"its own encoder": {relays, "deep"},
		"its own type":    {Layer{}, "embeds itself"},
	} {
		if _, err := codec.MessagePack().Marshal(c.value); err == nil || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestMessagePackTakesWhatOnlyLooksEndless(t *testing.T) {
	type child struct {
		Parent *child `msgpack:"-"`
		Twice  [2]*link
		self   *child
	}
	shared := links(100)
	c := &child{Twice: [2]*link{shared, shared}}
	c.Parent, c.self = c, c
	if _, err := codec.MessagePack().Marshal(c); err != nil {
		t.Error(err)
	}
	if err := codec.MessagePack().Unmarshal(must(codec.MessagePack().Marshal(links(10_000))), new(link)); err != nil {
		t.Errorf("at the limit: %v", err)
	}
}
