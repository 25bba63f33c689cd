package local

// window holds the newest copies, whatever their keys' past: ristretto would turn away a key that has only just come
// into use. It lists hashes, so that it keeps no replaced copy alive. Its methods need Tier.mu.
type window struct {
	queue  []uint64 // oldest first; some have left
	copies int
	bytes  int64
	room   int64
	warm   int // how many of the oldest have been warmed

	// Some traffic comes back to what is recent, and some to what is frequent. A key that has just been turned
	// away would have hit in a larger window, and one that has just been evicted in a larger store.
	turnedAway, evicted lately
}

func (w *window) add(c *header) {
	w.queue = append(w.queue, c.hash)
	w.copies++
	w.bytes += int64(c.cost)
}

func (w *window) remove(c *header) {
	w.copies--
	w.bytes -= int64(c.cost)
}

func (w *window) exceeds(bytes int64) bool { return w.bytes > bytes || len(w.queue) > 2*w.copies+256 }

func (w *window) pop() (hash uint64) {
	hash, w.queue, w.warm = w.queue[0], w.queue[1:], w.warm-1
	return hash
}

// wants returns by how many bytes a new copy's past says that the window should grow, or shrink.
func (w *window) wants(c *header) int64 {
	switch {
	case w.turnedAway.take(c.hash):
		return int64(c.cost)
	case w.evicted.take(c.hash):
		return -int64(c.cost)
	}
	return 0
}

// lately remembers about as many of the last hashes as it is long.
type lately []uint32

func (l lately) cell(hash uint64) *uint32 { return &l[hash%uint64(len(l))] }

func (l lately) add(hash uint64) { *l.cell(hash) = uint32(hash >> 32) }

func (l lately) take(hash uint64) bool {
	cell := l.cell(hash)
	found := *cell == uint32(hash>>32)
	if found {
		*cell = 0
	}
	return found
}
