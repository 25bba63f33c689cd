package counter

import (
	"cmp"
	"errors"
	"strconv"
	"strings"
)

// reply reads a script's answer word by word, and keeps the first error.
type reply struct {
	words []string
	err   error
}

func (r *reply) text() (word string) {
	if len(r.words) == 0 {
		r.err = cmp.Or(r.err, errors.New("an answer from Redis is too short"))
		return ""
	}
	word, r.words = r.words[0], r.words[1:]
	return word
}

func (r *reply) parse(word string) int64 {
	n, err := strconv.ParseInt(word, 10, 64)
	r.err = cmp.Or(r.err, err)
	return n
}

func (r *reply) number() int64 { return r.parse(r.text()) }

func (r *reply) receipt() receipt {
	got := receipt{seq: uint64(r.number())}
	for at := range strings.FieldsFuncSeq(r.text(), func(c rune) bool { return c == ',' }) {
		got.refused = append(got.refused, int(r.parse(at)))
	}
	return got
}
