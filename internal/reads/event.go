package reads

import (
	"github.com/nearcache/nearcache/internal/mono"
	"github.com/nearcache/nearcache/remote"
)

// Kind is what came of a step.
type Kind uint8

const (
	Answered    Kind = iota + 1 // Fetch, Lease: with Record
	Unanswered                  // Fetch, Lease: Redis failed, or was not asked
	Covered                     // Fetch, Lease: a deferred write covers the key, with Floor, and with Record if Heard
	Held                        // Fetch: a write that the call's transaction holds covers the key
	Undecodable                 // ServeFresh, ServeExpired
	Revalidate                  // ServeExpired: a refresh takes over a copy of the state
	Passed                      // Screen
	Paced                       // Screen: the origin has lacked such a version lately, so it gets one try
	Refused                     // Screen: and has been asked too often
	Excluded                    // Screen
	Joined                      // Load: it has joined or started one
	NoLoad                      // Load: it could do neither
	Slow                        // Await: the load has outlasted the caller's patience
	Loaded                      // Await, LoadAlone: with Result
	LoadFailed                  // Await, LoadAlone
	Voided                      // Await: what the load's caller lent it has changed, so its result may be another key's
	Woke                        // Pause
	Failed                      // any: the caller has given up, or the read can never end
)

// Event is what came of a step, and when.
type Event struct {
	Kind   Kind
	Heard  bool
	Now    mono.Time
	Record Record
	Floor  remote.Floor
	Result Result
}

// Result describes what a load gave.
type Result struct {
	Version  int64
	NotFound bool
	Primary  bool // the loader was told to use the primary
	Began    mono.Time
	Floor    remote.Floor // that it began under
}

// Value is a record's value for this instance's schema.
type Value struct {
	ID       string // tells this fill from others; empty if there is no value
	NotFound bool
	Version  int64
	Expires  mono.Time
	Ends     mono.Time // of the stale window
	Bytes    string
}

// Record is what Redis showed of a key and its tokens.
type Record struct {
	Value   Value
	Current bool // no bump has voided Value
	Absent  bool // there is no record at all

	Floor         remote.Floor
	FloorUntil    mono.Time
	WroteAt       mono.Time
	UnversionedAt mono.Time // of the last write that had no version
	BumpedAt      mono.Time

	Nonce      string
	LeaseUntil mono.Time
	Granted    bool      // the lease is this read's
	RetryAt    mono.Time // a load has failed, and an expired value may stand in until then
	Stamped    bool      // every token exists
	Stamp      uint64
}

// RecordOf converts Redis's reply.
func RecordOf(v *remote.View) Record {
	held := &v.Slot
	return Record{
		Value:   Value{held.ID, held.NotFound, held.Version, mono.Time(held.Expires), mono.Time(held.Ends), held.Bytes},
		Current: v.Stamped && held.Stamp == v.Stamp, Absent: v.Absent,
		Floor: v.Floor, FloorUntil: mono.Time(v.FloorUntil),
		WroteAt: mono.Time(v.WroteAt), UnversionedAt: mono.Time(v.BlindAt), BumpedAt: mono.Time(v.BumpedAt),
		Nonce: v.Nonce, LeaseUntil: mono.Time(v.LeaseUntil), Granted: v.Granted, RetryAt: mono.Time(v.RetryAt),
		Stamped: v.Stamped, Stamp: v.Stamp,
	}
}

// Valid reports whether Value may be served, if perhaps only as an expired one.
func (r *Record) Valid(now mono.Time) bool {
	return r.Value.ID != "" && r.Current && now < r.Value.Ends
}

// Leased reports whether some instance is loading the key.
func (r *Record) Leased(now mono.Time) bool { return r.Nonce != "" && now < r.LeaseUntil }

// FloorAt is the floor, unless it has run out.
func (r *Record) FloorAt(now mono.Time) remote.Floor {
	if now < r.FloorUntil {
		return r.Floor
	}
	return remote.Floor{}
}

func (r *Record) backingOff(now mono.Time) bool { return now < r.RetryAt }
