package remote

import (
	"cmp"
	"math"
	"math/bits"
	"strconv"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
)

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

// number reads the digits that text begins with, and takes none, or more than maxDigits, as zero.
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

// parse reads text into r, which must be zero. What it cannot read, it leaves out. It takes the value of schema, or
// failing that the one of orSchema.
func (r *Record) parse(text, schema, orSchema string, clock link.Clock) {
	s := scanner{text: text, clock: clock}
	s.begin(r)
	var v Value
	for s.value(&v) {
		if v.Schema == schema || v.Schema == orSchema {
			r.Value = v
		}
		if v.Schema == schema {
			return
		}
	}
}

// begin reads the prefix and the notes into r. The values of a format that is not ours go unread.
func (s *scanner) begin(r *Record) {
	if strings.HasPrefix(s.text, untouched) {
		s.at = len(untouched)
	} else if s.prefix(r) != "1" {
		s.bad = true
		return
	}
	s.notes(r)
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
	r.HoldUntil = s.time('|')
	r.Nonce, r.LeaseUntil, r.RetryAt = s.field('|', isWord), s.time('|'), s.time(';')
	if s.bad || format == "" {
		*r = Record{}
		return ""
	}
	return format
}

// value reads the next value into out, and reports whether there was one. Of a value that the text has only in part,
// it sets all but Bytes, and reports false.
func (s *scanner) value(out *Value) bool {
	if s.bad || s.at >= len(s.text) {
		return false
	}
	from := s.at
	s.limit = min(from+maxHead, len(s.text))
	schema, kind, rankText := s.field(',', isDigit), s.field(',', isWord), s.field(',', isRank)
	expires, ends := s.time(','), s.time(',')
	stamp, stamped := s.stamp(',')
	size, err := strconv.Atoi(s.field(':', isDigit))
	rank, ranked := parseRank(rankText)
	if s.bad || err != nil || !stamped || !ranked || schema == "" || kind != "v" && kind != "n" {
		s.bad = true
		return false
	}
	*out = Value{
		ID: s.text[from:s.at], Schema: schema, NotFound: kind == "n", Expires: expires, Ends: cmp.Or(ends, expires), Stamp: stamp, rank: rank,
	}
	if !out.NotFound {
		out.Version = rank.Version
	}
	out.Short = ends == expires
	detailed := len(schema) > 1 && schema[0] == detailsMark[0] && !out.isNote()
	if detailed {
		out.Schema = schema[1:]
	}
	if size > len(s.text)-s.at {
		s.bad = true
		return false
	}
	out.Bytes = s.text[s.at : s.at+size]
	s.at += size
	s.bad = detailed && !out.takeDetails()
	return !s.bad
}

func (v *Value) isNote() bool { return strings.HasPrefix(v.Schema, noteMark) }

// takeDetails moves them out of the value's bytes, and reports whether they were well formed.
func (v *Value) takeDetails() bool {
	s := scanner{text: v.Bytes, limit: min(maxHead, len(v.Bytes))}
	life, _ := number(s.field(',', isDigit))
	size, err := strconv.Atoi(s.field(':', isDigit))
	if s.bad || err != nil || size > len(v.Bytes)-s.at {
		return false
	}
	v.Life = time.Duration(min(life, math.MaxInt64/int64(4*time.Millisecond))) * time.Millisecond
	v.Dependencies, v.Bytes = v.Bytes[s.at:s.at+size], v.Bytes[s.at+size:]
	return true
}

// Schemas lists those of the values in a record's text.
func Schemas(text string) (schemas []string) {
	s := scanner{text: text}
	s.begin(new(Record))
	for v := new(Value); s.value(v); {
		if !v.isNote() {
			schemas = append(schemas, v.Schema)
		}
	}
	return schemas
}

// HasValue reports whether anything follows the prefix and the notes in a record's head.
func HasValue(head string) bool {
	s := scanner{text: head}
	s.begin(new(Record))
	return !s.bad && s.at < len(head)
}
