package link

import (
	"context"
	"slices"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// Do answers ops in out, waiting at most patience. For Read and Lease it ends sooner, with ErrTimeout, once the shard
// has been silent for Options.Timeout.
//
// The ops for one shard go in one pipeline, in order, unless all are plain reads and their replies are known to be
// large. Do sends nothing that it shares with a command sent before the call. A caller that gives up leaves its
// commands running, so a short deadline neither breaks a connection nor counts against a shard; those that were still
// waiting their turn are never sent.
func (l *Link) Do(ctx context.Context, class Class, patience time.Duration, ops []Op, out []Reply) {
	l.do(caller{ctx: ctx, class: class, patience: patience, began: mono.Now()}, ops, out, nil)
}

// ReadSince is Do for a Read whose caller has just read the clock.
func (l *Link) ReadSince(ctx context.Context, began mono.Time, patience time.Duration, ops []Op, out []Reply) {
	l.do(caller{ctx: ctx, class: Read, patience: patience, began: began}, ops, out, nil)
}

// DoOrLate is Do for ops whose effect must be undone if nobody waits for it. If any were on the wire when the call
// ended, late gets their replies, in the places that they would have had in out.
func (l *Link) DoOrLate(ctx context.Context, class Class, patience time.Duration, ops []Op, out []Reply, late func([]Reply)) {
	l.do(caller{ctx: ctx, class: class, patience: patience, began: mono.Now(), undoes: true}, ops, out, late)
}

// do keeps the usual call, which has one part, out of the parts' memory, so that its ops can stay on its caller's stack.
func (l *Link) do(c caller, ops []Op, out []Reply, late func([]Reply)) {
	s, w := l.single, weight{}
	if s != nil {
		w = l.sizes.weigh(c.class, ops)
	}
	if s == nil || w.bytes > fullBatchBytes && divisible(c.class, ops) {
		parts := l.split(c.class, ops, out)
		if len(parts) != 1 || len(parts[0].ops) != len(ops) {
			l.doParts(&c, parts, out, late)
			return
		}
		s, w = parts[0].shard, parts[0].weight
	}
	if c.whole = true; c.sendAlone(s, w, ops, out) {
		return
	}
	b, at, err := s.submit(&c, ops, w)
	if err != nil {
		fail(out, err)
		return
	}
	mine := share{batch: b, at: at, n: len(ops)}
	if mine.collect(out, c.wait(b)) && late != nil {
		l.deliverLate([]share{mine}, len(out), late)
	}
	b.letGo()
}

func (l *Link) doParts(c *caller, parts []part, out []Reply, late func([]Reply)) {
	for i := range parts {
		p := &parts[i]
		p.batch, p.at, p.err = p.shard.submit(c, p.ops, p.weight)
	}
	var left []share
	for _, p := range parts {
		if mine := (share{p.batch, p.at, len(p.ops), p.indexes}); p.err != nil {
			mine.deliver(out, p.err)
		} else if mine.collect(out, c.wait(p.batch)) && late != nil {
			left = append(left, mine)
		}
	}
	if len(left) > 0 {
		l.deliverLate(left, len(out), late)
	}
}

// part is the ops of a call that go in one batch.
type part struct {
	shard   *shard
	indexes []int // among the call's ops
	ops     []Op
	weight  weight
	batch   *batch
	at      int
	err     error
}

func divisible(class Class, ops []Op) bool {
	return class == Read && !slices.ContainsFunc(ops, func(op Op) bool { return op.Verb != nil })
}

// split makes a part for each shard, and more where plain reads would overfill a batch.
func (l *Link) split(class Class, ops []Op, out []Reply) []part {
	var parts []part
	filling, divide := map[*shard]int{}, divisible(class, ops)
	for i, op := range ops {
		s, err := l.route(op.Key)
		if err != nil {
			out[i] = Reply{Err: err}
			continue
		}
		w := l.sizes.weigh(class, ops[i:i+1])
		at, ok := filling[s]
		if !ok || divide && parts[at].weight.overfilledBy(w) {
			at, parts = len(parts), append(parts, part{shard: s})
			filling[s] = at
		}
		p := &parts[at]
		p.indexes, p.ops = append(p.indexes, i), append(p.ops, op)
		p.weight.add(w)
	}
	return parts
}

// share is where a part's replies are, and where they belong.
type share struct {
	batch   *batch
	at, n   int
	indexes []int // nil if it has all of the call's ops
}

// collect follows the wait for a share, and reports whether that was given up with its ops on the wire.
func (s share) collect(out []Reply, waited error) (left bool) {
	if s.deliver(out, waited); waited != nil {
		return s.batch.leave(s.at, s.n)
	}
	s.batch.release()
	return false
}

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

func (l *Link) deliverLate(left []share, n int, late func([]Reply)) {
	l.Go(func() {
		replies := make([]Reply, n)
		fail(replies, ErrTimeout)
		for _, s := range left {
			<-s.batch.gaveWay
			s.deliver(replies, nil)
		}
		late(replies)
	})
}

func fail(out []Reply, err error) {
	for i := range out {
		out[i] = Reply{Err: err}
	}
}

// caller is one call of Do.
type caller struct {
	ctx      context.Context
	class    Class
	patience time.Duration
	began    mono.Time
	whole    bool          // all its ops go in one batch
	undoes   bool          // it wants replies that come late
	hasSent  bool          // for itself, and its time may have run out
	quiet    time.Duration // the silence that it met meanwhile
}

// left is the caller's patience as it begins to wait. The clock is not read where no time has been spent.
func (c *caller) left() time.Duration {
	if c.whole && !c.hasSent {
		return c.patience
	}
	return c.patience - mono.Since(c.began)
}

// wait returns nil once b has replies.
func (c *caller) wait(b *batch) error {
	done, w := c.ctx.Done(), &b.shard.watch
	// A patient reader needs no timer until the watch finds its batch slow. Any other does: in a busy process the watch
	// comes late, and the loader would be left no time.
	if c.class.reads() && c.left() > 2*(w.timeout+w.step) {
		if done == nil {
			<-b.roused
		} else {
			select {
			case <-b.roused:
			case <-done:
			}
		}
	}
	if !b.answered.Load() {
		timer := time.NewTimer(c.patience - mono.Since(c.began))
		defer timer.Stop()
		select {
		case <-b.ended:
		case <-timer.C:
		case <-done:
		}
	}
	if b.answered.Load() {
		return nil
	}
	if err := c.ctx.Err(); err != nil {
		return err
	}
	return ErrTimeout
}
