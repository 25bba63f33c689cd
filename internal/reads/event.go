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
	Record remote.View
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
