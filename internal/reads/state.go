// Package reads is the state machine of one key's read, past the local tier. It does no I/O and reads no clock:
// package tiered takes each State's Step, and tells Next what came of it.
//
//	Fetch ─► Screen ─► Lease ─► Load ─► Await ─► ServeLoaded
//	  ▲                           │       │
//	  └────────── Pause ◄─────────┴───────┘
//
// Fetch and Lease end a read early when Redis has a value. A read without Redis skips Lease. One in a
// transaction goes from Screen to LoadAlone.
//
// Invariants:
//   - Only Next changes a State.
//   - Only Call.Hit says that a value in Redis is fresh. Fetch may try a key copy and a replica before the record on
//     the primary, and takes nothing but a Hit from them.
//   - A load that may have missed a commit which no floor stands for has a Doubt, and its value is short-lived.
package reads

import (
	"cmp"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

// Step is what a read does next. The reads of one call take their steps together, the lowest first.
type Step uint8

const (
	Fetch     Step = iota // read the record
	Screen                // see whether the miss needs a load at all
	Lease                 // read it again, and take its lease if that is free
	LoadAlone             // call the loader for this read only, and keep nothing
	Load                  // join a load, or start one if Start allows
	Await                 // wait for that load
	Pause                 // wait for another instance's load, or for a lagging origin

	// A read ends with one of these, unless the first two cannot decode their value.

	ServeFresh   // Value
	ServeExpired // Value, in place of a load; after an early reload it may not have expired yet
	ServeLoaded  // what its load gave
	Absent       // the filter says that there is no such key
	Miss         // nothing is cached, and there is no loader
	TooOld       // the origin does not have the version asked for
	Fail         // with its load's error, or its caller's
	Yield        // a refresh leaves the key to whoever else is loading it
)

// Ended reports whether the read has its answer.
func (s Step) Ended() bool { return s > Pause }

// Trust is what a read makes of Redis.
type Trust uint8

const (
	Online   Trust = iota
	Offline        // Redis failed, or is bypassed, so the read no longer asks it
	Deferred       // no longer asks it either, because a write that covers the key waits in this instance's outbox
)

// Start says whether a read that finds no load to join starts one.
type Start uint8

const (
	StartNever Start = iota
	StartIfFirst
	StartAlways
)

// Rules is what a cache's options say of its reads.
type Rules struct {
	Versioned            bool
	Strict               bool
	TTL                  time.Duration // of a value that has no Life of its own; zero if TTLFor may have chosen another
	Fence                time.Duration
	StaleWhileRevalidate time.Duration
	StaleIfError         time.Duration
	// The longest that a value and a not-found marker can have left to live. Zero is no bound.
	LongestLife, LongestNotFound time.Duration
	// OnlyCopy is the schema of what was Set in a cache with no loader, which those do not bound. It is otherwise empty.
	OnlyCopy string
}

// Call is what one call asks of all its keys.
type Call struct {
	*Rules
	Began     mono.Time
	Deadline  mono.Time // zero if it has none
	WaitUntil mono.Time // the end of MaxWait; zero until the call first pauses

	AtLeast    int64
	HasAtLeast bool
	CanLoad    bool
	Closure    bool // its loader is its own, and ends with it
	InTx       bool // its loader may see rows that are not committed
	Refresh    bool // nobody waits for it: it is there to replace an expired value
	Exact      bool // it gets nothing old once a write has returned, on any instance
}

// Accepts reports whether a version is new enough for the call.
func (c *Call) Accepts(version int64, notFound bool) bool {
	return !c.HasAtLeast || !notFound && version >= c.AtLeast
}

// Hit reports whether a view answers the call by itself: its value is fresh, and new enough. Only the record on the
// primary may say anything else, since a load follows from that.
func (c *Call) Hit(view *remote.View, now mono.Time) bool {
	return c.Fresh(view, now) && c.Accepts(view.Value.Version, view.Value.NotFound)
}

// Fresh is Hit, whatever the value's version.
func (c *Call) Fresh(view *remote.View, now mono.Time) bool {
	return view.Err == nil && view.Fresh(now) && !c.outlives(&view.Value, now)
}

// outlives reports whether a value expires later than any that is stored now could: Redis's clock has been put back,
// or the value is from an instance with a longer TTL. A call that cannot load takes it, since it may be the only copy.
// Any call takes what is known to be the only copy, which a closure's value would replace.
func (c *Call) outlives(value *remote.Value, now mono.Time) bool {
	if c.OnlyCopy != "" && value.Schema == c.OnlyCopy {
		return false
	}
	longest := c.LongestLife
	if value.NotFound {
		longest = c.LongestNotFound
	}
	if value.Life != 0 {
		longest = WithSlack(value.Life)
	}
	return c.CanLoad && longest != 0 && value.ID != "" && value.Expires > now.Add(longest)
}

// WithSlack allows for the clocks of servers behind one address, which may differ by a second and a tenth of a life.
func WithSlack(life time.Duration) time.Duration { return life + life/10 + time.Second }

// ReloadAt is when the last tenth of a value's TTL begins, in which one read of a hot key loads it again. It is when the value
// expires, if it is not one to load early.
func (c *Call) ReloadAt(value *remote.Value) mono.Time {
	if !c.CanLoad || value.Short || value.NotFound || value.Schema == c.OnlyCopy {
		return value.Expires
	}
	return value.Expires.Add(-cmp.Or(value.Life, c.TTL) / 10)
}

// hurried reports whether the call has waited so much of its time that it had better keep the rest for a load.
func (c *Call) hurried(now mono.Time) bool {
	return c.Deadline != 0 && now.Sub(c.Began) > c.Deadline.Sub(now)/10
}

// State is where one read stands. The zero State is its beginning.
type State struct {
	Step  Step
	Trust Trust
	Seen  remote.View // what Redis showed last

	Floor remote.Floor // in force, or last known to be
	// Owed is the floor that it saw first, at OwedAt. A write that came later than that came after the read began.
	Owed   remote.Floor
	OwedAt mono.Time
	// Value is what to serve, or an expired value to fall back on. Its ID is empty if there is neither.
	Value remote.Value
	// Rejected is the ID of the value that did not answer the read, so that Lease does not return it again.
	Rejected string
	Discard  bool // Rejected is of no use, and must not stand in the way of a fill

	Hot bool // its key is read often here; set before its first step

	Start       Start
	TakesUp     bool // for Lease: the key's load is slow, and this read asks to be the one that loads beside it
	Outrun      bool // a load that began before it has not done for it, because of that load's dependencies
	SawVoid     bool // it has met a value whose dependency has been written
	SawTooOld   bool // something older than wanted has turned up, so only the origin's primary will do
	Retries     int  // loads that were too old
	OriginLags  bool // the last of them came from the primary, so the next had better wait
	Behind      bool // for ServeLoaded and TooOld: the load's version is below Owed
	Revalidate  bool // for ServeFresh and ServeExpired: the value is due for a load, and nobody has started one
	replacing   bool // Value may still be served, and the read is to replace it if nobody else does
	turns       turns
	orphaned    int // loads that it has waited for in vain
	screened    bool
	copied      bool // Value is a key copy's, and the record has not been read
	heardFirst  bool // Owed has the record's floor; if not, that of its load stands in
	lastTry     bool // MaxWait was over when it joined its load
	ifUndecoded Step // what follows if an expired value cannot stand in after all
}

// turns counts the leases of others that a read has waited for.
type turns struct {
	last mono.Time // the end of the latest, which tells it from others
	seen int
}

// maxTurns is how many leases a read waits out. If none has left it a value, the key is written too often to be stored, or is
// not cached at all, and instances that took turns would each wait for all the others' loads.
const maxTurns = 2

func (t *turns) note(seen *remote.View, now mono.Time) {
	const clockWobble = time.Millisecond // each reply may be read by a slightly better clock
	if seen.Leased(now) && !seen.Granted && seen.LeaseUntil.Sub(t.last).Abs() >= clockWobble {
		t.last, t.seen = seen.LeaseUntil, t.seen+1
	}
}

// Copied reports whether Value is a key copy's.
func (s *State) Copied() bool { return s.copied }

// Wary reports whether the read has waited in vain for so many of other calls' loads that it now loads for itself.
func (s *State) Wary() bool { return s.orphaned >= maxOrphaned }

// CanFallBack reports whether a stale window lets Value stand in for a load.
func (s *State) CanFallBack(c *Call, now mono.Time) bool {
	window := c.StaleIfError
	if s.replacing {
		window = max(window, c.StaleWhileRevalidate)
	}
	return s.Value.ID != "" && (window > 0 || s.replacing) && now < min(s.Value.Ends, s.Value.Expires.Add(window))
}

// DefersToBackoff reports whether the read can do without a load, and so starts none soon after one has failed.
func (s *State) DefersToBackoff(c *Call, now mono.Time) bool {
	return c.Refresh || s.CanFallBack(c, now)
}

// Unproven reports whether the read wants a version that no write has shown to exist.
func (s *State) Unproven(c *Call) bool {
	return c.HasAtLeast && !c.InTx && (!s.Floor.Set || s.Floor.Version < c.AtLeast)
}

// Filterable reports whether the filter may answer the miss: any record may be a tombstone that it has not heard of.
func (s *State) Filterable(c *Call) bool {
	return s.Trust == Online && s.Seen.Absent && !c.HasAtLeast && !c.InTx
}
