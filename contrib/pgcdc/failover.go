package pgcdc

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
)

// Redis can lose writes that it has confirmed, and the follower that made them can die at the same moment. So what is
// needed to make them again lives in the two servers. The slot never passes the receipts. A stream starts at the slot,
// and starts again whenever the receipts are in doubt. Then either they have reached the slot, and the log has all
// that Redis may lack, or they have not, and the caches are cleared. The slot stays some seconds behind the receipts
// only to make the second case rare.

// resume waits until Redis is known to have every write from before the slot.
func (r *run) resume(ctx context.Context, slot pglogrepl.LSN, now shapes) error {
	connected := false
	return poll(ctx, func() (bool, error) {
		err := r.catchUp(ctx, slot, now)
		if ctx.Err() != nil {
			return false, ctx.Err()
		}
		if !connected {
			connected = true
			r.status.connected(true)
		}
		r.status.report(receiptFault, err)
		return err == nil, nil
	})
}

func (r *run) catchUp(ctx context.Context, slot pglogrepl.LSN, now shapes) error {
	found, err := r.receipts.read(ctx)
	if err != nil {
		return err
	}
	behind := slices.ContainsFunc(found, func(m receipt) bool { return m.position < slot })
	var stale []*rule
	for i, rule := range r.rules {
		if behind || slices.ContainsFunc(found, func(m receipt) bool { return !slices.Contains(m.shapes, now[i]) }) {
			stale = append(stale, rule)
		}
	}
	if err := r.sink.send(ctx, clearAll(stale)); err != nil {
		return err
	}
	if behind {
		r.opts.Logger.Warn("cleared the caches, since Redis may lack writes that the slot has passed")
	} else {
		for _, rule := range stale {
			r.opts.Logger.Info("clearing a cache, since its rule or its table has changed, or a write to it was refused",
				"table", rule.tableName(), "cache", rule.cache.name)
		}
	}
	return r.receipts.begin(ctx, receipt{slot, r.sink.vouched(r.rules, now)}, true)
}

// clearForSlot prepares Redis for a new slot. It lowers no receipt, since another follower may have made the slot first.
func (r *run) clearForSlot(ctx context.Context, slot pglogrepl.LSN, now shapes) error {
	if _, err := r.receipts.read(ctx); err != nil {
		return err
	}
	if err := r.sink.send(ctx, clearAll(r.rules)); err != nil {
		return err
	}
	return r.receipts.begin(ctx, receipt{slot, r.sink.vouched(r.rules, now)}, false)
}

// release writes receipts for what has been applied, and lets the slot pass it once they have stood for HoldBack.
func (r *run) release(ctx context.Context, s *stream, known *atomic.Pointer[shapes]) error {
	type written struct {
		position pglogrepl.LSN
		at       time.Time
	}
	var held []written
	for {
		if err := sleep(ctx, r.pace.ReceiptEvery); err != nil {
			return err
		}
		// The debts are read last, so that they include every refusal that the position and the shapes have passed.
		began, to := time.Now(), receipt{s.applied.get(), *known.Load()}
		to.shapes = r.sink.vouched(r.rules, to.shapes)
		err := r.receipts.advance(ctx, to)
		if errors.Is(err, errDoubt) || ctx.Err() != nil {
			return err
		}
		if r.status.report(receiptFault, err); err != nil {
			continue
		}
		held = append(held, written{to.position, time.Now()})
		for ; len(held) > 0 && began.Sub(held[0].at) >= r.pace.HoldBack; held = held[1:] {
			s.released.advance(held[0].position)
		}
	}
}
