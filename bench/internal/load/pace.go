package load

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
)

// timerSlack is how late a Go timer may fire. A worker stays awake for that much of its wait, or the timer's
// lateness would be counted as the cache's latency.
const timerSlack = 2 * time.Millisecond

// schedule hands out the requests of one phase.
type schedule struct {
	ctx   context.Context // ends with the phase
	over  atomic.Bool     // ctx has ended; cheaper to ask
	began mono.Time
	rate  float64
	limit int64
	turns *turns

	_     [64]byte // keeps what every request reads off the cache line that some write
	taken atomic.Int64
	mu    sync.Mutex // held by the worker that waits for the next request to be due
}

// next waits for a request. Its number counts from zero if there is a rate or a limit, and it has a time at which it
// was due if there is a rate.
func (s *schedule) next() (number int64, due mono.Time, ok bool) {
	if s.rate == 0 && s.limit == 0 {
		return 0, 0, !s.over.Load()
	}
	if s.rate > 0 {
		s.mu.Lock()
		defer s.mu.Unlock()
	}
	if number = s.taken.Add(1) - 1; s.limit > 0 && number >= s.limit {
		return 0, 0, false
	}
	if s.rate > 0 {
		due = s.dueAt(number, s.rate)
		if early := mono.Until(due); early > timerSlack {
			tasks.Sleep(s.ctx, early-timerSlack)
		}
		for mono.Now() < due && s.ctx.Err() == nil {
			s.turns.wait()
		}
	}
	return number, due, s.ctx.Err() == nil
}

func (s *schedule) dueAt(number int64, rate float64) mono.Time {
	return s.began.Add(time.Duration(float64(number) / rate * float64(time.Second)))
}

// progress is the part of the phase that is done.
func (s *schedule) progress() (done float64) {
	if deadline, ok := s.ctx.Deadline(); ok {
		elapsed := mono.Since(s.began)
		done = float64(elapsed) / float64(elapsed+time.Until(deadline))
	}
	if s.limit > 0 {
		done = max(done, float64(s.taken.Load())/float64(s.limit))
	}
	return min(done, 1)
}
