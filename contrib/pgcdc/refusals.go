package pgcdc

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/tiered"
)

// A write that is refused would be refused again, and trying until it is not would hold up every cache. So its cache
// owes a Clear instead, which covers any write, and the stream goes on. If that is refused too, the debt stands, and the
// receipts leave out the shapes of that cache's rules. Whoever takes the slot next then clears it, as for a new rule, so
// the slot may pass the write.

// refused tells an error that comes from the write itself from one that waiting may end.
func refused(err error) bool {
	if reply, ok := errors.AsType[redis.Error](err); ok {
		return redis.HasErrorPrefix(reply, "NOPERM") || redis.HasErrorPrefix(reply, "WRONGTYPE")
	}
	passing := []error{tiered.ErrDeferred, tiered.ErrDropped, tiered.ErrClosed, context.Canceled, context.DeadlineExceeded}
	return err != nil && !slices.ContainsFunc(passing, func(target error) bool { return errors.Is(err, target) })
}

// refusals is what is left of the writes that were refused. It keeps no keys, so it does not grow.
type refusals struct {
	mu     sync.Mutex // guards what follows
	caches map[cacheID]refusal
	count  uint64
}

type refusal struct {
	debt     uint64 // numbers the last refusal that no Clear has covered; zero if there is none
	mismatch error  // stands until the cache takes a write, since it is likely that the rule is wrong
	unpaid   error  // why the last Clear failed
}

func (r *refusals) change(id cacheID, apply func(*refusal)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	state := r.caches[id]
	apply(&state)
	if state.debt == 0 && state.mismatch == nil {
		delete(r.caches, id)
	} else {
		r.caches[id] = state
	}
}

// add notes a refused write.
func (r *refusals) add(id cacheID, cause error) {
	r.change(id, func(state *refusal) {
		r.count++
		state.debt = r.count
		if errors.Is(cause, tiered.ErrMismatch) {
			state.mismatch = cause
		}
	})
}

// accepted notes a write other than a Clear that went through.
func (r *refusals) accepted(id cacheID) {
	r.change(id, func(state *refusal) {
		if state.debt == 0 {
			state.mismatch = nil
		}
	})
}

// debts is the caches that owe a Clear.
func (r *refusals) debts() map[cacheID]uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	debts := map[cacheID]uint64{}
	for id, state := range r.caches {
		if state.debt != 0 {
			debts[id] = state.debt
		}
	}
	return debts
}

// pay notes the outcome of a Clear. It does not cover a refusal that came while it was on its way.
func (r *refusals) pay(id cacheID, debt uint64, outcome error) {
	r.change(id, func(state *refusal) {
		if outcome == nil && state.debt == debt {
			state.debt = 0
		}
		if outcome == nil && errors.Is(state.unpaid, tiered.ErrMismatch) {
			state.mismatch = nil // it was about the cache's name, and the instances now agree
		}
		state.unpaid = outcome
	})
}

// forget is for a standby. What it owed is in the receipts or the log, and so falls to the follower that has the slot.
func (r *refusals) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	clear(r.caches)
}

func (r *refusals) err() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	var errs []error
	byName := func(a, b cacheID) int { return strings.Compare(a.String(), b.String()) }
	for _, id := range slices.SortedFunc(maps.Keys(r.caches), byName) {
		if state := r.caches[id]; state.unpaid != nil {
			errs = append(errs, fmt.Errorf("%v waits to be cleared: %w", id, state.unpaid))
		} else if state.mismatch != nil {
			errs = append(errs, fmt.Errorf("%v is cleared in place of its writes: %w", id, state.mismatch))
		}
	}
	return errors.Join(errs...)
}

// setAside answers a refusal of some of a target's writes.
func (s *sink) setAside(ctx context.Context, to target, m *merged, cause error) {
	s.refusals.add(to.cache, cause)
	if !m.onlyClears() {
		s.status.update(func(s *Stats) { s.Unmapped++ })
	}
	const message = "a write was refused, so its cache is to be cleared instead; other caches go on"
	if s.status.due(message + to.cache.String()) {
		s.status.log.Warn(message, "service", to.cache.service, "cache", to.cache.name, "write", s.culprit(ctx, to, m), "error", cause)
	}
}

// culprit finds one of the refused writes by halves, since a refusal does not say which it is about.
func (s *sink) culprit(ctx context.Context, to target, m *merged) string {
	suspects := m.list(to)
	for len(suspects) > 1 {
		middle, half := len(suspects)/2, writeSet{}
		half.add(suspects[:middle])
		switch err := s.write(ctx, to, half[to]); {
		case err == nil:
			suspects = suspects[middle:]
		case refused(err):
			suspects = suspects[:middle]
		default:
			return fmt.Sprintf("one of %d", len(suspects))
		}
	}
	return suspects[0].String()
}

// settle tries once to clear each cache that owes it.
func (s *sink) settle(ctx context.Context) {
	for id, debt := range s.refusals.debts() {
		err := s.clear(ctx, id)
		if ctx.Err() != nil {
			return
		}
		s.refusals.pay(id, debt, err)
	}
	s.status.report(refusalFault, s.refusals.err())
}

// vouched is the shapes that a receipt may name: those of the rules whose caches owe nothing.
func (s *sink) vouched(rules []*rule, all shapes) (kept shapes) {
	debts := s.refusals.debts()
	for i, r := range rules {
		if debts[r.cache] == 0 {
			kept = append(kept, all[i])
		}
	}
	return kept
}
