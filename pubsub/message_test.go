package pubsub

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
)

// Format 1 is released: later code must read these as they stand.
const (
	aPosition = "nc1|e1|42|i42"
	aMessage  = aPosition + "|i41|1800000000000000|sender|0000000000000003ffffffffffff0004"
)

func TestReadsFormat1(t *testing.T) {
	want := message{position{"e1", 42, "i42"}, "i41", 1800000000000000, "sender", []uint64{3, 0xffffffffffff0004}}
	if got, ok := parseMessage(aMessage); !ok || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, ok)
	}
	for _, text := range []string{"", aPosition, aMessage + "0", aMessage + "|more", strings.Replace(aMessage, "nc1", "nc2", 1)} {
		if _, ok := parseMessage(text); ok {
			t.Errorf("understood %q", text)
		}
	}
}

func FuzzMessage(f *testing.F) {
	f.Add(aMessage)
	f.Add(aPosition + "||0||")
	f.Fuzz(func(t *testing.T, text string) {
		m, ok := parseMessage(text)
		if !ok {
			return
		}
		again := fmt.Sprintf("nc1|%s|%d|%s|%s|%d|%s|%s", m.epoch, m.seq, m.id, m.previous, m.sentAt, m.sender, encodeMarks(m.marks))
		if got, ok := parseMessage(again); !ok || !reflect.DeepEqual(got, m) {
			t.Errorf("%q was read as %+v, but that written again as %+v", text, m, got)
		}
	})
}

func FuzzPosition(f *testing.F) {
	f.Add(aPosition)
	f.Add("nc1|||")
	f.Fuzz(func(t *testing.T, text string) {
		// An empty id stands for "nothing heard yet".
		if p, ok := parsePosition(text); ok && (p.id == "" || !strings.HasPrefix(text, "nc1|"+p.epoch+"|") || !strings.HasSuffix(text, "|"+p.id)) {
			t.Errorf("took %+v from %q", p, text)
		}
	})
}
