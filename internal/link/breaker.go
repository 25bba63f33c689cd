package link

import (
	"context"
	"time"

	"github.com/nearcache/nearcache/internal/tasks"
)

// The breaker has no half-open state: its probes are its own, so no caller's read is spent on one.
const (
	failuresToOpen = 3
	probeEvery     = 100 * time.Millisecond
)

// report counts one round trip for or against the shard.
func (s *shard) report(err error, took time.Duration) {
	if unreachable(err) {
		if s.failures.Add(1) >= failuresToOpen && s.open.CompareAndSwap(false, true) {
			s.sluggish.Store(false)
			s.link.opts.Breaker(s.addr, err)
			s.link.tasks.Go(s.probe)
		}
		return
	}
	if took > s.link.opts.Timeout {
		return // good enough for a write, but a read would have failed
	}
	if s.failures.Load() != 0 {
		s.failures.Store(0)
	}
	if s.open.Load() && s.open.CompareAndSwap(true, false) {
		s.link.opts.Breaker(s.addr, nil)
	}
}

// probe asks the shard for the time until it answers. The outer loop catches a breaker that opened again, and
// found this probe still running, just as it ended.
func (s *shard) probe(ctx context.Context) {
	for s.open.Load() && s.probing.CompareAndSwap(false, true) {
		for s.open.Load() {
			if !tasks.Sleep(ctx, probeEvery) || s.retired() {
				return
			}
			if s.link.Sharded() {
				s.link.cluster.ReloadState(ctx) // a replica may have taken over
			}
			s.checkedAt.Store(0)
			attempt, cancel := context.WithTimeout(ctx, min(s.link.opts.Timeout, closePatience))
			s.exchange(attempt, Read, nil)
			cancel()
		}
		s.probing.Store(false)
	}
}

// takesWrites never blocks. A shard that is too slow for reads keeps its breaker open, yet must get deferred writes,
// so asking starts a probe with a write's patience, which informs a later call.
func (s *shard) takesWrites() bool {
	if !s.open.Load() {
		return true
	}
	if s.sounding.CompareAndSwap(false, true) {
		s.link.tasks.Go(func(ctx context.Context) {
			defer s.sounding.Store(false)
			ctx, cancel := context.WithTimeout(ctx, s.link.timeouts[Write])
			defer cancel()
			s.sluggish.Store(s.roundTrip(ctx, nil, nil, true) == nil)
		})
	}
	return s.sluggish.Load()
}
