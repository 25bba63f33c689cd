package repair

import (
	"slices"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// journal finds the writes that a shard has confirmed and then lost. It does no I/O, and is not safe for concurrent use.
//
// Each trip to the shard has a number, which it adds to the witness after its writes. Replication keeps order, so a
// server whose witness has the number has the writes. The witness is a set, not a count: whatever is sent after a
// failover, runs twice or arrives late adds only its own number, and so cannot hide the lack of another.
//
// A number is void if its trip failed, or once its writes have been reported lost. Later trips add the void numbers,
// which keeps the set to a few spans.
type journal[W any] struct {
	horizon time.Duration // how long an entry is kept

	last    uint64  // the number of the newest trip
	ended   spans   // trips that are confirmed or void
	kept    spans   // trips that are confirmed, those that entries has forgotten too
	void    spans   // that the witness may lack
	born    uint64  // of the newest witness seen
	births  []birth // of the latest witnesses
	entries []entry[W]
	bytes   int
}

// birth is a witness, and the newest trip when it was first seen. It was there before any later trip began.
type birth struct{ born, seenBy uint64 }

// knownBirths is how many are remembered. A failover goes back only moments, and an older witness passes for a new one.
const knownBirths = 16

// entry is what one trip wrote.
type entry[W any] struct {
	number uint64
	at     mono.Time
	bytes  int
	writes []W
}

// trip is one round trip that advances the witness.
type trip struct {
	number uint64
	born   uint64
	void   spans
	// Only these can be missed. A trip that ends later may have run after this one, on another connection.
	before spans
}

// witness is what a trip left in Redis.
type witness struct {
	born    uint64 // the number of the trip that made the key
	numbers spans
	twice   bool // the trip's number was there already
}

// early reports whether the trip may have added its number before some of its writes too. Those need a further trip.
//
//  1. Redis does not know a write's script, but runs the witness's.
//  2. A replica gets this far.
//  3. Both are sent again, and run. If the witness was evicted meanwhile, it does not show the first run.
//  4. The replica takes over, with the number and without the write.
func (t trip) early(seen witness) bool { return seen.twice || seen.born != t.born }

// loss is what a witness shows to be missing.
type loss[W any] struct {
	trips  bool // there is something, if only heartbeats
	writes []W
	deep   bool // some of it is no longer in the journal
	// The witness itself was gone: Redis is empty, has evicted it, or has gone back to before it was made.
	gone bool
}

// spareSpans is how many spans of forgotten trips are enough: a shard that lacks an older one lacks these too.
const spareSpans = 64

func (j *journal[W]) begin() trip {
	j.last++
	return trip{number: j.last, born: j.born, void: slices.Clone(j.void), before: slices.Clone(j.ended)}
}

// fail ends a trip that got no witness.
func (j *journal[W]) fail(t trip) {
	j.ended.add(t.number, t.number)
	j.void.add(t.number, t.number)
}

// confirm ends a trip whose writes, if any, came before seen on the same server. It keeps them.
func (j *journal[W]) confirm(t trip, seen witness, writes []W, bytes int, now mono.Time) (l loss[W]) {
	j.void = j.void.without(seen.numbers)
	seenBy := j.firstSight(seen.born)
	if missing := t.before.without(seen.numbers); len(missing) > 0 {
		l = j.giveUp(missing, seenBy)
	}
	j.born = seen.born
	j.ended.add(t.number, t.number)
	j.kept.add(t.number, t.number)
	j.entries, j.bytes = append(j.entries, entry[W]{t.number, now, bytes, writes}), j.bytes+bytes
	// Entries age only here, just after a check, so an outage of any length costs none that is in doubt.
	for oldest := &j.entries[0]; now.Sub(oldest.at) > j.horizon && t.before.has(oldest.number); oldest = &j.entries[0] {
		j.forget()
	}
	return l
}

// firstSight returns the newest trip at the time that a witness was first seen.
func (j *journal[W]) firstSight(born uint64) (seenBy uint64) {
	if at := slices.IndexFunc(j.births, func(b birth) bool { return b.born == born }); at >= 0 {
		return j.births[at].seenBy
	}
	j.births = append(j.births[max(len(j.births)+1-knownBirths, 0):], birth{born, j.last})
	return j.last
}

// giveUp makes numbers void, and returns what they stood for. A witness proves the loss only of a trip that began after
// it was first seen, which is one above seenBy. Any other may have been in an earlier witness, which Redis has evicted:
//
//  1. Trips 7 and 8 are under way. 7 runs, the witness is evicted, and 8 makes a new one.
//  2. 8 is answered, and then 7.
//  3. Trip 9 finds the same witness as 8 did, and no 7 in it.
func (j *journal[W]) giveUp(missing spans, seenBy uint64) (l loss[W]) {
	for _, sp := range missing {
		j.void.add(sp.lo, sp.hi)
	}
	lost := missing.without(missing.without(j.kept))
	if len(lost) == 0 {
		return l
	}
	var found spans
	j.entries = slices.DeleteFunc(j.entries, func(e entry[W]) bool {
		if !lost.has(e.number) {
			return false
		}
		found.add(e.number, e.number)
		l.writes, j.bytes = append(l.writes, e.writes...), j.bytes-e.bytes
		return true
	})
	j.kept = j.kept.without(lost)
	l.trips, l.deep = true, len(lost.without(found)) > 0
	l.gone = lost[len(lost)-1].hi <= seenBy
	return l
}

// shrink forgets the oldest entries until the rest fit in limit bytes.
func (j *journal[W]) shrink(limit int) {
	for j.bytes > limit {
		j.forget()
	}
}

func (j *journal[W]) forget() {
	j.bytes -= j.entries[0].bytes
	j.entries[0] = entry[W]{}
	j.entries = j.entries[1:]
	if len(j.kept) > len(j.entries)+spareSpans && !slices.ContainsFunc(j.entries, func(e entry[W]) bool { return e.number <= j.kept[0].hi }) {
		j.kept = j.kept[1:]
	}
}

// handOver returns every write and forgets it, for a witness that is no longer on the same server as they are.
func (j *journal[W]) handOver() (writes []W) {
	for _, e := range j.entries {
		writes = append(writes, e.writes...)
	}
	j.entries, j.kept, j.bytes = nil, nil, 0
	return writes
}
