package link

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/nearcache/nearcache/internal/keys"
)

// Redis answers nobody while it copies the records of one MGET, and a key does not show how large its record is. So where
// a round trip could bring back too much, it asks only for the head of each record that it has not seen before. That is the
// whole of a small one. The others are then read a few at a time.
const (
	// riskyBytes takes Redis some milliseconds to copy. Up to fewUnsized records are read whole, whatever the risk.
	riskyBytes = 8 << 20
	fewUnsized = 8
	// A cache's records are taken to be of firstCeiling at first. Each that is seen takes an eighth off that, down to its
	// own size, or to leastCeiling, at which a full batch is no risk.
	firstCeiling = 1 << 20
	leastCeiling = riskyBytes / fullPartOps
	ceilingCells = 1024
)

var (
	head      = Command("getrange").First()
	headRange = []string{"0", strconv.Itoa(largeBytes - 1)}

	errLarge = errors.New("only the head of a large record has been read")
)

// ceilings is how large each cache's records have lately been at most. Caches may share a cell. Zero is firstCeiling.
type ceilings [ceilingCells]atomic.Int32

// cacheCursor finds the cells of keys, most of which are of the same cache as the one before.
type cacheCursor struct {
	name string
	cell *atomic.Int32
}

// cellOf is nil for any key but a record's. The library's own keys are all small.
func (cs *ceilings) cellOf(key string, last *cacheCursor) *atomic.Int32 {
	_, inService, _ := strings.Cut(key, ":")
	name := keys.Service{}.CacheOf(inService)
	if name == "" || name[0] == '#' {
		return nil
	}
	if name != last.name {
		last.name, last.cell = name, &cs[xxhash.Sum64String(name)%ceilingCells]
	}
	return last.cell
}

func ceiling(cell *atomic.Int32) int {
	if cell == nil {
		return 0
	}
	if bytes := cell.Load(); bytes != 0 {
		return int(bytes)
	}
	return firstCeiling
}

// see takes in the size of a record. For a cache of small ones it soon writes nothing.
func (cs *ceilings) see(key string, size int, last *cacheCursor) {
	if cell := cs.cellOf(key, last); cell != nil {
		was := ceiling(cell)
		if is := max(was-was/8, min(size, riskyBytes), leastCeiling); is != was {
			cell.Store(int32(is))
		}
	}
}

func (z *sizes) unsized(op *Op) bool { return op.expect == 0 && z.of(op.Key) == 0 }

// risky reports whether ops are plain reads that could bring back too much.
func (z *sizes) risky(class Class, ops []Op) bool {
	if len(ops) <= fewUnsized || !divisible(class, ops) {
		return false
	}
	var last cacheCursor
	var records, bytes int
	for i := range ops {
		if most := ceiling(z.ceilings.cellOf(ops[i].Key, &last)); most > leastCeiling && z.unsized(&ops[i]) {
			records, bytes = records+1, bytes+most
		}
	}
	return records > fewUnsized && bytes > riskyBytes
}

// planHeads is newPlan for ops that are risky.
func (z *sizes) planHeads(ops []Op) *plan {
	p := newPlan(ops, spans{})
	var last cacheCursor
	for i, at := range p.places {
		if c := at.call; c.verb == mget && z.ceilings.cellOf(ops[i].Key, &last) != nil && z.unsized(&ops[i]) {
			c.verb, c.args = head, append(c.args, headRange...)
		}
	}
	// Records come before their tokens, or a value might be found whose token was not there yet, and be loaded again.
	slices.SortStableFunc(p.calls, func(a, b *call) int { return a.verb.rank - b.verb.rank })
	return p
}

func isLarge(r Reply) bool { return r.Err != nil && errors.Is(r.Err, errLarge) }

// readLarge reads the records of which only the head has come. Each round shows what to expect of the next, which is larger.
func (l *Link) readLarge(c *caller, ops []Op, out []Reply) {
	var last cacheCursor
	for round := bulkyOnWire; slices.ContainsFunc(out, isLarge); round = min(4*round, fullPartOps) {
		room, late := round, false
		picked := func(i int) bool {
			if room == 0 || !isLarge(out[i]) {
				return false
			}
			room--
			return true
		}
		forSome(ops, out, picked, func(ops []Op, out []Reply) {
			for i := range ops {
				ops[i].expect = int32(max(ceiling(l.sizes.ceilings.cellOf(ops[i].Key, &last)), largeBytes))
			}
			c.whole = false
			l.collect(c, l.submitParts(c, ops, out), out)
			late = slices.ContainsFunc(out, func(r Reply) bool { return errors.Is(r.Err, ErrTimeout) })
		})
		if late || c.ctx.Err() != nil { // a call waits for a silent server once
			for i := range out {
				if isLarge(out[i]) {
					out[i].Err = ErrTimeout
				}
			}
		}
	}
}
