package link

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
)

const (
	failuresToOpen = 3
	probeEvery     = 100 * time.Millisecond
)

// breaker keeps reads away from a primary that has failed several times in a row; writes are still tried. It has no
// half-open state: its probes are its own, so no caller's read is spent on one.
type breaker struct {
	failures atomic.Int32 // in a row
	open     atomic.Bool
	probing  atomic.Bool // probe is running
	asking   atomic.Bool // one of its attempts is under way
	sounding atomic.Bool // a probe with a write's patience is under way
	sluggish atomic.Bool // the last of those was answered
}

// report counts an errand that has ended for or against the server.
func (s *server) report(e *errand, err error) {
	took := mono.Since(e.began)
	update(&s.near, err == nil && took <= s.link.opts.Timeout/nearShare)
	update(&s.adjacent, took <= briefTrip)
	switch {
	case e.givenUp.Load(): // the watch has counted it
	case s.isReplica():
		s.tripped(took, err)
	case unreachable(err):
		// Running out of time while the shard was heard says more of the errand than of the shard. So it may in a burst,
		// when nothing gets to run: while reads wait, the watch is the better judge.
		if !e.over() || s.lastHeard() < e.began && !s.watch.busy() {
			s.failed(err)
		}
	case took <= s.link.opts.Timeout:
		s.forgive()
		if s.open.Load() && s.open.CompareAndSwap(true, false) {
			s.link.opts.Breaker(s.addr, nil)
		}
	case e.class.reads():
		s.forgive()
	}
}

// update writes only a change, so that processors go on sharing the flag's cache line.
func update(flag *atomic.Bool, to bool) {
	if flag.Load() != to {
		flag.Store(to)
	}
}

func (s *server) forgive() {
	if s.failures.Load() != 0 {
		s.failures.Store(0)
	}
}

// failed counts silence, or an error, against the server.
func (s *server) failed(cause error) {
	s.near.Store(false)
	if s.isReplica() {
		s.tripped(s.link.opts.Timeout, cause)
		return
	}
	if s.failures.Add(1) >= failuresToOpen && s.open.CompareAndSwap(false, true) {
		s.sluggish.Store(false)
		s.link.opts.Breaker(s.addr, cause)
		s.link.tasks.Go(s.probe)
	}
}

// probe asks the shard for the time until it answers. The outer loop catches a breaker that opened again, and
// found this probe still running, just as it ended.
func (s *server) probe(ctx context.Context) {
	for s.open.Load() && s.probing.CompareAndSwap(false, true) {
		for s.open.Load() {
			if !tasks.Sleep(ctx, probeEvery) || s.retired() {
				return
			}
			if s.link.Sharded() {
				s.link.cluster.ReloadState(ctx) // a replica may have taken over
			}
			if s.asking.CompareAndSwap(false, true) {
				s.link.tasks.Go(s.askTime)
			}
		}
		s.probing.Store(false)
	}
}

// askTime gives each step of a handshake a Timeout of its own, so a distant shard is left with a connection on which
// the next attempt is quick.
func (s *server) askTime(ctx context.Context) {
	defer s.asking.Store(false)
	ctx, cancel := context.WithTimeout(ctx, s.link.timeouts[Beat])
	defer cancel()
	e := s.newErrand(ctx, Beat)
	e.eachReply = s.link.opts.Timeout
	s.checkedAt.Store(0)
	s.report(e, s.exchange(e, nil, nil))
}

// takesWrites never blocks. A shard that is too slow for reads keeps its breaker open, yet must get deferred writes,
// so asking starts a probe with a write's patience, which informs a later call.
func (s *server) takesWrites() bool {
	if !s.open.Load() {
		return true
	}
	if s.sounding.CompareAndSwap(false, true) {
		s.link.tasks.Go(func(ctx context.Context) {
			defer s.sounding.Store(false)
			ctx, cancel := context.WithTimeout(ctx, s.link.timeouts[Write])
			defer cancel()
			s.sluggish.Store(s.roundTrip(s.newErrand(ctx, Write), nil, nil, true) == nil)
		})
	}
	return s.sluggish.Load()
}
