package reads

import (
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

// Kind is what came of a step.
type Kind uint8

const (
	Answered    Kind = iota + 1 // Fetch, Lease: with Record
	Copied                      // Fetch: a key copy has a Hit, with Record
	Unanswered                  // Fetch, Lease: Redis failed, or was not asked
	Covered                     // Fetch, Lease: a deferred write covers the key, with Floor, and with Record if Heard
	Held                        // Fetch: a write that the call's transaction holds covers the key
	Undecodable                 // ServeFresh, ServeExpired
	Revalidate                  // ServeFresh, ServeExpired: a refresh takes over a copy of the state
	Passed                      // Screen
	Paced                       // Screen: the origin has lacked such a version lately, so it gets one try
	Refused                     // Screen: and has been asked too often
	Recalled                    // Screen: it has lacked the floor's version lately, so what it gave then stands in
	Excluded                    // Screen
	Joined                      // Load: it has joined or started one
	NoLoad                      // Load: it could do neither
	Slow                        // Await: the load has outlasted the caller's patience
	Loaded                      // Await, LoadAlone: with Result
	LoadFailed                  // Await, LoadAlone; or Screen, if the key is backing off
	Voided                      // Await: what the load's caller lent it has changed, so its result may be another key's
	Orphaned                    // Await: the load is another call's, and serves that call alone or nobody
	Outrun                      // Await: the load began before the read, and its dependencies may have been written in between
	Woke                        // Pause
	Failed                      // any: the caller has given up, or the read can never end
)

// Event is what came of a step, and when.
type Event struct {
	Kind   Kind
	Heard  bool
	Now    mono.Time
	Record remote.View
	Floor  remote.Floor
	Result Result
}

// Result describes what a load gave.
type Result struct {
	Version  int64
	NotFound bool
	Primary  bool // the loader was told to use the primary
	Heeded   bool // and it asked, so no replica is to blame for an old version
	Short    bool // an earlier read has found that the origin falls short of this floor
	Private  bool // the loader took its caller's transaction
	Began    mono.Time
	Floor    remote.Floor // that it began under
}
