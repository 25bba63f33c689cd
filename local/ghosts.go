package local

// ghosts remembers the keys whose copies were let go for lack of room.
type ghosts struct {
	turnedAway ghostList // by the window or by ristretto
	idle       ghostList // by evictIdle
}

func newGhosts(each int) ghosts { return ghosts{make(ghostList, each), make(ghostList, each)} }

func (g ghosts) bytes() int64 { return 2 * int64(len(g.turnedAway)+len(g.idle)) }

// ghostList knows keys by 16 bits of their hashes. Each overwrites another, so it has about as many of the latest as it is long.
type ghostList []uint16

func ghostOf(hash uint64) uint16 { return uint16(hash>>48) | 1 }

func (g ghostList) add(hash uint64) { g[hash%uint64(len(g))] = ghostOf(hash) }

// take reports whether the key is there, and forgets it.
func (g ghostList) take(hash uint64) bool {
	ghost := &g[hash%uint64(len(g))]
	if *ghost != ghostOf(hash) {
		return false
	}
	*ghost = 0
	return true
}
