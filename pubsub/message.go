package pubsub

import (
	"encoding/binary"
	"encoding/hex"
	"strconv"
	"strings"
)

const format = "nc1"

// position is a place in the chain of messages.
type position struct {
	epoch string // changes when Redis has lost the position
	seq   uint64
	id    string
}

type message struct {
	position
	previous string // the id of the position before
	sentAt   int64  // microseconds, in Redis's clock
	sender   string
	marks    []uint64
}

// parsePosition accepts just what position.lua does.
func parsePosition(text string) (position, bool) {
	const longest, mostDigits = 128, 15
	fields := strings.Split(text, "|")
	if len(fields) != 4 || len(text) > longest || fields[0] != format || len(fields[2]) > mostDigits {
		return position{}, false
	}
	seq, err := strconv.ParseUint(fields[2], 10, 64)
	return position{fields[1], seq, fields[3]}, err == nil && isWord(fields[1]) && isWord(fields[3])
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
	fields := strings.SplitN(text, "|", 8)
	if len(fields) != 8 {
		return m, false
	}
	m.position, ok = parsePosition(strings.Join(fields[:4], "|"))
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
