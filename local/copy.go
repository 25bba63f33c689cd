package local

import (
	"math"
	"reflect"
	"sync/atomic"
	"unsafe"

	"github.com/nearcache/nearcache/internal/heapsize"
	"github.com/nearcache/nearcache/internal/mono"
)

// header is the untyped part of a Copy. What a hit reads comes last, next to the key and the value.
type header struct {
	mark     Mark
	groups   []Mark
	ticket   Ticket
	keptAt   mono.Time
	cost     int64
	version  int64
	released atomic.Bool

	behindDel bool // the copy that it replaces was still in ristretto's buffer

	notFound bool
	hash     uint64
	shelf    uint32
	chance   atomic.Uint32 // of a hit being sampled, out of MaxUint32
	expires  atomic.Int64  // zero once dropped
	checked  atomic.Uint64 // the tier's epoch when its groups were last seen valid
}

// Copy is a value, or the knowledge that there is none.
type Copy[K comparable, V any] struct {
	header // first, so that a *header of the same shelf is a *Copy
	scope  string
	key    K
	Value  V
}

// newCopy returns an empty Copy, and the heap that it takes. It has its own text of the key and the scope, since
// text cut from a request would keep the whole request alive.
func newCopy[K comparable, V any](key K, scope string) (c *Copy[K, V], bytes int64) {
	var keyText string
	isText := reflect.TypeFor[K]().Kind() == reflect.String
	if isText {
		keyText = *(*string)(unsafe.Pointer(&key))
	}
	var text []byte
	switch n := len(keyText) + len(scope); {
	case n == 0:
		c, bytes = new(Copy[K, V]), heapsize.Allocation(int64(unsafe.Sizeof(*c)))
	case n <= 24:
		c, text, bytes = withText[K, V, [24]byte]()
	case n <= 88:
		c, text, bytes = withText[K, V, [88]byte]()
	default:
		c, text = new(Copy[K, V]), make([]byte, n)
		bytes = heapsize.Allocation(int64(unsafe.Sizeof(*c))) + heapsize.Allocation(int64(n))
	}
	text = append(append(text[:0], keyText...), scope...)
	both := unsafe.String(unsafe.SliceData(text), len(text))
	if c.scope = both[len(keyText):]; isText {
		*(*string)(unsafe.Pointer(&c.key)) = both[:len(keyText)]
		return c, bytes
	}
	c.key = heapsize.Trim(key)
	return c, bytes + heapsize.Of(&c.key)
}

// withText makes a Copy with room for text right behind it, where comparing a key costs no further trip to memory.
func withText[K comparable, V any, Text [24]byte | [88]byte]() (*Copy[K, V], []byte, int64) {
	whole := new(struct {
		Copy[K, V]
		text Text
	})
	return &whole.Copy, unsafe.Slice((*byte)(unsafe.Pointer(&whole.text)), len(whole.text)), heapsize.Allocation(int64(unsafe.Sizeof(*whole)))
}

// Version is the value's version.
func (c *Copy[K, V]) Version() int64 { return c.version }

// NotFound reports whether the copy says that the key does not exist.
func (c *Copy[K, V]) NotFound() bool { return c.notFound }

// Hash is the hash of the copy's key and scope.
func (c *Copy[K, V]) Hash() uint64 { return c.hash }

// Sampled reports whether the nth hit, by any running count, is one to pass to Shelf.Note.
func (c *Copy[K, V]) Sampled(n uint64) bool { return uint32(n*golden>>32) <= c.chance.Load() }

// Weight is how many hits a sampled one stands for.
func (c *Copy[K, V]) Weight() float64 { return math.MaxUint32 / float64(c.chance.Load()) }

func (c *header) kill() { c.expires.Store(0) }

// servable holds the promise. The bus drops before it vouches, so vouching is read before the drops are.
func (t *Tier) servable(c *header, now mono.Time) bool {
	return t.alive(c, now) && (t.checked(c) || t.recheck(c))
}

func (t *Tier) alive(c *header, now mono.Time) bool {
	return (int64(now) < t.vouched.Load() || now < c.ticket.at().Add(t.maxStaleness)) && int64(now) < c.expires.Load()
}

func (t *Tier) checked(c *header) bool { return c.checked.Load() == t.epoch.Load() }

// recheck looks at a copy's groups, after some group has been dropped.
func (t *Tier) recheck(c *header) bool {
	epoch := t.epoch.Load()
	if !t.Valid(c.ticket, c.groups...) {
		c.kill()
		return false
	}
	c.checked.Store(epoch)
	return true
}
