package filter

import (
	"math"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// Timing decides how long a scan is good for, and when the next is due.
type Timing struct {
	Fence, ReplicaLag, Every time.Duration
}

// history is what a scan of a replica may have missed.
type history struct {
	began      mono.Time
	heardSince mono.Time // writes before this are not among the recent ones
	bumpedAt   mono.Time // of the last Bump or Clear, which do not say which rows they stand for
}

// settled is when a replica has every row that the filter cannot learn of from a write.
func (t Timing) settled(h history) mono.Time {
	if unknown := max(h.heardSince, h.bumpedAt); unknown != 0 {
		return unknown.Add(t.Fence)
	}
	return 0
}

func (t Timing) needsPrimary(h history) bool { return h.began < t.settled(h) }

// expiry is when the scan must no longer be relied on.
func (t Timing) expiry(h history) mono.Time {
	expires := t.lagEnds(h)
	if h.heardSince.Within(t.Fence, h.began) {
		// Only their tombstones cover the writes that were not heard.
		expires = min(expires, h.began.Add((Holds-1)*t.Fence))
	}
	return expires
}

// lagEnds covers a recent bump, which leaves no tombstones: a stated ReplicaLag says how long a replica may miss its rows.
func (t Timing) lagEnds(h history) mono.Time {
	if h.bumpedAt.Within(t.ReplicaLag, h.began) {
		return h.bumpedAt.Add(t.ReplicaLag)
	}
	return math.MaxInt64
}

// nextScan takes jitter from 0 to 1, which keeps instances from scanning together.
func (t Timing) nextScan(h history, jitter float64) mono.Time {
	next := h.began.Add(time.Duration(float64(t.Every) * (0.9 + 0.2*jitter)))
	if t.needsPrimary(h) {
		next = min(next, t.settled(h).Add(time.Duration(float64(t.Fence)/4*jitter)))
	}
	return min(next, t.lagEnds(h))
}

// pauseAfter keeps scans to a tenth of the time, and backs off while they fail. A shorter Every overrides it.
func pauseAfter(scan time.Duration, failures int) time.Duration {
	const least = 250 * time.Millisecond
	return max(9*scan, least<<min(failures, 8))
}
