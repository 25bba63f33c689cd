package local

// doorBits is what a door takes for each key that it remembers.
const doorBits = 6

// door is a Bloom filter of the keys that have had a copy lately. Most keys are read once. Keeping those from ristretto
// spares it most of its work, and lets half as many counters do. It needs Tier.mu.
type door struct {
	words []uint64
	keys  int
}

// knock notes a key, and reports whether it has been here before. A door that is full starts afresh.
func (d *door) knock(hash uint64) (known bool) {
	word, bits := &d.words[hash>>20%uint64(len(d.words))], uint64(1)<<(hash%64)|1<<(hash>>6%64)|1<<(hash>>12%64)
	if *word&bits == bits {
		return true
	}
	if d.keys++; d.keys > 64*len(d.words)/doorBits {
		clear(d.words)
		d.keys = 0
	}
	*word |= bits
	return false
}
