package keys

import (
	"strings"

	"github.com/cespare/xxhash/v2"
)

// Mark names something that can be invalidated, the same way on every instance: 48 bits of the hash of its Redis
// key, 14 bits of the hash of its cache's name, and its kind. Two things that share a mark are dropped together.
type Mark uint64

// The kinds of mark. Everything is the fourth.
const (
	KindKey Mark = iota // zero, so a key's mark sets no bit for it
	KindGroup
	KindCache
	kindMask Mark = 3

	cacheMask Mark = 0xffff &^ kindMask
)

// Everything is the mark of all that an instance holds.
const Everything = kindMask

// Kind is KindKey, KindGroup, KindCache or Everything.
func (m Mark) Kind() Mark { return m & kindMask }

func mark(redisKey string) Mark { return Mark(xxhash.Sum64String(redisKey)) &^ 0xffff }

// CacheMark names a whole cache by its token's key.
func CacheMark(tokenKey string) Mark {
	return Mark(xxhash.Sum64String(tokenKey))&^kindMask | KindCache
}

// GroupMark names a namespace or a tenant by its token's key.
func GroupMark(tokenKey string) Mark { return mark(tokenKey) | KindGroup }

// KeyMark names one record of a cache.
func KeyMark(cache Mark, redisKey string) Mark { return mark(redisKey) | cache&cacheMask }

// KeyOf reports whether m may name a record of cache.
func (m Mark) KeyOf(cache Mark) bool { return m&0xffff == cache&cacheMask }

// MarkOf is the mark of a record, or of any copy of a token, from its Redis key alone.
func (s Service) MarkOf(key string, token bool) Mark {
	if !token {
		return KeyMark(CacheMark(s.CacheTokenOf(key)), key)
	}
	name := Untagged(key)
	if s.IsCacheToken(name) {
		return CacheMark(name)
	}
	return GroupMark(name)
}

// Untagged is the name of a token, given any of its copies. Braces are escaped elsewhere in a key.
func Untagged(token string) string {
	name, _, _ := strings.Cut(token, ":{")
	return name
}
