package link

import (
	"math/bits"
	"sync"
	"unsafe"
)

// A record's text is as large as all else that a Redis hit allocates, and dead once it is decoded. So the memory of texts
// between these sizes is used again, if their readers give it back. Smaller ones are as cheap to make anew.
const (
	smallestText    = 128
	largestTextBits = 16
)

// texts has four classes to each doubling. Each holds the first bytes of arrays, which unlike slices need no allocation.
var texts [4 * largestTextBits]sync.Pool

func textClass(n int) (pool *sync.Pool, size int) {
	if n < smallestText || n > 1<<largestTextBits {
		return nil, 0
	}
	shift := bits.Len(uint(n-1)) - 3
	steps := (n-1)>>shift + 1 // 5 to 8
	return &texts[4*shift+steps-5], steps << shift
}

// newText is string(from), in memory that Recycle takes.
func newText(from []byte) string {
	pool, size := textClass(len(from))
	if pool == nil {
		return string(from)
	}
	first, ok := pool.Get().(*byte)
	if !ok {
		first = &make([]byte, size)[0]
	}
	return unsafe.String(first, copy(unsafe.Slice(first, size), from))
}

// Own is the text of a reply that nobody else got.
type Own struct{ text string }

// Own is zero unless the text is this reply's alone, and came from newText.
func (r *Reply) Own() Own {
	if !r.own {
		return Own{}
	}
	return Own{r.Text}
}

// Recycle ends the text, and every string that was cut from it. Calling it is optional.
func (o *Own) Recycle() {
	if pool, _ := textClass(len(o.text)); pool != nil {
		pool.Put(unsafe.StringData(o.text))
	}
	o.text = ""
}
