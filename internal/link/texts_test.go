package link

import (
	"strings"
	"sync"
	"testing"
	"unsafe"

	"github.com/nearcache/nearcache/internal/testbed"
)

func TestEveryTextOfAClassFitsItsMemory(t *testing.T) {
	sizes := map[*sync.Pool]int{}
	for n := range 1<<largestTextBits + 2 {
		pool, size := textClass(n)
		if pooled := n >= smallestText && n <= 1<<largestTextBits; pooled != (pool != nil) {
			t.Fatalf("a text of %d bytes has the pool %p", n, pool)
		}
		if known, ok := sizes[pool]; pool != nil && (size < n || size > n+n/4 || ok && known != size) {
			t.Fatalf("a text of %d bytes gets %d, in a pool of %d", n, size, known)
		}
		sizes[pool] = size
	}
}

// Recycle would put a string of any other size in a pool whose next text overruns it.
func TestEveryKindOfStringHasTheMemoryOfItsClass(t *testing.T) {
	text := strings.Repeat("x", smallestText+2)
	pool, size := textClass(len(text))
	for _, raw := range []string{"+" + text + "\r\n", "$130\r\n" + text + "\r\n"} {
		testbed.Eventually(t, "a reply in memory from the pool", func() bool { // a pool may drop what it is given
			first := &make([]byte, size)[0]
			for pool.Get() != nil {
			}
			pool.Put(first)
			texts, err := parseReply([]byte(raw), nil)
			return err == nil && texts[0] == text && unsafe.StringData(texts[0]) == first
		})
	}
}

func TestOnlyAReplyThatNobodySharesIsOwned(t *testing.T) {
	t.Parallel()
	l, _, admin := open(t, testbed.RunEmbedded(t))
	value := strings.Repeat("x", smallestText)
	admin.MSet(t.Context(), "once", value, "twice", value)
	replies := make([]Reply, 3)
	l.Do(t.Context(), Read, timeout, []Op{{Key: "once"}, {Key: "twice"}, {Key: "twice"}}, replies)
	for i, want := range []string{value, "", ""} {
		if got := replies[i].Own().text; got != want || replies[i].Text != value {
			t.Errorf("reply %d owns %d of %d bytes", i, len(got), len(replies[i].Text))
		}
	}
}
