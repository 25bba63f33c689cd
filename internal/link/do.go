package link

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// Do answers ops in out, waiting at most patience. For Read and Lease it ends sooner, with ErrTimeout, once the server
// has been silent for Options.Timeout.
//
// The ops of one verb for one server run in order, unless all are plain reads and they are very many or their replies are
// large. Only First and Last order one verb against another.
// Do sends nothing that it shares with a command sent before the call. A caller that gives up leaves its
// commands running, so a short deadline neither breaks a connection nor counts against a server; those that were still
// waiting their turn are never sent.
func (l *Link) Do(ctx context.Context, class Class, patience time.Duration, ops []Op, out []Reply) {
	l.DoOrLate(ctx, class, patience, ops, out, nil)
}

// ReadSince is Do for a Read whose caller has just read the clock.
func (l *Link) ReadSince(ctx context.Context, began mono.Time, patience time.Duration, ops []Op, out []Reply) {
	l.do(&caller{ctx: ctx, class: Read, patience: patience, began: began}, ops, out)
}

// DoOrLate is Do for ops whose effect must be undone if nobody waits for it. If any were on the wire when the call
// ended, late gets their replies, in the places that they would have had in out.
func (l *Link) DoOrLate(ctx context.Context, class Class, patience time.Duration, ops []Op, out []Reply, late func([]Reply)) {
	l.do(&caller{ctx: ctx, class: class, patience: patience, began: mono.Now(), late: late}, ops, out)
}

// caller is one call of Do.
type caller struct {
	ctx      context.Context
	class    Class
	patience time.Duration
	began    mono.Time
	late     func([]Reply)
	whole    bool          // all its ops go in one batch
	quiet    time.Duration // the silence that it met while it sent for itself
}

// share is the ops of a call that went in one batch.
type share struct {
	batch   *batch
	err     error // why there is no batch
	at, n   int   // their place in the batch, and their number
	indexes []int // their places in the call; nil if they are all of it
}

func (l *Link) do(c *caller, ops []Op, out []Reply) {
	if len(ops) > maxOps {
		fail(out, errTooMany)
		return
	}
	if c.class == Fill && len(ops) > fullPartOps { // its patience goes by its values alone
		c.patience += time.Duration(len(ops)) * slowestOp
	}
	l.send(c, ops, out)
	if c.class == Read {
		l.readLarge(c, ops, out)
	}
}

// send does not split the usual call, which goes whole to one server, so that its ops can stay on its caller's stack.
func (l *Link) send(c *caller, ops []Op, out []Reply) {
	s, w := l.soleServer(ops), l.sizes.weigh(c.class, ops)
	if s == nil || (w.bytes > fullBatchBytes || len(ops) > fullPartOps) && divisible(c.class, ops) {
		l.collect(c, l.submitParts(c, ops, out), out)
		return
	}
	if c.sendAlone(s, w, ops, out) {
		return
	}
	c.whole = true
	mine := s.submit(c, ops, w)
	l.collect(c, []share{mine}, out)
	if mine.batch != nil {
		mine.batch.letGo()
	}
}

func (l *Link) serverOf(op *Op) (*server, error) {
	if op.Replica != nil {
		return op.Replica.server, nil
	}
	return l.route(op.Key)
}

// soleServer is nil unless all ops go to one server.
func (l *Link) soleServer(ops []Op) (sole *server) {
	for i := range ops {
		s, err := l.serverOf(&ops[i])
		if err != nil || i > 0 && s != sole {
			return nil
		}
		sole = s
	}
	return sole
}

// divisible reports whether ops for one server may go in several round trips.
func divisible(class Class, ops []Op) bool {
	return class == Read && !slices.ContainsFunc(ops, func(op Op) bool { return op.Verb != nil })
}

// submitParts makes a share for each server, and more where plain reads would overfill a batch. It answers the ops that
// have no server.
func (l *Link) submitParts(c *caller, ops []Op, out []Reply) []share {
	type part struct {
		server  *server
		indexes []int
		ops     []Op
		weight  weight
	}
	var parts []part
	filling, divide := map[*server]int{}, divisible(c.class, ops)
	for i := range ops {
		s, err := l.serverOf(&ops[i])
		if err != nil {
			out[i] = Reply{Err: err}
			continue
		}
		w := l.sizes.weigh(c.class, ops[i:i+1])
		at, ok := filling[s]
		if !ok || divide && (parts[at].weight.overfilledBy(w) || len(parts[at].ops) == fullPartOps) {
			at, parts = len(parts), append(parts, part{server: s})
			filling[s] = at
		}
		p := &parts[at]
		p.indexes, p.ops = append(p.indexes, i), append(p.ops, ops[i])
		p.weight.add(w)
	}
	shares := make([]share, len(parts))
	for i, p := range parts {
		shares[i] = p.server.submit(c, p.ops, p.weight)
		shares[i].indexes = p.indexes
	}
	return shares
}

// collect waits for each share, and puts its replies in out.
func (l *Link) collect(c *caller, shares []share, out []Reply) {
	var abandoned []share // on the wire
	for _, s := range shares {
		if s.err != nil {
			s.deliver(out, s.err)
			continue
		}
		err := c.wait(s.batch)
		s.deliver(out, err)
		if err != nil && s.batch.leave(s.at, s.n) && c.late != nil {
			abandoned = append(abandoned, s)
		}
	}
	if len(abandoned) > 0 {
		l.deliverLate(abandoned, len(out), c.late)
	}
}

func (l *Link) deliverLate(shares []share, n int, late func([]Reply)) {
	l.Go(func() {
		replies := make([]Reply, n)
		fail(replies, ErrTimeout)
		for _, s := range shares {
			<-s.batch.gaveWay
			s.deliver(replies, nil)
		}
		late(replies)
	})
}

// deliver gives each op of the share err, or else its reply.
func (s share) deliver(out []Reply, err error) {
	for i := range s.n {
		to := i
		if s.indexes != nil {
			to = s.indexes[i]
		}
		if err != nil {
			out[to] = Reply{Err: err}
		} else {
			out[to] = s.batch.replies[s.at+i]
		}
	}
}

func fail(out []Reply, err error) {
	for i := range out {
		out[i] = Reply{Err: err}
	}
}

// wait returns nil once b has replies.
func (c *caller) wait(b *batch) error {
	done, w, patience := c.ctx.Done(), &b.server.watch, c.patience
	// A patient reader needs no timer until the watch finds its batch slow. Any other does: in a busy process the watch
	// comes late, and the loader would be left no time.
	if c.class.reads() && patience-mono.Since(c.began) > 2*(w.timeout+w.step) {
		if done == nil {
			<-b.roused // cheaper than a select
		} else {
			select {
			case <-b.roused:
			case <-done:
			}
		}
	}
	if b.answered.Load() {
		return nil
	}
	if c.class == Read && b.server.isReplica() {
		patience = min(patience, w.timeout) // the primary can answer in its place
	}
	timer := time.NewTimer(patience - mono.Since(c.began))
	defer timer.Stop()
	select {
	case <-b.ended:
	case <-timer.C:
	case <-done:
	}
	if b.answered.Load() {
		return nil
	}
	return cmp.Or(c.ctx.Err(), ErrTimeout)
}
