package chaos

import (
	"sync"
	"sync/atomic"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// value says which version of which row it is, so that a read can be judged by its result alone.
type value struct {
	Row     int    `json:"r"`
	Version int64  `json:"v"`
	Schema  int    `json:"s"`
	Draft   uint32 `json:"d,omitempty"` // if not zero, it was never committed
	// Each reader adds itself, as a handler changes what it gets. No other may see that.
	Readers *int   `json:"n"`
	Parts   []part `json:"p,omitempty"` // of a derived value, unless it was Set
}

func (r *row) value(version int64, schema int) value {
	return value{Row: r.serial, Version: version, Schema: schema, Readers: new(int)}
}

// scribble changes a value that a read has got, and reports whether it was as it had been made.
func (v value) scribble() (untouched bool) {
	if v.Readers == nil {
		return true
	}
	*v.Readers++
	return *v.Readers == 1
}

// row is one row of the origin, with all that has happened to it. A deletion takes a version too.
type row struct {
	table  *table
	tenant int
	id     int
	name   string // its key in a cache
	serial int    // unique among all tables
	key    string // in Redis

	version  atomic.Int64
	lastGone atomic.Int64 // the latest version that is a deletion

	mu      sync.Mutex // guards what follows
	changes []change   // by version
	late    []lateLoad
}

type change struct {
	at    mono.Time
	gone  bool
	write *write
}

// writeKind is what a write tells the cache.
type writeKind int

const (
	versioned writeKind = iota // sets a floor
	storing                    // sets a floor, and may store a value or not-found
	unversioned
	grouped // unversioned, and through a token
)

// write is one call to the cache, after the commits that it stands for.
type write struct {
	name     string
	kind     writeKind
	instance int

	sent      moment
	returned  moment // with nil or ErrDeferred: from then on it binds its own instance
	confirmed moment // when it returned nil, or its outbox was seen empty: from then on it binds all

	announced moment // when Redis was known to hold its intent
	committed moment // if it was announced
}

func (w *write) fenced() bool   { return w.kind == versioned || w.kind == storing }
func (w *write) deferred() bool { return w.returned.get() != w.confirmed.get() }

// moment is a time that may not have come yet.
type moment struct{ at atomic.Int64 }

const never = mono.Time(1 << 62)

func (m *moment) set(t mono.Time) { m.at.Store(int64(t - never)) }
func (m *moment) get() mono.Time  { return mono.Time(m.at.Load()) + never }

func (w *write) acknowledge(now mono.Time) {
	w.returned.set(now)
	w.confirmed.set(now)
}

// lateLoad is a load that the replica answered with a version that had been replaced.
type lateLoad struct {
	version  int64
	at       mono.Time
	instance int
	since    mono.Time // its read began no earlier
	failed   bool      // Redis did not answer that read
	page     *table    // if the load was of a page that names the row
}

// commit changes the row in the origin, and returns its new version.
func (r *row) commit(w *write, gone bool) int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	version := int64(len(r.changes))
	r.changes = append(r.changes, change{mono.Now(), gone, w})
	if gone {
		r.lastGone.Store(version)
	}
	r.version.Store(version)
	return version
}
