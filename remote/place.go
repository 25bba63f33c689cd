package remote

import "github.com/nearcache/nearcache/internal/keys"

// On Cluster a namespace has a token in each sixteenth of the hash slots, and a record is checked against one on
// its own shard. With a single token, every read of a cache would cross one shard, and die with it.
const (
	hashSlots   = 16384
	tokenCopies = keys.Ranges
	rangeWidth  = hashSlots / tokenCopies
)

var rangeTags = keys.Tags[:]

// copies is a set of indexes into rangeTags.
type copies uint16

func (c copies) has(i int) bool { return c&(1<<i) != 0 }
func (c *copies) add(i int)     { *c |= 1 << i }

// hashSlot is Redis Cluster's CRC-16, for a key without braces. go-redis keeps its own private.
func hashSlot(key string) int {
	var crc uint16
	for i := range len(key) {
		x := byte(crc>>8) ^ key[i]
		x ^= x >> 4
		crc = crc<<8 ^ uint16(x)<<12 ^ uint16(x)<<5 ^ uint16(x)
	}
	return int(crc) % hashSlots
}

var unsuffixed = []string{""}

func (s *Store) suffixes() []string {
	if s.link.Sharded() {
		return rangeTags
	}
	return unsuffixed
}

// Place returns the keys of the tokens that a record is checked against. Any copy is safe, since a bump replaces
// them all; a change of copy, after resharding, costs a miss or a call of FindMoved.
func (s *Store) Place(record string, namespaces []string) []string {
	if !s.link.Sharded() {
		return namespaces
	}
	tag := rangeTags[s.link.Nearest(record, rangeTags, hashSlot(record)/rangeWidth)]
	tokens := make([]string, len(namespaces))
	for i, namespace := range namespaces {
		tokens[i] = namespace + tag
	}
	return tokens
}
