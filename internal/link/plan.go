package link

import (
	"hash/maphash"
	"math/bits"
	"slices"
	"strings"
	"sync"
)

// spans says which commands may name more than one key. Where a command cannot span hash slots there is a call per
// key, since keys seldom share one.
type spans struct{ reads, scripts bool }

func (sp spans) allows(v *Verb) bool {
	if v == mget {
		return sp.reads
	}
	return sp.scripts && v.isScript()
}

// plan is ops, packed into as few calls as the server allows. Its memory is used again once it is released.
type plan struct {
	calls  []*call
	places []place // by op

	filling []*call // the latest of each verb
	spare   []*call
	readers []int32 // a hash table of the first op that reads each key, counted from 1
}

// place is where an op's answer will be.
type place struct {
	call *call
	at   int
	memo *Memo // if several ops read it
}

var (
	plans    = sync.Pool{New: func() any { return new(plan) }}
	planSeed = maphash.MakeSeed()
)

// zeroed returns n zeros, in s if they fit.
func zeroed[T any](s []T, n int) []T {
	s = slices.Grow(s[:0], n)[:n]
	clear(s)
	return s
}

// newPlan reads each key once, however many ops ask for it.
func newPlan(ops []Op, sp spans) *plan {
	p := plans.Get().(*plan)
	p.places, p.readers = zeroed(p.places, len(ops)), zeroed(p.readers, 2<<bits.Len(uint(len(ops))))
	for i := range ops {
		first := i
		if ops[i].Verb == nil {
			first = p.firstReader(ops, i)
		}
		if first == i {
			p.places[i] = p.add(&ops[i], sp)
			continue
		}
		if p.places[first].memo == nil {
			p.places[first].memo = new(Memo)
		}
		p.places[i] = p.places[first]
	}
	for _, c := range p.calls {
		if len(c.tails) > 0 {
			c.args[len(c.args)-1] += strings.Join(c.tails, "")
		}
	}
	slices.SortStableFunc(p.calls, func(a, b *call) int { return a.verb.rank - b.verb.rank })
	return p
}

// firstReader needs no Go map, which would cost its largest size to clear for each lone read.
func (p *plan) firstReader(ops []Op, i int) int {
	for h := maphash.String(planSeed, ops[i].Key); ; h++ {
		cell := &p.readers[h&uint64(len(p.readers)-1)]
		if *cell == 0 {
			*cell = int32(i + 1)
		}
		if ops[*cell-1].Key == ops[i].Key {
			return int(*cell - 1)
		}
	}
}

// add puts op in the latest call of its verb, or in a new one.
func (p *plan) add(op *Op, sp spans) place {
	at := slices.IndexFunc(p.filling, func(c *call) bool { return c.verb == op.verb() })
	if at < 0 {
		at, p.filling = len(p.filling), append(p.filling, nil)
	}
	c := p.filling[at]
	if c != nil && c.joins(op) {
		c.tails, c.bytes = append(c.tails, op.Args[max(len(op.Args)-1, 0):]...), c.bytes+op.size()
		return place{call: c}
	}
	if c == nil || !c.takes(op, sp) {
		c = p.newCall(op.verb())
		p.filling[at] = c
	}
	c.keys, c.args, c.bytes = append(c.keys, op.Key), append(c.args, op.Args...), c.bytes+op.size()
	c.once = c.once || op.Once
	return place{call: c, at: len(c.keys) - 1}
}

func (p *plan) newCall(verb *Verb) (c *call) {
	if last := len(p.spare) - 1; last >= 0 {
		c, p.spare = p.spare[last], p.spare[:last]
	} else {
		c = new(call)
	}
	c.verb, p.calls = verb, append(p.calls, c)
	return c
}

// release lets go of every string, so that the pool keeps no value alive.
func (p *plan) release() {
	if len(p.places) > 2*fullBatchOps {
		return
	}
	for _, c := range slices.Backward(p.calls) {
		*c = call{keys: emptied(c.keys), args: emptied(c.args), texts: emptied(c.texts)}
		p.spare = append(p.spare, c)
	}
	p.calls, p.filling, p.places = p.calls[:0], p.filling[:0], emptied(p.places)
	plans.Put(p)
}

func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}
