package keys

// CacheBits is what the marks of a cache and of its records have in common. Two caches may share them.
type CacheBits uint16

// Cache returns the bits of m's cache. There are none for a mark that may cover values of any cache.
func (m Mark) Cache() (bits CacheBits, ok bool) {
	return CacheBits(m & cacheMask), m.Kind() == KindKey || m.Kind() == KindCache
}
