package link

import (
	"context"
	"slices"
	"time"

	"github.com/nearcache/nearcache/internal/mono"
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

func (l *Link) do(c caller, ops []Op, out []Reply, late func([]Reply)) {
	var whole [1]part
	parts := whole[:]
	if whole[0] = (part{shard: l.single, ops: ops}); l.single != nil {
		whole[0].weight = l.sizes.weigh(c.class, ops)
	}
	if l.single == nil || whole[0].weight.bytes > fullBatchBytes && divisible(c.class, ops) {
		parts = l.split(c.class, ops, out)
	}
	if c.whole = len(parts) == 1 && len(parts[0].ops) == len(ops); c.whole && c.sendAlone(parts[0].shard, parts[0].weight, ops, out) {
		return
	}
	for i := range parts {
		p := &parts[i]
		p.batch, p.at, p.err = p.shard.submit(&c, p.ops, p.weight)
	}
	var left []share
	for i := range parts {
		p := &parts[i]
		at := share{p.batch, p.at, len(p.ops), p.indexes}
		if p.err == nil {
			if p.err = c.wait(p.batch); p.err != nil && p.batch.leave(p.at, len(p.ops)) && late != nil {
				left = append(left, at)
			}
		}
		if at.deliver(out, p.err); p.err == nil {
			p.batch.release()
		}
		if c.whole && p.batch != nil {
			p.batch.letGo()
		}
	}
	if len(left) > 0 {
		l.deliverLate(left, len(out), late)
	}
}

// part is the ops of a call that go in one batch.
type part struct {
	shard   *shard
	indexes []int // among the call's ops; nil if it has them all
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
	indexes []int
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
