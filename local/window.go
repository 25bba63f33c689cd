package local

// window lists the copies that have lately arrived or returned. It lists their hashes, so that it keeps no released copy
// alive. Its methods need Tier.mu.
type window struct {
	queue  []uint64 // oldest first; some of their copies have been released since
	copies int
	bytes  int64
}

func (w *window) add(c *header) {
	w.queue = append(w.queue, c.hash)
	w.copies++
	w.bytes += int64(c.cost)
}

// remove leaves the hash in the queue, for whoever pops it to skip.
func (w *window) remove(c *header) {
	w.copies--
	w.bytes -= int64(c.cost)
}

// exceeds also bounds the queue, which a key that is rewritten again and again would lengthen without end.
func (w *window) exceeds(bytes int64) bool { return w.bytes > bytes || len(w.queue) > 2*w.copies+256 }

func (w *window) pop() (hash uint64) {
	hash, w.queue = w.queue[0], w.queue[1:]
	return hash
}
