package keys

import (
	"math/bits"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// MaxCopies bounds the key copies of a record, and so what a write costs.
const MaxCopies = 64

// FirstRange is the range of hash slots that has a record's first key copy.
func FirstRange(record string) int { return int(xxhash.Sum64String(record) % Ranges) }

// CopyTag is the hash tag of copy i, from 1. Each copy halves a largest gap that those before it have left, so any
// number of them is spread over the slots, and no name depends on that number or on the Cluster's layout.
func CopyTag(firstRange, i int) string {
	return Tags[(firstRange+int(bits.Reverse8(uint8(i-1))>>4))%Ranges]
}

// Copy is the Redis key of a record's key copy i, from 1.
func Copy(record string, i int, sharded bool) string {
	var tag string
	if sharded {
		tag = CopyTag(FirstRange(record), i)
	}
	return record + "#" + strconv.Itoa(i) + tag
}

// CacheOf returns the name of a record's cache, as [Cache.Spelled] has it.
func (s Service) CacheOf(record string) string {
	name, rest, _ := strings.Cut(strings.TrimPrefix(record, s.prefix), ":")
	if name == tenantWord {
		_, rest, _ = strings.Cut(rest, ":")
		name, _, _ = strings.Cut(rest, ":")
	}
	return name
}

// CacheTokenOf is the key of the token of a record's cache.
func (s Service) CacheTokenOf(record string) string { return s.Own("cache:" + s.CacheOf(record)) }

// IsCacheToken tells a cache's token from a namespace's or a tenant's.
func (s Service) IsCacheToken(token string) bool { return strings.HasPrefix(token, s.Own("cache:")) }

// Spelled is the cache's name in its records' keys.
func (c *Cache) Spelled() string { return strings.TrimSuffix(c.infix, ":") }

// IsCopy tells a key copy's key from a record's, in which a # can only begin a part that has been shortened.
func IsCopy(key string) bool {
	at := strings.LastIndexByte(key, '#')
	if at < 0 {
		return false
	}
	number, _, _ := strings.Cut(key[at+1:], ":")
	return len(number) <= len(strconv.Itoa(MaxCopies))
}
