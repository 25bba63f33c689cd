package local

import (
	"hash/maphash"
	"math"
	"math/bits"
	"math/rand/v2"
	"reflect"
	"strings"
	"unsafe"

	"github.com/nearcache/nearcache/internal/heapsize"
	"github.com/nearcache/nearcache/internal/mono"
)

// Shelf is one cache's typed view of a Tier. A copy is found by its key and a scope, such as a tenant.
type Shelf[K comparable, V any] struct {
	tier *Tier
	id   uint32
	word bool // K is a 64-bit integer, which a multiplication hashes
	salt uint64
	seed maphash.Seed
}

// NewShelf returns an empty Shelf.
func NewShelf[K comparable, V any](t *Tier) Shelf[K, V] {
	key := reflect.TypeFor[K]()
	integer := key.Kind() >= reflect.Int && key.Kind() <= reflect.Uintptr
	return Shelf[K, V]{tier: t, id: t.shelves.Add(1), word: integer && key.Size() == 8, salt: rand.Uint64(), seed: maphash.MakeSeed()}
}

const golden = 0x9e3779b97f4a7c15

// Hash identifies a key within a scope, in this process only.
func (s *Shelf[K, V]) Hash(key K, scope string) uint64 {
	if scope == "" {
		return s.hashKey(key)
	}
	return s.hashKey(key)*golden ^ maphash.Comparable(s.seed, scope)
}

func (s *Shelf[K, V]) hashKey(key K) uint64 {
	if !s.word {
		return maphash.Comparable(s.seed, key)
	}
	hi, lo := bits.Mul64(*(*uint64)(unsafe.Pointer(&key))^s.salt, golden)
	hi, lo = bits.Mul64(hi^lo, 0xd1b54a32d192ed03)
	return hi ^ lo
}

// Get returns the key's copy, if that may be served now. It allocates nothing.
func (s *Shelf[K, V]) Get(key K, scope string, now mono.Time) *Copy[K, V] {
	var hash uint64
	if scope == "" {
		hash = s.hashKey(key)
	} else {
		hash = s.Hash(key, scope)
	}
	c := (*Copy[K, V])(unsafe.Pointer(s.tier.find(hash, s.id, now)))
	if c == nil || c.key != key || len(c.scope) != len(scope) || scope != "" && c.scope != scope {
		return nil
	}
	return c
}

// Note tells the eviction policy of a sampled hit, which the table hid from it, and sets the sampling rate from the
// key's recent reads. Reporting a hit costs several hits' time, so every key gets about the same few samples: all
// the hits of a lukewarm key, where admission is decided, and almost none of a hot one.
func (s *Shelf[K, V]) Note(c *Copy[K, V], recentReads float64) {
	const samples, heaviest = 64, 4096
	c.chance.Store(uint32(math.MaxUint32 / min(max(recentReads/samples, 1), heaviest)))
	s.tier.lookup(c.hash)
}

// Item is what Put keeps.
type Item[K comparable, V any] struct {
	Key      K
	Scope    string
	Value    V
	Version  int64
	NotFound bool
	MinBytes int64 // what Value keeps alive at least, if it may point into a larger buffer

	Ticket  Ticket
	Mark    Mark
	Groups  []Mark
	Expires mono.Time
}

// Put keeps a copy, unless its ticket has lapsed or there is no room, and reports whether it did.
func (s *Shelf[K, V]) Put(item *Item[K, V]) bool {
	t, now := s.tier, mono.Now()
	epoch := t.epoch.Load()
	if item.Expires <= now || !t.Valid(item.Ticket, item.Groups...) {
		return false
	}
	// A key cut from a request would keep the whole request alive.
	c := &Copy[K, V]{key: item.Key, scope: strings.Clone(item.Scope), Value: item.Value}
	if key := reflect.ValueOf(&c.key).Elem(); key.Kind() == reflect.String {
		key.SetString(strings.Clone(key.String()))
	}
	c.hash, c.shelf, c.notFound, c.version = s.Hash(item.Key, item.Scope), s.id, item.NotFound, item.Version
	c.mark, c.groups, c.ticket, c.keptAt = item.Mark, item.Groups, item.Ticket, now
	c.expires.Store(int64(item.Expires))
	c.checked.Store(epoch)
	c.chance.Store(math.MaxUint32)
	c.cost = bookkeepingBytes + heapsize.Allocation(int64(unsafe.Sizeof(*c))) + heapsize.Allocation(int64(len(c.scope))) +
		heapsize.Of(&c.groups) + heapsize.Of(&c.key) + max(heapsize.Of(&c.Value), item.MinBytes)
	return t.keep(&c.header, item.Expires-now)
}
