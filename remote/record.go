package remote

import (
	"math"
	"math/bits"
	"strconv"
	"strings"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// maxHead bounds a record's prefix and each value's header, as in record.lua and values.lua.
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
	NotFound bool
	Version  int64
	Expires  mono.Time
	Ends     mono.Time // of the stale window
	Stamp    uint64
	Bytes    string
}

// Record is what Redis holds for a key, with its times in the monotonic clock.
type Record struct {
	Floor         Floor
	FloorUntil    mono.Time
	WroteAt       mono.Time // of the last write
	UnversionedAt mono.Time // of the last write that had no version
	Nonce         string
	LeaseUntil    mono.Time
	RetryAt       mono.Time // a load has failed, and an expired value may stand in until then
	Value         Value
}

// Leased reports whether some instance is loading the key.
func (r *Record) Leased(now mono.Time) bool { return r.Nonce != "" && now < r.LeaseUntil }

// BackingOff reports whether a load has failed so lately that an expired value may stand in.
func (r *Record) BackingOff(now mono.Time) bool { return now < r.RetryAt }

// FloorAt is the floor, unless it has run out.
func (r *Record) FloorAt(now mono.Time) Floor {
	if now < r.FloorUntil {
		return r.Floor
	}
	return Floor{}
}

// scanner reads fields that end in a given byte. Once one is malformed, bad stays set.
type scanner struct {
	text  string
	at    int
	limit int
	clock link.Clock
	bad   bool
}

// alphabet is a set of the bytes that a field may have.
type alphabet uint8

const (
	isDigit alphabet = 1 << iota
	isRank
	isWord
)

var alphabets = func() (of [256]alphabet) {
	for c := '0'; c <= '9'; c++ {
		of[c] = isDigit | isRank | isWord
	}
	for c := 'a'; c <= 'z'; c++ {
		of[c], of[c-'a'+'A'] = isWord, isWord
	}
	of['.'] = isRank
	return of
}()

func (s *scanner) field(end byte, allowed alphabet) string {
	rest := s.text[s.at:s.limit]
	for i := range len(rest) {
		if alphabets[rest[i]]&allowed != 0 {
			continue
		}
		if rest[i] != end {
			break
		}
		s.at += i + 1
		return rest[:i]
	}
	s.bad = true
	return ""
}

const maxDigits = 13

// number reads the digits that text begins with, as record.lua's num does: none, or more than maxDigits, are zero.
func number(text string) (n int64, digits int) {
	for ; digits < len(text) && text[digits]-'0' < 10; digits++ {
		n = n*10 + int64(text[digits]-'0')
	}
	if digits > maxDigits {
		n = 0
	}
	return n, digits
}

// stamp is a field of isWord, and strconv.ParseUint of that in base 36, in one pass.
func (s *scanner) stamp(end byte) (n uint64, ok bool) {
	rest, overflow := s.text[s.at:s.limit], uint64(0)
	for i := range len(rest) {
		c := rest[i]
		if alphabets[c]&isWord == 0 {
			if c != end {
				break
			}
			s.at += i + 1
			return n, i > 0 && overflow == 0
		}
		high, low := bits.Mul64(n, 36)
		n = low + uint64(c&0x1f+9-25*(^c>>6&1)) // of either case
		if overflow |= high; n < low {
			overflow = 1
		}
	}
	s.bad = true
	return 0, false
}

func (s *scanner) time(end byte) mono.Time {
	rest := s.text[s.at:s.limit]
	n, digits := number(rest)
	if digits == len(rest) || rest[digits] != end {
		s.bad = true
		return 0
	}
	s.at += digits + 1
	return s.clock.Local(1000 * n)
}

func parseRank(rank string) (Floor, bool) {
	if rank == "" {
		return Floor{}, true
	}
	if n, digits := number(rank); digits > 0 && digits <= maxDigits && rank[digits:] == ".0" {
		return Floor{Set: true, Version: n}, true
	}
	digits, half, _ := strings.Cut(rank, ".")
	version, err := strconv.ParseUint(digits, 10, 64)
	if err != nil || version > math.MaxInt64 || half != "0" && half != "5" {
		return Floor{}, false
	}
	return Floor{Set: true, Deleted: half == "5", Version: int64(version)}, true
}

// parse reads text into r, which must be zero. What it cannot read, it leaves out.
func (r *Record) parse(text, schema string, clock link.Clock) {
	s := scanner{text: text, at: len(untouched), clock: clock}
	if !strings.HasPrefix(text, untouched) && s.prefix(r) != "1" {
		return
	}
	for s.at < len(text) && !s.bad && r.Value.ID == "" {
		s.slot(schema, &r.Value)
	}
}

// prefix reads the start of the text into r, unless it is malformed.
func (s *scanner) prefix(r *Record) (format string) {
	if !strings.HasPrefix(s.text, "nc") {
		return ""
	}
	s.at, s.limit = len("nc"), min(maxHead, len(s.text))
	format = s.field('|', isDigit)
	r.Floor, _ = parseRank(s.field('|', isRank))
	r.FloorUntil, r.WroteAt, r.UnversionedAt = s.time('|'), s.time('|'), s.time('|')
	s.field('|', isDigit) // how long the record must keep the three above
	r.Nonce, r.LeaseUntil, r.RetryAt = s.field('|', isWord), s.time('|'), s.time(';')
	if s.bad || format == "" {
		*r = Record{}
		return ""
	}
	return format
}

// slot reads one value, into out if it is of this schema.
func (s *scanner) slot(schema string, out *Value) {
	from := s.at
	s.limit = min(from+maxHead, len(s.text))
	own, kind, rank := s.field(',', isDigit), s.field(',', isWord), s.field(',', isRank)
	expires, ends := s.time(','), s.time(',')
	stamp, stamped := s.stamp(',')
	size, err := strconv.Atoi(s.field(':', isDigit))
	if s.bad = s.bad || err != nil || size > len(s.text)-s.at || kind != "v" && kind != "n"; s.bad {
		return
	}
	head := s.text[from:s.at]
	s.at += size
	if own != schema {
		return
	}
	// A header that the scripts accept must get its ID even if it is nonsense, or no lease could get past it.
	*out = Value{ID: head}
	version, ok := parseRank(rank)
	if !ok || !stamped {
		return
	}
	out.Stamp = stamp
	out.NotFound, out.Expires, out.Ends, out.Bytes = kind == "n", expires, ends, s.text[s.at-size:s.at]
	if ends == 0 {
		out.Ends = expires
	}
	if !out.NotFound {
		out.Version = version.Version
	}
}

// parseToken returns a token's id, and when its namespace was last bumped.
func parseToken(text string, clock link.Clock) (id string, bumpedAt mono.Time, ok bool) {
	const prefix, longest = "nc1|", 128
	if !strings.HasPrefix(text, prefix) || len(text) > longest {
		return "", 0, false
	}
	s := scanner{text: text, at: len(prefix), limit: len(text)}
	id = s.field('|', isWord)
	n, digits := number(text[s.at:])
	if s.bad || id == "" || s.at+digits < len(text) {
		return "", 0, false
	}
	return id, clock.Local(1000 * n), true
}
