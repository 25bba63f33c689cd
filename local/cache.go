package local

import (
	"encoding/binary"
	"hash/maphash"
	"math"
	"math/bits"
	"math/rand/v2"
	"reflect"
	"time"
	"unsafe"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// Cache is one cache's typed view of a Tier. A copy is found by its key and a scope, such as a tenant.
type Cache[K comparable, V any] struct {
	tier  *Tier
	id    uint32
	trust Trust
	word  bool // K is a 64-bit integer
	text  bool // K is a string
	salt  uint64
	seed  maphash.Seed
}

// NewCache returns an empty Cache.
func NewCache[K comparable, V any](t *Tier, trust Trust) Cache[K, V] {
	key := reflect.TypeFor[K]()
	integer := key.Kind() >= reflect.Int && key.Kind() <= reflect.Uintptr
	return Cache[K, V]{
		tier: t, id: t.addCache(), trust: trust, word: integer && key.Size() == 8, text: key.Kind() == reflect.String,
		salt: rand.Uint64(), seed: maphash.MakeSeed(),
	}
}

const golden = 0x9e3779b97f4a7c15

// Hash identifies a key within a scope, in this process only.
func (s *Cache[K, V]) Hash(key K, scope string) uint64 {
	if scope == "" {
		return s.hashKey(key)
	}
	return s.hashKey(key)*golden ^ maphash.Comparable(s.seed, scope)
}

// hashKey multiplies out the usual keys, for which the call into maphash would be a fifth of a hit.
func (s *Cache[K, V]) hashKey(key K) uint64 {
	const word, longest = 8, 48
	if s.word {
		// mix twice, which is not inlined here
		hi, lo := bits.Mul64(*(*uint64)(unsafe.Pointer(&key))^s.salt, golden)
		hi, lo = bits.Mul64(hi^lo, golden)
		return hi ^ lo
	}
	if s.text {
		if text := *(*string)(unsafe.Pointer(&key)); len(text) >= word && len(text) <= longest {
			bytes, hash := unsafe.Slice(unsafe.StringData(text), len(text)), s.salt*uint64(len(text))
			last := binary.LittleEndian.Uint64(bytes[len(bytes)-word:])
			for ; len(bytes) > word; bytes = bytes[word:] {
				hash = mix(hash ^ binary.LittleEndian.Uint64(bytes))
			}
			return mix(mix(hash ^ last))
		}
	}
	return maphash.Comparable(s.seed, key)
}

func mix(x uint64) uint64 {
	hi, lo := bits.Mul64(x, golden)
	return hi ^ lo
}

// Get returns the key's copy, if that may be served, and the time at which it asked. It allocates nothing.
func (s *Cache[K, V]) Get(key K, scope string) (*Copy[K, V], mono.Time) {
	var hash uint64
	if scope == "" {
		hash = s.hashKey(key)
	} else {
		hash = s.Hash(key, scope)
	}
	found, now := s.tier.find(hash, s.id, s.trust)
	c := (*Copy[K, V])(unsafe.Pointer(found))
	if c == nil || c.key != key || !c.inScope(scope) {
		return nil, now
	}
	return c, now
}

// Note follows a sampled hit, and has the copy's hits sampled one in every.
func (s *Cache[K, V]) Note(c *Copy[K, V], every float64) {
	c.set(chanceMask, uint32(math.MaxUint32/max(every, 1)))
}

// Item is what Put keeps.
type Item[K comparable, V any] struct {
	Key      K
	Scope    string
	Value    V
	Version  int64
	NotFound bool
	Bytes    int64 // the heap that Value refers to

	Ticket  Ticket
	Mark    keys.Mark
	Groups  []keys.Mark
	Bases   []*Basis // of a value that was built from others
	Expires mono.Time
	// Trial, unless it is zero, ends the copy this long after it is kept, if it has had no hit by then. It is rounded up to
	// seconds, and one of over four minutes counts as none.
	Trial time.Duration
}

// Put keeps a copy, unless its ticket has lapsed or there is no room, and reports whether it did.
func (s *Cache[K, V]) Put(item *Item[K, V]) bool {
	t, now := s.tier, mono.Now()
	epoch := t.epoch.Load()
	if item.Expires <= now || !t.Valid(item.Ticket, item.Groups...) {
		return false
	}
	c, bytes := newCopy[K, V](item.Key, item.Scope)
	c.Value = item.Value
	valueBytes := max(item.Bytes, 0)
	groups, groupBytes := t.groups.share(item.Groups)
	bytes += bookkeepingBytes + groupBytes
	for _, b := range item.Bases {
		c.state.Or(dependent)
		if bytes += bytesPerDependent; !b.Shared {
			bytes += b.bytes()
		}
	}
	if valueBytes > math.MaxUint32-bytes {
		return false
	}
	c.hash, c.cache, c.version, c.cost = s.Hash(item.Key, item.Scope), s.id, item.Version, uint32(bytes+valueBytes)
	c.mark, c.groups, c.ticket = item.Mark, groups, item.Ticket
	c.noteKept(now)
	c.expires.Store(int64(item.Expires))
	c.checked.Store(epoch)
	c.state.Or(chanceMask | trialBits(item.Trial))
	if item.NotFound {
		c.state.Or(notFound)
	}
	if c.is(dependent) && !t.dependents.add(t, &c.header, item.Bases) {
		return false
	}
	kept := t.keep(&c.header, s.trust, now)
	if !kept && c.is(dependent) {
		t.dependents.remove(&c.header)
	}
	return kept
}

// Info describes a copy without its value.
type Info struct {
	Version  int64
	NotFound bool
	Bytes    int64
	Expires  mono.Time
}

// Inspect describes the copy with this mark, if there is one that would be served.
func (s *Cache[K, V]) Inspect(m keys.Mark, now mono.Time) (Info, bool) {
	c := s.tier.index.find(m)
	if c == nil || !s.tier.servable(c, s.trust, now) {
		return Info{}, false
	}
	return Info{Version: c.version, NotFound: c.is(notFound), Bytes: c.storeCost(), Expires: c.end()}, true
}
