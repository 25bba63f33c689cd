package link

import (
	"bytes"
	"testing"
)

func TestReleaseWipesOnlyItsOwnText(t *testing.T) {
	for _, size := range []int{0, 1, 64, 65, 128, 129, 5000, 1 << mostRoomBits, 1<<mostRoomBits + 1} {
		raw := bytes.Repeat([]byte("x"), size)
		released, kept := copyText(raw), copyText(raw)
		Room{released}.Release()
		if wiped, want := released != string(raw), size > 64 && size <= 1<<mostRoomBits; wiped != want {
			t.Errorf("%d bytes: wiped is %t", size, wiped)
		}
		next := bytes.Repeat([]byte("y"), size)
		if copyText(next) != string(next) || kept != string(raw) {
			t.Errorf("%d bytes: a text that was not released has changed", size)
		}
	}
}
