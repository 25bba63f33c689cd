package link

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// hearEvery is how many bytes of a reply make a sign of life.
const hearEvery = 4 << 10

// roundTrip sends calls, and with check reads the clock. A single server must first show that it is the primary, by
// taking a write that changes nothing; a Cluster replica says so itself, with MOVED. Other classes write anyway.
func (s *server) roundTrip(e *errand, calls []*call, words func(*call) []any, check bool) error {
	buffer := buffers.Get().(*[]byte)
	t := &trip{errand: e, received: *buffer}
	room, probing := len(calls), s.isSingle() && (check || e.class.reads())
	if probing || check {
		room += 2 // for the probe and the clock
	}
	t.cmds, t.replies = slices.Grow(t.usualCmds[:0], room), slices.Grow(t.usualReplies[:0], room)
	if probing {
		t.probe = s.link.probe
		t.queue(t.probe[:])
	}
	first := len(t.cmds)
	for _, c := range calls {
		t.queue(words(c))
	}
	if check {
		t.queue([]any{"time"})
	}
	e.fresh.Store(false)
	e.dialed.Store(false)
	var sent mono.Time
	if check {
		sent = mono.Now()
	}
	s.owes.Add(1)
	err := s.clients.run(e, e.timeout(), t.cmds...)
	s.owes.Add(-1)
	e.received = len(t.received)
	if unreachable(err) && !errors.Is(err, errRedial) {
		return err // the buffer is not reused: a hook that gave up on its commands may have left them running
	}
	defer t.release(buffer)

	var refusal, failure error
	if probing {
		_, failure = t.answer(0, t.probed[:])
	}
	for i, c := range calls {
		c.settle(t.answer(first+i, c.texts))
		if refusal == nil && notPrimary(c.err) {
			refusal = c.err
		}
	}
	if notPrimary(failure) {
		refusal = failure
	}
	if refusal != nil && s.isSingle() {
		return s.primacy.refused(refusal, errors.Is(err, errRedial))
	}
	if failure != nil || !check {
		return failure
	}
	clock, err := parseTime(t.answer(len(t.cmds)-1, nil))
	if err != nil {
		return fmt.Errorf("TIME: %w", err)
	}
	s.learn(clock, sent, mono.Now())
	s.checkedAt.Store(int64(sent))
	return nil
}

func parseTime(texts []string, err error) (time.Time, error) {
	if err != nil || len(texts) != 2 {
		return time.Time{}, cmp.Or(err, errBadReply)
	}
	seconds, errSeconds := strconv.ParseInt(texts[0], 10, 64)
	micros, errMicros := strconv.ParseInt(texts[1], 10, 64)
	return time.Unix(seconds, 1000*micros), cmp.Or(errSeconds, errMicros)
}

// trip is one pipeline. It takes replies as raw bytes, which is the only way to see that a large one is arriving, and
// to make go-redis drop a connection that works.
type trip struct {
	errand   *errand
	cmds     []redis.Cmder
	replies  []reply // never grown, since cmds point into it
	received []byte
	refused  bool // the server is not the primary

	// Room for the trip of a lone read or write, so that it takes one allocation.
	usualCmds    [3]redis.Cmder
	usualReplies [3]reply
	probe        [2]any // its own, since a hook may change a command's words
	probed       [1]string
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

func (t *trip) release(buffer *[]byte) {
	if cap(t.received) <= 2*fullBatchBytes {
		*buffer, t.received = t.received[:0], nil
		buffers.Put(buffer)
	}
}

func (t *trip) queue(words []any) {
	t.replies = append(t.replies, reply{trip: t, start: -1})
	t.cmds = append(t.cmds, redis.NewRawWriteToCmd(t.errand, &t.replies[len(t.replies)-1], words...))
}

// answer parses the reply to a command. If a hook has sent that twice, it is the last.
func (t *trip) answer(i int, room []string) ([]string, error) {
	n, err := t.cmds[i].(*redis.RawWriteToCmd).Result()
	if err != nil && !errors.Is(err, errRedial) {
		return nil, err
	}
	end := t.replies[i].end
	return parseReply(t.received[max(end-int(n), 0):end], room)
}

// reply receives the answer to one command of a trip.
type reply struct {
	trip       *trip
	start, end int // in trip.received
}

// Write returns a server's error as soon as it is whole, so that hooks see it as the command's.
func (r *reply) Write(p []byte) (int, error) {
	t := r.trip
	if r.start < 0 {
		r.start = len(t.received)
		t.errand.heard()
	}
	t.received = append(t.received, p...)
	r.grew(len(p))
	if got := t.received[r.start:]; len(got) > 0 && got[0] == '-' {
		line, whole := bytes.CutSuffix(got[1:], crlf)
		if !whole {
			return len(p), nil
		}
		err := serverError(line)
		if !notPrimary(err) || !t.errand.server.isSingle() {
			return len(p), err
		}
		t.refused = true // go-redis is not told: it would drop the connection each time
	}
	// By the last reply every command has run, and it is known which were refused.
	if t.refused && r == &t.replies[len(t.replies)-1] && t.errand.server.primacy.redials(t.errand.fresh.Load()) {
		return len(p), errRedial
	}
	return len(p), nil
}

// ReadFrom takes a string's bytes as they come, and spares io.Copy a buffer.
func (r *reply) ReadFrom(from io.Reader) (total int64, err error) {
	t := r.trip
	for err == nil {
		want := hearEvery
		if rest, ok := from.(*io.LimitedReader); ok {
			want = int(rest.N)
		}
		t.received = slices.Grow(t.received, want)
		at := len(t.received)
		var n int
		n, err = from.Read(t.received[at : at+want])
		t.received, total = t.received[:at+n], total+int64(n)
		r.grew(n)
	}
	if err == io.EOF {
		err = nil
	}
	return total, err
}

// grew notes that n more bytes of the reply have come.
func (r *reply) grew(n int) {
	r.end = len(r.trip.received)
	if r.end/hearEvery != (r.end-n)/hearEvery {
		r.trip.errand.heard()
	}
}
