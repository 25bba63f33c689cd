package loads

import (
	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/reads"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/local"
)

// Lease is what a record and its tokens showed. Any write to the key changes it.
type Lease struct {
	Nonce string
	Stamp uint64
}

// Terms are the conditions under which a load runs.
type Terms struct {
	Lease      Lease     // zero without Redis
	LeaseUntil mono.Time // orders leases
	Ticket     local.Ticket
	Marks      []keys.Mark // of all that can void the ticket
	Primary    bool
	Doubt      reads.Doubt
}

// Online reports whether the load has a lease to fill under.
func (t *Terms) Online() bool { return t.Lease.Nonce != "" }

// merge makes the terms of a load that has not begun do for w too. It reports whether the load has taken over w's
// lease, which would otherwise keep other instances waiting for nothing.
func (t *Terms) merge(w *Want) (tookLease bool) {
	primary, doubt := t.Primary || w.Terms.Primary, t.Doubt.And(w.Terms.Doubt)
	tookLease = w.granted() && (!t.Online() || w.Terms.LeaseUntil >= t.LeaseUntil)
	if tookLease {
		*t = w.Terms
	}
	t.Primary, t.Doubt = primary, doubt
	return tookLease
}

// Want is a read at its Load step.
type Want struct {
	Key   string
	Began mono.Time // when its call did
	State *reads.State
	Terms Terms // of a load of its own
	Keep  bool  // it has earned a local copy
	Exact bool  // as in its reads.Call

	Started bool // set by Enter: its load is a new one, and runs its own call's Work
}

// LeaseOf is what a read would load under, or zero.
func LeaseOf(s *reads.State) Lease {
	if s.Trust != reads.Online || !s.Seen.Stamped || s.Seen.Nonce == "" {
		return Lease{}
	}
	return Lease{s.Seen.Nonce, s.Seen.Stamp}
}

func (w *Want) granted() bool { return w.State.Trust == reads.Online && w.State.Seen.Granted }

// owesUntil is the time of the last write that the read may hold against a load. The floor that it saw first may be
// that of a write which came while it waited for Redis, and an earlier load would pass for a lagging origin.
func (w *Want) owesUntil() mono.Time {
	if w.State.Owed.Set {
		return max(w.Began, w.State.OwedAt)
	}
	return w.Began
}

func (w *Want) mayStart(others int) bool {
	return w.State.Start == reads.StartAlways || w.State.Start == reads.StartIfFirst && others == 0
}

// progress is how far a load's batch has come.
type progress struct {
	abandoned bool
	primary   bool
	heeded    bool
	began     mono.Time // zero until its loader is called
	loaded    bool
}

// mayJoin sees to it that no read gets a load that began before a write that the read follows.
func (o *Options) mayJoin(w *Want, load *Terms, p progress) bool {
	return !p.abandoned && !w.State.Wary() && (p.began == 0 || useful(w, load, p) && o.missesNoWrite(w, load, p))
}

// useful reports whether the load can still do what the read needs of it.
func useful(w *Want, load *Terms, p progress) bool {
	s, ends := w.State, load.Doubt.Ends(p.heeded)
	switch {
	case ends != 0 && w.Began >= ends:
		return false // its value will have expired
	case s.Outrun && p.began <= w.Began:
		return false // it may be outrun again
	case s.Retries > 0 && (p.loaded || s.SawTooOld && !p.primary):
		return false // it may be the load that was too old, or no better
	case w.granted():
		return load.Lease == w.Terms.Lease && !p.loaded // its lease must be left with a load that will end it
	default:
		return true
	}
}

// missesNoWrite reports whether the load began after every write that the promise owes the read.
func (o *Options) missesNoWrite(w *Want, load *Terms, p progress) bool {
	switch {
	case p.began > w.owesUntil() && (p.primary || !w.Terms.Primary):
		return true
	case w.State.Trust == reads.Online:
		return load.Online() && load.Lease == w.Terms.Lease
	case w.Exact:
		return false // its promise has no MaxStaleness to fall back on
	default:
		return w.Began.Sub(load.Ticket.At) < o.MaxStaleness && o.Tier.Valid(load.Ticket, load.Marks...)
	}
}
