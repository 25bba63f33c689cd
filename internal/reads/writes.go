package reads

import (
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// NeedsPrimary reports whether a write may be too recent for a replica of the origin. A read without Redis goes by
// heardAt, the last write to its key that this instance has heard of.
func (s *State) NeedsPrimary(fence time.Duration, heardAt, now mono.Time) bool {
	return s.SawTooOld || s.Trust == Deferred || s.Floor.Set || s.Seen.WroteAt.Within(fence, now) ||
		s.Seen.BumpedAt.Within(fence, now) || s.Trust != Online && heardAt.Within(fence, now)
}

// LagEnds is when a value loaded now must expire, because it may predate a write that left no floor; or zero.
func (s *State) LagEnds(c *Call, lag time.Duration, heardAt, now mono.Time) (end mono.Time) {
	unfenced := [...]mono.Time{s.Seen.UnversionedAt, s.Seen.BumpedAt, 0}
	if !c.Versioned {
		unfenced[0] = s.Seen.WroteAt
	}
	if s.Trust != Online {
		unfenced[2] = heardAt
	}
	for _, wroteAt := range unfenced {
		// The earliest end wins: what was loaded may predate that write, which the replica has by then. Redis
		// remembers only the last of each kind.
		if lag > 0 && wroteAt.Within(lag, now) && (end == 0 || wroteAt.Add(lag) < end) {
			end = wroteAt.Add(lag)
		}
	}
	return end
}
