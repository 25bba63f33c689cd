package reads

import (
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// Doubt is what makes a value short-lived. Where a load may have missed a commit, its value is stored as usual, so it
// still shields the origin, but it expires soon and has no stale window. Each cause of doubt is a time by which the
// value must expire, and the earliest wins. The zero Doubt is none.
type Doubt struct {
	always    mono.Time
	onReplica mono.Time // does not bind a loader that went to the primary
}

// And returns the doubt of a load that has the causes of both.
func (d Doubt) And(other Doubt) Doubt {
	return Doubt{mono.Earlier(d.always, other.always), mono.Earlier(d.onReplica, other.onReplica)}
}

// Ends is when the value must expire, or zero. heeded says that its loader asked NeedsPrimary, and was told yes.
func (d Doubt) Ends(heeded bool) mono.Time {
	if heeded {
		return d.always
	}
	return mono.Earlier(d.always, d.onReplica)
}

// Lag is what a cache's options say of how far a replica of its origin may be behind.
type Lag struct {
	// Stated is ReplicaLag: the longest lag if positive, and no replica at all if negative. Zero leaves it open.
	Stated       time.Duration
	MaxStaleness time.Duration
	Fence        time.Duration
}

// Window is how long a write with no version makes loads doubtful.
func (l Lag) Window() time.Duration {
	if l.Stated == 0 {
		return l.Fence
	}
	return max(l.Stated, 0)
}

// After is the doubt of a load that begins now, after a write that left no floor to stop an old value.
//
// Where no lag is stated, it guesses twice: that the replica has the write after MaxStaleness, as most do, and then
// that it has it after Fence, as all must. Only the second guess is put off by jitter, since only it is no promise.
func (l Lag) After(wroteAt, now mono.Time, jitter time.Duration) Doubt {
	switch {
	case !wroteAt.Within(l.Window(), now):
		return Doubt{}
	case l.Stated > 0:
		return Doubt{always: wroteAt.Add(l.Stated)}
	case wroteAt.Within(l.MaxStaleness, now):
		return Doubt{onReplica: wroteAt.Add(min(l.MaxStaleness, l.Fence))}
	default:
		return Doubt{onReplica: wroteAt.Add(l.Fence + jitter)}
	}
}

// Heard is when this instance last heard of writes that cover a key. A zero time is never.
type Heard struct {
	// NoLaterThan is at least as late as the last of them, but may be the time of a write to another key.
	NoLaterThan mono.Time
	// These are of the very key and of its namespaces, but may have been forgotten.
	Write, Bump mono.Time
}

// unshown is the time of a write that this instance has heard of, and that Redis does not show: Redis did not answer,
// or has lost the tombstone or the token, and with it any floor.
func (s *State) unshown(lag Lag, heard Heard, now mono.Time) (at mono.Time) {
	if s.Trust != Online {
		return heard.NoLaterThan
	}
	held := max(lag.Fence, lag.Stated)
	if !s.Seen.WroteAt.Within(held, now) {
		at = heard.Write
	}
	if !s.Seen.BumpedAt.Within(held, now) {
		at = max(at, heard.Bump)
	}
	return at
}

// NeedsPrimary reports whether a write may be too recent for a replica of the origin.
func (s *State) NeedsPrimary(lag Lag, heard Heard, now mono.Time) bool {
	return s.SawTooOld || s.SawVoid || now < s.Seen.AnnouncedUntil() || s.Trust == Deferred || s.Floor.Set || s.Seen.WroteAt.Within(lag.Fence, now) ||
		s.Seen.BumpedAt.Within(lag.Fence, now) || s.unshown(lag, heard, now).Within(lag.Fence, now)
}

// Doubt is that of a load which begins now. Redis remembers only the last write of each kind.
func (s *State) Doubt(c *Call, lag Lag, heard Heard, now mono.Time, jitter time.Duration) (doubt Doubt) {
	keyWrite := s.Seen.UnversionedAt
	if !c.Versioned {
		keyWrite = s.Seen.WroteAt
	}
	for _, wroteAt := range [...]mono.Time{keyWrite, s.Seen.BumpedAt, s.unshown(lag, heard, now)} {
		doubt = doubt.And(lag.After(wroteAt, now, jitter))
	}
	if now < s.Seen.AnnouncedUntil() {
		doubt = doubt.And(Doubt{always: now.Add(c.Allowance(lag))})
	}
	return doubt
}

// Allowance is how long a value may be served, from the start of its load, that a commit may already have made old.
func (r *Rules) Allowance(lag Lag) time.Duration {
	if r.Strict {
		return 0
	}
	return lag.MaxStaleness
}
