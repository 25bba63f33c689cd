package local

import (
	"maps"
	"sync"
	"sync/atomic"

	"github.com/nearcache/nearcache/internal/keys"
)

// Basis is the marks of what a value was built from. A drop of any of them kills the value's copies, so their hits need look at
// none. Copies that are given the same Basis share its place in the index.
type Basis struct {
	Marks  []keys.Mark
	Shared bool // it is for many copies, so none of them is charged for it

	linked *links // nil while no copy has it; dependents.mu guards it
}

// What a Basis takes, in the index and by itself: for each mark, for each copy, and once.
const bytesPerMark, bytesPerDependent, bytesPerBasis = 80, 96, 320

func (b *Basis) bytes() int64 { return bytesPerBasis + bytesPerMark*int64(len(b.Marks)) }

// links is a Basis in the index. None of its marks has been dropped since the ticket numbered validFrom.
type links struct {
	basis     *Basis
	each      []link // one for each mark
	copies    map[*header]struct{}
	validFrom int64
}

// link is in the chain of its mark.
type link struct {
	of         *links
	prev, next *link
}

// dependents finds the copies that were built from a mark.
type dependents struct {
	copies      atomic.Int64 // so that a drop need not lock while there are none
	sharedBytes atomic.Int64

	mu        sync.Mutex // guards what follows, and all that it leads to
	chains    map[keys.Mark]*link
	of        map[*header][]*links
	mostMarks int // that chains has had
}

// add reports whether c is in the index, with no mark of its bases dropped since its ticket. It races with Drop as keep does.
func (d *dependents) add(t *Tier, c *header, bases []*Basis) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.of == nil {
		d.chains, d.of = map[keys.Mark]*link{}, map[*header][]*links{}
	}
	d.of[c] = nil
	d.copies.Add(1)
	for _, b := range bases {
		l := b.linked
		if l == nil || c.ticket.seq < l.validFrom {
			if !t.Valid(c.ticket, b.Marks...) || l == nil && b.Shared && d.sharedBytes.Load()+b.bytes() > t.budget/sharedBasesShare {
				d.forget(c)
				return false
			}
			if l == nil {
				l = d.link(b)
			}
			l.validFrom = c.ticket.seq
		}
		l.copies[c], d.of[c] = struct{}{}, append(d.of[c], l)
	}
	return true
}

// Shared bases may take one part in this many of the budget.
const sharedBasesShare = 8

func (d *dependents) link(b *Basis) *links {
	b.linked = &links{basis: b, each: make([]link, len(b.Marks)), copies: map[*header]struct{}{}}
	for i, m := range b.Marks {
		first := &b.linked.each[i]
		if first.of, first.next = b.linked, d.chains[m]; first.next != nil {
			first.next.prev = first
		}
		d.chains[m] = first
	}
	d.mostMarks = max(d.mostMarks, len(d.chains))
	if b.Shared {
		d.sharedBytes.Add(b.bytes())
	}
	return b.linked
}

func (d *dependents) unlink(l *links) {
	b := l.basis
	for i, m := range b.Marks {
		prev, next := l.each[i].prev, l.each[i].next
		if next != nil {
			next.prev = prev
		}
		switch {
		case prev != nil:
			prev.next = next
		case next != nil:
			d.chains[m] = next
		default:
			delete(d.chains, m)
		}
	}
	if b.linked = nil; b.Shared {
		d.sharedBytes.Add(-b.bytes())
	}
	if d.mostMarks > 4*len(d.chains)+1024 { // a map keeps its largest size
		d.chains, d.of, d.mostMarks = maps.Collect(maps.All(d.chains)), maps.Collect(maps.All(d.of)), len(d.chains)
	}
}

// kill kills the copies that were built from m, and forgets them.
func (d *dependents) kill(m keys.Mark) {
	if d.copies.Load() == 0 {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.chains[m] != nil {
		for c := range d.chains[m].of.copies {
			c.kill()
			d.forget(c)
		}
	}
}

// remove is for a copy that has been killed.
func (d *dependents) remove(c *header) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.forget(c)
}

// forget needs d.mu.
func (d *dependents) forget(c *header) {
	all, known := d.of[c]
	if !known {
		return
	}
	delete(d.of, c)
	d.copies.Add(-1)
	for _, l := range all {
		if delete(l.copies, c); len(l.copies) == 0 {
			d.unlink(l)
		}
	}
}

// bases returns those of c. It reports false if c has been killed.
func (d *dependents) bases(c *header) (bases []*Basis, known bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	all, known := d.of[c]
	for _, l := range all {
		bases = append(bases, l.basis)
	}
	return bases, known
}

func (d *dependents) clear() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for c := range d.of {
		d.forget(c)
	}
}
