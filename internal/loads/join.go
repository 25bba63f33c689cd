package loads

import (
	"github.com/nearcache/nearcache/internal/mono"
	"github.com/nearcache/nearcache/internal/reads"
	"github.com/nearcache/nearcache/local"
)

// Lease is what a record and its tokens showed. Any write to the key changes it.
type Lease struct {
	Nonce string
	Stamp uint64
}

// Terms are the conditions under which a load runs.
type Terms struct {
	Lease   Lease // zero without Redis
	Ticket  local.Ticket
	Marks   []local.Mark // of all that can void the ticket
	Primary bool
	LagEnds mono.Time // if not zero, when the replica will have a write that the load may miss
}

// Online reports whether the load has a lease to fill under.
func (t *Terms) Online() bool { return t.Lease.Nonce != "" }

// Want is a read at its Load step.
type Want struct {
	Key   string
	Began mono.Time // when its call did
	State *reads.State
	Keep  bool // it has earned a local copy
}

// LeaseOf is what a read would load under, or zero.
func LeaseOf(s *reads.State) Lease {
	if s.Trust != reads.Online || !s.Seen.Stamped || s.Seen.Nonce == "" {
		return Lease{}
	}
	return Lease{s.Seen.Nonce, s.Seen.Stamp}
}

func (w *Want) mayStart(others int) bool {
	return w.State.Start == reads.StartAlways || w.State.Start == reads.StartIfFirst && others == 0
}

// progress is how far a load's batch has come.
type progress struct {
	abandoned bool
	primary   bool
	began     mono.Time // zero until its loader is called
	loaded    bool
}

// mayJoin sees to it that no read gets a load that began before a write that the read follows.
func (o *Options) mayJoin(w *Want, load *Terms, p progress) bool {
	return useful(w, load, p) && o.missesNoWrite(w, load, p)
}

// useful reports whether the load can still do what the read needs of it.
func useful(w *Want, load *Terms, p progress) bool {
	s := w.State
	switch {
	case p.abandoned:
		return false
	case load.LagEnds != 0 && w.Began >= load.LagEnds:
		return false // its value will have expired
	case s.Retries > 0 && (p.loaded || s.SawTooOld && !p.primary):
		return false // it may be the load that was too old, or no better
	default:
		// A lease must not be left with a load that is done with it.
		return !(s.Trust == reads.Online && s.Seen.Granted && p.loaded)
	}
}

// missesNoWrite reports whether the load began after every write that the promise owes the read.
func (o *Options) missesNoWrite(w *Want, load *Terms, p progress) bool {
	switch {
	case w.State.Trust == reads.Online:
		return load.Online() && load.Lease == LeaseOf(w.State)
	case o.Strict: // its promise has no MaxStaleness to fall back on
		return p.began == 0 || p.began > w.Began
	default:
		return w.Began.Sub(mono.Time(load.Ticket.At)) < o.MaxStaleness && o.Tier.Valid(load.Ticket, load.Marks...)
	}
}
