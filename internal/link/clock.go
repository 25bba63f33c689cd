package link

import (
	"math"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// Clock is how far a shard's clock is ahead of the monotonic one. It errs on the high side, by at most a round
// trip, so a deadline in Redis converts to one that is no later.
type Clock time.Duration

// Local converts microseconds in Redis's clock. Zero stays zero, and nothing else becomes it.
func (c Clock) Local(micros int64) mono.Time {
	if micros == 0 {
		return 0
	}
	local := time.Duration(min(micros, math.MaxInt64/2000))*time.Microsecond - time.Duration(c)
	if local == 0 {
		return -1
	}
	return mono.Time(local)
}

// Micros converts to microseconds in Redis's clock.
func (c Clock) Micros(t mono.Time) int64 { return (time.Duration(t) + time.Duration(c)).Microseconds() }

// Millis converts to milliseconds in Redis's clock.
func (c Clock) Millis(t mono.Time) int64 { return c.Micros(t) / 1000 }

func (s *server) clock() Clock { return Clock(s.offset.Load()) }

// learn takes in that the shard's clock showed at, some time between sent and received. An estimate that agrees
// is tighter than the new one, and stays.
func (s *server) learn(at time.Time, sent, received mono.Time) {
	low := at.UnixNano() - int64(received)
	high := at.UnixNano() - int64(sent) + int64(time.Microsecond)
	if known := s.offset.Load(); known < low || known > high {
		s.offset.Store(high)
	}
}
