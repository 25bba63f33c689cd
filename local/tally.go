package local

const (
	// topRank is the most reads that are counted of a key.
	topRank          = 15
	countersPerBlock = 128
)

// tally is a count-min sketch of how often keys have been read lately. Ristretto's own takes six times the memory for each
// counter, and tells keys apart far worse, since it picks all of a key's counters by the same bits.
type tally []tallyBlock

// tallyBlock is a cache line of counters, of four bits each. A key has four of them.
type tallyBlock [countersPerBlock / 16]uint64

func newTally(counters int) tally { return make(tally, max(counters/countersPerBlock, 1)) }

func (t tally) bytes() int64 { return int64(len(t)) * countersPerBlock / 2 }

func (t tally) block(hash uint64) *tallyBlock { return &t[uint64(uint32(hash))*uint64(len(t))>>32] }

// counter returns where a key's nth counter is.
func (b *tallyBlock) counter(hash uint64, n int) (word *uint64, shift uint64) {
	at := hash >> (32 + 7*n) % countersPerBlock
	return &b[at/16], at % 16 * 4
}

// rank may be too high, but is never too low.
func (t tally) rank(hash uint64) uint32 {
	b, least := t.block(hash), uint64(topRank)
	for n := range 4 {
		word, shift := b.counter(hash, n)
		least = min(least, *word>>shift&topRank)
	}
	return uint32(least)
}

// raise changes only the counters that are below rank, which spares the keys that share the others.
func (t tally) raise(hash uint64, rank uint32) {
	b := t.block(hash)
	for n := range 4 {
		word, shift := b.counter(hash, n)
		was := *word >> shift & topRank
		*word += (max(was, uint64(rank)) - was) << shift
	}
}

func (t tally) halve() {
	for i := range t {
		for j, word := range &t[i] {
			t[i][j] = word >> 1 & 0x7777777777777777
		}
	}
}
