package pubsub

import (
	"encoding/binary"
	"encoding/hex"
	"strconv"
	"strings"
)

const (
	format = "nc1"
	// strictSign asks for acknowledgements: among the marks that publish.lua gets, and before a message's sender.
	strictSign = "!"
)

// position is a place in the chain of messages.
type position struct {
	epoch string // changes when Redis has lost the position
	seq   uint64
	id    string
}

// batch splits an id. All positions of one held message share a name, and each has a later time than the last.
func (p position) batch() (name string, at uint64) {
	name, digits, held := strings.Cut(p.id, "H")
	if held {
		at, _ = strconv.ParseUint(strings.TrimSuffix(digits, "n"), 10, 64)
	}
	return name, at
}

// held reports whether p's message had yet to be published.
func (p position) held() bool { return strings.Contains(p.id, "H") && !strings.HasSuffix(p.id, "n") }

// sameEpoch ignores the flag of registry.lua.
func (p position) sameEpoch(q position) bool {
	return strings.TrimSuffix(p.epoch, "S") == strings.TrimSuffix(q.epoch, "S")
}

type message struct {
	position
	previous string // the id of the position before
	sentAt   int64  // microseconds, in Redis's clock; in a strict message, its stamp
	sender   string
	marks    []uint64
}

// parsePosition accepts just what position.lua does.
func parsePosition(text string) (position, bool) {
	const longest, mostDigits = 128, 15
	var fields [4]string
	if !split(text, fields[:]) || len(text) > longest || fields[0] != format || len(fields[2]) > mostDigits {
		return position{}, false
	}
	seq, err := strconv.ParseUint(fields[2], 10, 64)
	return position{fields[1], seq, fields[3]}, err == nil && isWord(fields[1]) && isWord(fields[3])
}

// split reports whether text has enough fields; the last gets the rest. It allocates nothing, since every instance parses
// every message.
func split(text string, fields []string) bool {
	last := len(fields) - 1
	for i := range last {
		var more bool
		if fields[i], text, more = strings.Cut(text, "|"); !more {
			return false
		}
	}
	fields[last] = text
	return true
}

func isWord(s string) bool {
	for i := range len(s) {
		if s[i]-'0' >= 10 && s[i]|0x20-'a' >= 26 {
			return false
		}
	}
	return s != ""
}

func parseMessage(text string) (m message, ok bool) {
	var fields [8]string
	if !split(text, fields[:]) {
		return m, false
	}
	m.position, ok = parsePosition(text[:len(fields[0])+len(fields[1])+len(fields[2])+len(fields[3])+len("|||")])
	sentAt, timeErr := strconv.ParseUint(fields[5], 10, 63)
	marks, marksErr := hex.DecodeString(fields[7])
	if !ok || timeErr != nil || marksErr != nil || len(marks)%8 != 0 {
		return message{}, false
	}
	m.previous, m.sentAt, m.sender = fields[4], int64(sentAt), fields[6]
	m.marks = make([]uint64, len(marks)/8)
	for i := range m.marks {
		m.marks[i] = binary.BigEndian.Uint64(marks[8*i:])
	}
	return m, true
}

func encodeMarks(marks []uint64) string {
	raw := make([]byte, 0, 8*len(marks))
	for _, mark := range marks {
		raw = binary.BigEndian.AppendUint64(raw, mark)
	}
	return hex.EncodeToString(raw)
}
