package reads

import (
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

const (
	// LagRetries is how often a read asks a lagging origin again.
	LagRetries = 3
	// maxOrphaned keeps a stream of impatient callers from starving a patient one, which would join each one's load.
	maxOrphaned = 2
)

// Next returns the state that follows s, once its step has led to e. It changes none of its arguments.
func Next(c *Call, s State, e *Event) State {
	switch e.Kind {
	case Answered:
		s.answered(c, e)
	case Copied:
		s.copied = true
		s.answered(c, e)
	case Covered:
		s.covered(c, e)
	case Unanswered:
		if s.Trust = max(s.Trust, Offline); s.replacing && e.Now < s.Value.Expires {
			s.fallBack(c, e.Now, Load) // an early reload is not worth a load that others may be making too
			break
		}
		s.missed(c, e.Now)
	case Held:
		s.missed(c, e.Now)
	case Undecodable:
		if s.copied {
			return State{Hot: s.Hot} // that says nothing of the record
		}
		s.Discard, s.Value, s.Revalidate, s.Step = true, remote.Value{}, false, s.ifUndecoded
		if s.Step == Fetch || s.Step == Lease {
			s.missed(c, e.Now)
		}
	case Refused:
		s.Step = TooOld
	case Recalled:
		s.Step, s.Behind = ServeLoaded, true
	case Paced:
		s.SawTooOld, s.Retries = true, LagRetries
		fallthrough
	case Passed, Revalidate:
		s.screened, s.Revalidate = true, false
		if s.Step = LoadAlone; !c.InTx {
			s.wantLease(c, e.Now)
		}
	case Excluded:
		s.Step = Absent
	case Joined:
		s.Step = Await
	case NoLoad:
		s.pause(c)
	case Slow:
		s.fallBack(c, e.Now, Await)
	case LoadFailed:
		s.fallBack(c, e.Now, Fail)
	case Voided:
		if s.Retries++; s.Retries > LagRetries {
			s.fallBack(c, e.Now, Fail)
		} else {
			s.pause(c)
		}
	case Orphaned:
		s.orphaned++
		s.pause(c)
	case Outrun:
		s.Outrun = true
		s.pause(c)
	case Loaded:
		s.loaded(c, &e.Result)
	case Woke:
		s.Step, s.OriginLags = Fetch, false
	case Failed:
		s.Step = Fail
	}
	return s
}

// answered serves what Redis showed, if the read may have it.
func (s *State) answered(c *Call, e *Event) {
	seen, now := &e.Record, e.Now
	s.Seen, s.Floor = *seen, seen.FloorAt(now)
	value := &seen.Value
	s.turns.note(seen, now)
	if !s.screened {
		s.Owed, s.OwedAt, s.heardFirst = s.Floor, now, true
		if seen.Valid(now) && !value.NotFound && !c.outlives(value, now) {
			s.Owed = s.Owed.Max(remote.Floor{Set: true, Version: value.Version})
		}
	}
	if s.Discard && value.ID == s.Rejected {
		s.missed(c, now)
		return
	}
	s.Rejected, s.Discard, s.Value = value.ID, seen.Void || c.outlives(value, now), remote.Value{}
	s.SawVoid = s.SawVoid || seen.Void
	switch {
	case c.Hit(seen, now) && !seen.Granted:
		due := s.reloadsEarly(c, now)
		s.Value, s.replacing = *value, due && (c.StaleWhileRevalidate == 0 || c.Closure)
		if !s.replacing {
			s.ifUndecoded, s.Step, s.Revalidate = s.Step, ServeFresh, due
			return
		}
	case s.Discard, !seen.Valid(now):
	case !c.Accepts(value.Version, value.NotFound):
		s.SawTooOld = true
	case seen.Granted:
		// The value may look fresh again, if Redis's clock has just been learned better. The lease must still be used.
		s.Value = *value
	case now < value.Expires.Add(c.StaleWhileRevalidate) && c.CanLoad && !c.Refresh:
		due := !seen.Leased(now) && !seen.BackingOff(now) && !c.InTx
		s.Value, s.replacing = *value, due && c.Closure // a closure cannot run in the background
		if !s.replacing {
			s.ifUndecoded, s.Step, s.Revalidate = s.Step, ServeExpired, due
			return
		}
	default:
		s.Value = *value
	}
	s.missed(c, now)
}

// reloadsEarly reports whether a read that has found a fresh value is to load it again, before all its readers miss at once.
func (s *State) reloadsEarly(c *Call, now mono.Time) bool {
	return s.Hot && now >= c.ReloadAt(&s.Seen.Value) && !s.screened && !s.copied && !c.InTx && !s.Seen.Leased(now) && !s.Seen.BackingOff(now)
}

// covered takes no value from Redis, but heeds the writes that it shows.
func (s *State) covered(c *Call, e *Event) {
	if e.Heard {
		s.Seen, s.Floor = e.Record, e.Record.FloorAt(e.Now)
	}
	if s.Trust, s.Floor = Deferred, s.Floor.Max(e.Floor); !s.screened {
		s.Owed, s.OwedAt, s.heardFirst = s.Floor, e.Now, e.Heard
	}
	s.missed(c, e.Now)
}

// missed follows a Fetch or a Lease that gave no value.
func (s *State) missed(c *Call, now mono.Time) {
	switch {
	case s.Step == Lease:
		s.wantLoad(c, now)
	case s.screened:
		s.wantLease(c, now)
	case c.CanLoad:
		s.Step = Screen
	default:
		s.Step = Miss
	}
}

// wantLease asks for the lease, unless Redis has just shown that it would not be granted.
func (s *State) wantLease(c *Call, now mono.Time) {
	taken := s.Seen.Stamped && s.Seen.Leased(now)
	s.TakesUp = taken && s.waitedOut(c, now) && now >= s.Seen.RetryAt && !s.loadsAnyway(c, now) && (!c.Closure || !s.CanFallBack(c, now))
	if s.Trust != Online || taken && !s.TakesUp || s.Seen.BackingOff(now) && s.DefersToBackoff(c, now) {
		s.wantLoad(c, now)
		return
	}
	s.Step = Lease
}

func (s *State) waitedOut(c *Call, now mono.Time) bool { return c.WaitUntil != 0 && now >= c.WaitUntil }

// loadsAnyway reports whether the holder of the lease is unlikely to leave the read a value.
func (s *State) loadsAnyway(c *Call, now mono.Time) bool {
	tooOld := s.SawTooOld && s.waitedOut(c, now) // only a load of its own ends such a read
	return s.Wary() || s.turns.seen > maxTurns || tooOld || c.Strict && now < s.Seen.AnnouncedUntil()
}

// wantLoad decides whether the read may start a load. It may always join one that suits it.
func (s *State) wantLoad(c *Call, now mono.Time) {
	s.Step, s.Start, s.lastTry = Load, StartAlways, s.waitedOut(c, now)
	switch online := s.Trust == Online; {
	case online && s.Seen.Granted:
	case c.Refresh:
		s.Start = StartNever
	case !online:
		if c.Exact && !s.lastTry && !s.Wary() && !c.hurried(now) {
			s.Start = StartIfFirst // reads that arrive during a load share the next one, if they have time for both
		}
	case !s.loadsAnyway(c, now) && (!s.lastTry || s.Seen.Stamped && s.Seen.Leased(now)):
		s.Start = StartNever // another instance is loading, and if that is slow another has taken it up
	case s.Seen.Nonce == "" || !s.Seen.Stamped:
		s.Trust = Offline // there is no lease to load under
	}
	// A closure would keep its read waiting, so it leaves a slow origin to the holder of the lease.
	slow := (c.Closure || s.Start == StartNever) && s.lastTry && !s.Seen.Granted && s.Seen.Leased(now)
	if s.Trust == Online && (s.Seen.BackingOff(now) || slow) && !c.Refresh {
		s.fallBack(c, now, Load)
	}
}

// fallBack serves the expired value if a stale window allows, and otherwise takes another step.
func (s *State) fallBack(c *Call, now mono.Time, otherwise Step) {
	if s.Step = otherwise; s.CanFallBack(c, now) && !c.Refresh {
		s.Step, s.ifUndecoded = ServeExpired, otherwise
	}
}

func (s *State) pause(c *Call) {
	if s.Step = Pause; c.Refresh {
		s.Step = Yield
	}
}

// loaded serves a load's value, unless that is too old and there is time to ask again.
func (s *State) loaded(c *Call, r *Result) {
	if !s.heardFirst {
		s.Owed = s.Owed.Max(r.Floor)
	}
	behind := c.Versioned && !r.NotFound && s.Owed.Excludes(r.Version)
	accepted := c.Accepts(r.Version, r.NotFound)
	inTx := c.InTx || r.Private // a transaction sees what its snapshot has
	switch {
	case accepted && (!behind || inTx):
		s.Step, s.Behind = ServeLoaded, behind
		return
	case inTx:
		s.Step = TooOld
		return
	}
	s.Retries++
	hopeless := r.Heeded || behind && (r.Short || s.remade(c))
	outOfTries := s.Retries > LagRetries || s.lastTry || hopeless
	switch {
	case outOfTries && accepted:
		s.Step, s.Behind = ServeLoaded, true
	case outOfTries && r.Primary && r.Began > c.Began: // no other load shows that a version is not there
		s.Step, s.Behind = TooOld, behind
	default:
		s.SawTooOld, s.OriginLags = true, r.Primary && !hopeless
		s.pause(c)
	}
}

// remade reports whether the key has been written since the removal that set its floor, with too low a version to raise
// that. The row has been made again, so no wait would bring a newer one.
func (s *State) remade(c *Call) bool {
	return s.Owed.Deleted && s.Seen.Floor == s.Owed && s.Seen.WroteAt > s.Seen.FloorUntil.Add(-c.Fence)
}
