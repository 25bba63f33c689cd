package remote

import (
	"strconv"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// maxHead bounds a record's prefix, as in tombstone.lua, and each value's header.
const maxHead = 256

// untouched is the usual prefix: that of a record with no recent write and no lease.
const untouched = "nc1||||||||;"

// Floor is the lowest version that may be stored. The zero Floor is none.
type Floor struct {
	Set     bool
	Deleted bool // the row is gone, so Version itself is below the floor too
	Version int64
}

// Excludes reports whether version is below f.
func (f Floor) Excludes(version int64) bool {
	return f.Set && (version < f.Version || version == f.Version && f.Deleted)
}

// Max returns the higher floor.
func (f Floor) Max(g Floor) Floor {
	if !g.Set || f.Excludes(g.Version) {
		return f
	}
	return g
}

func (f Floor) rank() string {
	switch {
	case !f.Set:
		return ""
	case f.Deleted:
		return strconv.FormatInt(f.Version, 10) + ".5"
	default:
		return strconv.FormatInt(f.Version, 10) + ".0"
	}
}

// Value is a record's value for one schema.
type Value struct {
	ID       string // tells this fill from others; empty if there is no value
	Schema   string
	NotFound bool
	Version  int64
	Expires  mono.Time
	Ends     mono.Time // of the stale window
	Stamp    uint64
	Bytes    string
	Details

	rank Floor // its version, or for not-found the floor that it was stored under
}

// Details is what few values have. A release that knows nothing of them never reads a value that has Life or Dependencies.
type Details struct {
	Short        bool          // its load may have missed a commit, so what is built from it must expire when it does
	Life         time.Duration // the TTL that was chosen for it alone, if one was
	Dependencies string        // as package deps spells them
}

// detailsMark begins the schema of a value whose bytes follow its details. No number is spelled that way.
const detailsMark = "0"

// spellDetails returns what comes before the value's bytes, or nothing.
func (d *Details) spellDetails() string {
	if d.Life == 0 && d.Dependencies == "" {
		return ""
	}
	return millis(d.Life) + "," + strconv.Itoa(len(d.Dependencies)) + ":" + d.Dependencies
}

// Record is what Redis holds for a key, with its times in the monotonic clock.
type Record struct {
	Floor         Floor
	FloorUntil    mono.Time
	WroteAt       mono.Time // of the last write
	UnversionedAt mono.Time // of the last write that had no version
	HoldUntil     mono.Time // how long the record must remember those two
	Nonce         string
	LeaseUntil    mono.Time
	// RetryAt is when the next load may start. With no lease, one has failed, and an expired value may stand in until then.
	// Under a lease, a slow one has been taken up.
	RetryAt mono.Time
	Value   Value

	intents    note // of the writes that have been announced, which only tombstone.lua edits
	generation note
}

// Leased reports whether some instance is loading the key.
func (r *Record) Leased(now mono.Time) bool { return r.Nonce != "" && now < r.LeaseUntil }

// BackingOff reports whether a load has failed so lately that an expired value may stand in.
func (r *Record) BackingOff(now mono.Time) bool { return now < r.RetryAt && !r.Leased(now) }

// FloorAt is the floor, unless it has run out.
func (r *Record) FloorAt(now mono.Time) Floor {
	if now < r.FloorUntil {
		return r.Floor
	}
	return Floor{}
}

// current returns r without what has run out, and without its value.
func (r *Record) current(now mono.Time) Record {
	next := Record{Nonce: r.Nonce, LeaseUntil: r.LeaseUntil, RetryAt: r.RetryAt, intents: r.intents.at(now), generation: r.generation.at(now)}
	if floor := r.FloorAt(now); floor.Set {
		next.Floor, next.FloorUntil = floor, r.FloorUntil
	}
	if now < r.HoldUntil {
		next.WroteAt, next.UnversionedAt, next.HoldUntil = r.WroteAt, r.UnversionedAt, r.HoldUntil
	}
	return next
}

// appendToNonce spells the prefix as far as the end of the nonce. appendFromNonce spells the rest.
func (r *Record) appendToNonce(text []byte, clock link.Clock) []byte {
	text = append(append(text, "nc1|"...), r.Floor.rank()...)
	for _, t := range [...]mono.Time{r.FloorUntil, r.WroteAt, r.UnversionedAt, r.HoldUntil} {
		text = appendTime(append(text, '|'), t, clock)
	}
	return append(append(text, '|'), r.Nonce...)
}

func (r *Record) appendFromNonce(text []byte, clock link.Clock) []byte {
	text = appendTime(append(text, '|'), r.LeaseUntil, clock)
	text = appendTime(append(text, '|'), r.RetryAt, clock)
	return append(text, ';')
}

// appendHeader spells what comes before the value's bytes.
func (v *Value) appendHeader(text []byte, clock link.Clock) []byte {
	kind, details := ",v,", v.spellDetails()
	if v.NotFound {
		kind = ",n,"
	}
	if details != "" {
		text = append(text, detailsMark...)
	}
	text = append(append(append(text, v.Schema...), kind...), v.rank.rank()...)
	text = append(appendTime(append(text, ','), v.Expires, clock), ',')
	if v.Short {
		text = appendTime(text, v.Expires, clock) // a stale window of no length
	} else if clock.Millis(v.Ends) > clock.Millis(v.Expires) {
		text = appendTime(text, v.Ends, clock)
	}
	text = strconv.AppendUint(append(text, ','), v.Stamp, 36)
	text = strconv.AppendInt(append(text, ','), int64(len(details)+len(v.Bytes)), 10)
	return append(append(text, ':'), details...)
}

// appendTime spells zero as nothing.
func appendTime(text []byte, t mono.Time, clock link.Clock) []byte {
	if t == 0 {
		return text
	}
	return strconv.AppendInt(text, max(clock.Millis(t), 1), 10)
}
