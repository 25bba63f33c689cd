package remote

import (
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// A record may have two notes between its prefix and its values: first its intents, then its generation. Each is spelled
// as a not-found value of a schema that no cache can have. So a release that knows nothing of notes reads past them, and
// its writes erase them. A note that such a release has moved behind a value no longer counts.
const (
	noteMark         = "00"
	intentsSchema    = noteMark + "1"
	generationSchema = noteMark + "2"
)

// note is the text of one, and when it may be forgotten. The zero note is none.
type note struct {
	text  string
	until mono.Time
}

func (n note) at(now mono.Time) note {
	if now < n.until {
		return n
	}
	return note{}
}

// appendNote spells a note whose text is to be longer by more bytes.
func appendNote(text []byte, schema string, n note, more int, clock link.Clock) []byte {
	if n.until == 0 {
		return text
	}
	text = appendTime(append(append(text, schema...), ",n,,"...), n.until, clock)
	text = strconv.AppendInt(append(text, ",,0,"...), int64(len(n.text)+more), 10)
	return append(append(text, ':'), n.text...)
}

// notes reads those that follow the prefix.
func (s *scanner) notes(r *Record) {
	if strings.HasPrefix(s.text[s.at:], noteMark) {
		r.intents = s.note(intentsSchema)
		r.generation = s.note(generationSchema)
	}
}

func (s *scanner) note(schema string) note {
	var v Value
	if strings.HasPrefix(s.text[s.at:], schema) && s.value(&v) && v.Schema == schema {
		return note{v.Bytes, v.Ends}
	}
	return note{}
}

// Generation stands for the state of a record that other values depend on, and is zero if it has none. Any write erases
// it, and no other change does. It never comes back, since it ends in the microsecond that Redis made it.
func (r *Record) Generation() uint64 {
	if r.generation.text == "" {
		return 0
	}
	return xxhash.Sum64String(r.generation.text)
}

// AnnouncedUntil is when the last intent ends, of the record's and its tokens'. Until then a commit may land that no
// write will follow.
func (v *View) AnnouncedUntil() mono.Time { return max(v.intents.until, v.tokensAnnouncedUntil) }
