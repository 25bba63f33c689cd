package local

import (
	"math"
	"reflect"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/value"
)

// header is the untyped part of a Copy. What a hit reads comes last, next to the key and the value.
type header struct {
	mark    keys.Mark
	next    *header      // in the index
	groups  *[]keys.Mark // may be shared
	version int64
	cost    uint32
	waited  uint32 // microseconds from its ticket until it was kept
	ticket  Ticket

	hash    uint64
	cache   uint32
	state   atomic.Uint32
	expires atomic.Int64  // zero once dropped
	checked atomic.Uint64 // the tier's epoch when its groups were last seen valid
}

// The parts of a header's state.
const (
	wasHit = 1 << iota // since the policy last looked

	// These never change.
	notFound
	scoped    // the Copy is the start of a scopedCopy
	dependent // it has a Basis

	// These change under Tier.mu.
	proven // its key has been read more than once
	inWindow
	inStore
	placeMask = inWindow | inStore // zero before it is kept, and once released

	trialShift = 8
	trialMask  = 0xff << trialShift // the seconds of its trial, until its first hit

	chanceMask = math.MaxUint32 &^ (1<<16 - 1) // the chance of a hit being sampled, out of MaxUint32
)

func (c *header) set(mask, to uint32) {
	for {
		old := c.state.Load()
		if c.state.CompareAndSwap(old, old&^mask|to&mask) {
			return
		}
	}
}

func (c *header) is(flag uint32) bool { return c.state.Load()&flag != 0 }

func (c *header) place() uint32 { return c.state.Load() & placeMask }

func trialBits(trial time.Duration) uint32 {
	seconds := (trial + time.Second - 1) / time.Second
	if seconds > trialMask>>trialShift {
		return 0
	}
	return uint32(seconds) << trialShift
}

// noteHit is for a copy that lacks wasHit, so the cores that read a hot one go on sharing its cache line. It ends the copy's
// trial, or reports false if the hit is too late for that.
func (c *header) noteHit(now mono.Time) bool {
	if now >= c.end() {
		return false
	}
	c.set(wasHit|trialMask, wasHit)
	return true
}

func (c *header) noteKept(now mono.Time) {
	c.waited = uint32(min(max(now.Sub(c.ticket.At).Microseconds(), 0), math.MaxUint32))
}

// keptAt is never too late.
func (c *header) keptAt() mono.Time {
	return c.ticket.At.Add(time.Duration(c.waited) * time.Microsecond)
}

// Copy is a value, or the knowledge that there is none.
type Copy[K comparable, V any] struct {
	header // first, so that a *header of the same cache is a *Copy
	key    K
	Value  V
}

// scopedCopy spares the copies without a scope the room for one.
type scopedCopy[K comparable, V any] struct {
	Copy[K, V]
	scope string
}

func (c *Copy[K, V]) inScope(scope string) bool {
	if c.state.Load()&scoped == 0 {
		return scope == ""
	}
	return (*scopedCopy[K, V])(unsafe.Pointer(c)).scope == scope
}

// newCopy returns an empty Copy, and the heap that it takes. It has its own text of the key and the scope, since
// text cut from a request would keep the whole request alive.
func newCopy[K comparable, V any](key K, scope string) (c *Copy[K, V], bytes int64) {
	var keyText, text string
	isText := reflect.TypeFor[K]().Kind() == reflect.String
	if isText {
		keyText = *(*string)(unsafe.Pointer(&key))
	}
	if scope == "" {
		c, text, bytes = withText[Copy[K, V]](keyText, "")
	} else {
		var whole *scopedCopy[K, V]
		whole, text, bytes = withText[scopedCopy[K, V]](keyText, scope)
		c, whole.scope = &whole.Copy, text[len(keyText):]
		c.state.Store(scoped)
	}
	if isText {
		*(*string)(unsafe.Pointer(&c.key)) = text[:len(keyText)]
		return c, bytes
	}
	c.key = value.TrimKey(key)
	return c, bytes + value.KeySize(key)
}

// withText makes a T, and joins two strings. Short text goes right behind the T, where comparing a key costs no further
// trip to memory.
func withText[T any](first, second string) (made *T, joined string, bytes int64) {
	var text []byte
	switch n := len(first) + len(second); {
	case n == 0 || n > 96:
		made, text = new(T), make([]byte, n)
		bytes = value.Allocation(int64(unsafe.Sizeof(*made))) + value.Allocation(int64(n))
	case n <= 8:
		made, text, bytes = withRoom[T, [8]byte]()
	case n <= 16:
		made, text, bytes = withRoom[T, [16]byte]()
	case n <= 24:
		made, text, bytes = withRoom[T, [24]byte]()
	case n <= 48:
		made, text, bytes = withRoom[T, [48]byte]()
	default:
		made, text, bytes = withRoom[T, [96]byte]()
	}
	text = append(append(text[:0], first...), second...)
	return made, unsafe.String(unsafe.SliceData(text), len(text)), bytes
}

func withRoom[T any, Room [8]byte | [16]byte | [24]byte | [48]byte | [96]byte]() (*T, []byte, int64) {
	whole := new(struct {
		made T
		room Room
	})
	return &whole.made, unsafe.Slice((*byte)(unsafe.Pointer(&whole.room)), len(whole.room)), value.Allocation(int64(unsafe.Sizeof(*whole)))
}

// Version is the value's version.
func (c *Copy[K, V]) Version() int64 { return c.version }

// NotFound reports whether the copy says that the key does not exist.
func (c *Copy[K, V]) NotFound() bool { return c.state.Load()&notFound != 0 }

// Dependent reports whether the copy has a Basis.
func (c *Copy[K, V]) Dependent() bool { return c.state.Load()&dependent != 0 }

// Hash is the hash of the copy's key and scope.
func (c *Copy[K, V]) Hash() uint64 { return c.hash }

// Sampled reports whether the nth hit, by any running count, is one to pass to Cache.Note.
func (c *Copy[K, V]) Sampled(n uint64) bool {
	return uint32(n*golden>>32) <= c.state.Load()|^uint32(chanceMask) // chance, which is not inlined here
}

// Weight is how many hits a sampled one stands for.
func (c *Copy[K, V]) Weight() float64 { return math.MaxUint32 / float64(c.chance()) }

func (c *header) chance() uint32 { return c.state.Load() | ^uint32(chanceMask) }

// end is when the copy expires, or its trial does. A hit only lifts the trial, so nothing takes a copy past Item.Expires.
func (c *header) end() mono.Time {
	end := mono.Time(c.expires.Load())
	if seconds := c.state.Load() & trialMask >> trialShift; seconds != 0 {
		return min(end, c.keptAt().Add(time.Duration(seconds)*time.Second))
	}
	return end
}

func (c *header) kill() { c.expires.Store(0) }
