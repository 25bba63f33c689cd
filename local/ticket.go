package local

import (
	"sync/atomic"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// Ticket is taken before asking Redis or the origin. What they say may be kept only if nothing that covers it has
// been dropped since.
type Ticket struct {
	At  mono.Time
	seq int64
}

// stripes holds, for the marks that hash to each stripe, the sequence number of the last drop. Sequence numbers
// are times, made unique.
type stripes []atomic.Int64

func (t *Tier) stripe(m keys.Mark) *atomic.Int64 {
	s := t.stripes[m.Kind()]
	return &s[int(m>>16)&(len(s)-1)]
}

// Ticket takes a ticket. now must have been read before the call.
func (t *Tier) Ticket(now mono.Time) Ticket { return Ticket{At: now, seq: t.seq.Load()} }

// Valid reports whether the tier and all of marks have gone undropped since the ticket was taken. It may wrongly
// say no, when another mark of the same stripe was dropped.
func (t *Tier) Valid(ticket Ticket, marks ...keys.Mark) bool {
	return t.stripe(keys.Everything).Load() <= ticket.seq && int64(t.LastDrop(marks...)) <= ticket.seq
}

// LastDrop is no earlier than the last drop of any of marks, and zero if there was none.
func (t *Tier) LastDrop(marks ...keys.Mark) mono.Time {
	var last int64
	for _, m := range marks {
		last = max(last, t.stripe(m).Load())
	}
	return mono.Time(last)
}

// LastGroupDrop is the time of the last drop of any namespace, tenant or cache, and zero if there was none.
func (t *Tier) LastGroupDrop() mono.Time {
	var last int64
	for _, s := range t.stripes[keys.KindGroup:keys.Everything] {
		for i := range s {
			last = max(last, s[i].Load())
		}
	}
	return mono.Time(last)
}

// Drop invalidates the copies and the tickets that m covers.
func (t *Tier) Drop(m keys.Mark) {
	var seq int64
	now := int64(mono.Now())
	for {
		last := t.seq.Load()
		if seq = max(now, last+1); t.seq.CompareAndSwap(last, seq) {
			break
		}
	}
	for s := t.stripe(m); ; {
		if last := s.Load(); last > seq || s.CompareAndSwap(last, seq) {
			break
		}
	}
	t.dependents.kill(m)
	if m.Kind() != keys.KindKey {
		t.epoch.Add(1)
		return
	}
	// Key stripes guard only reads under way. A copy that has been kept is found exactly, so that writes to other
	// keys, however many, leave it alone. Racing with keep:
	//
	//	Drop: 1. raise the stripe    2. look in the index
	//	keep: under the index's lock, check the stripe and add the copy
	//
	// If keep comes before 2, the copy is found; if after, it sees the stripe.
	t.index.kill(m)
}
