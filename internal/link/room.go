package link

import (
	"math/bits"
	"sync"
	"unsafe"
)

// The copy of a record is two fifths of the garbage that a Redis hit leaves, and is of no use once its value is decoded. So a
// text is put in memory that its one reader may give back, of 128 B to 32 KiB. Tokens are shorter, and tests' records are not.
const (
	leastRoomBits = 7
	mostRoomBits  = 15
)

var spareRooms [mostRoomBits + 1]sync.Pool // of *byte, by the bits of their size

// Room is the memory of a Reply's Text. The zero Room is for a text that others may have too.
type Room struct{ text string }

func roomBits(size int) (n int, pooled bool) {
	n = bits.Len(uint(size - 1))
	return n, leastRoomBits <= n && n <= mostRoomBits
}

// copyText is string(raw). Only its result may be made a Room.
func copyText(raw []byte) string {
	n, pooled := roomBits(len(raw))
	if !pooled {
		return string(raw)
	}
	first, ok := spareRooms[n].Get().(*byte)
	if !ok {
		first = &make([]byte, 1<<n)[0]
	}
	copy(unsafe.Slice(first, len(raw)), raw)
	return unsafe.String(first, len(raw))
}

// Release lets another reply have the memory. It is never needed, and may be called once, when nothing is left that was cut
// from the text. It wipes the text, so that a mistake in that shows at once in any test, and not just under load.
func (r Room) Release() {
	if n, pooled := roomBits(len(r.text)); pooled {
		first := unsafe.StringData(r.text)
		clear(unsafe.Slice(first, len(r.text)))
		spareRooms[n].Put(first)
	}
}
