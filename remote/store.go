package remote

import (
	"context"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// Store is safe for concurrent use.
type Store struct {
	link  *link.Link
	lives tokenLives
}

// New returns a Store that talks through l.
func New(l *link.Link) *Store { return &Store{link: l} }

// Ref names a record, the schema wanted from it, and the tokens of its namespaces.
type Ref struct {
	Key    string
	Schema string
	// SetSchema, if not empty, is a second schema, whose value a read takes where there is none of the first.
	SetSchema string
	Tokens    []string // from Place
}

// View is what Redis showed of a Ref.
type View struct {
	Record
	Err     error
	Absent  bool // there is no record, or it has nothing but a generation
	Granted bool // the lease is the caller's
	Void    bool // Value was built from something that has been written since; its reader finds that out

	Stamped  bool   // every token exists
	Stamp    uint64 // of the tokens; a value with another is a miss
	BumpedAt mono.Time

	tokensAnnouncedUntil mono.Time

	// Memo is shared by the queries that got this very record. It is nil if there was only one.
	Memo *link.Memo

	text  string // the record as Redis has it, from which a swap goes on
	room  link.Room
	clock link.Clock
}

// Release ends the life of all the text in v and in its copies, and leaves v zero. See [link.Room.Release].
func (v *View) Release() {
	v.room.Release()
	*v = View{}
}

// Current reports whether neither a bump nor a dependency has voided Value.
func (v *View) Current() bool { return v.Stamped && v.Value.Stamp == v.Stamp && !v.Void }

// Valid reports whether Value may be served, if perhaps only as an expired one.
func (v *View) Valid(now mono.Time) bool {
	return v.Value.ID != "" && v.Current() && now < v.Value.Ends
}

// Fresh reports whether Value may be served, and has not expired.
func (v *View) Fresh(now mono.Time) bool { return v.Valid(now) && now < v.Value.Expires }

// Query is a Ref to ask about, and the answer.
type Query struct {
	Ref
	View

	// For Lease: a value other than Rejected is returned in place of a lease.
	Rejected     string
	Discard      bool // Rejected is of no use to anyone
	HeedsBackoff bool // take no lease before RetryAt
	TakesUp      bool // share the lease of a slow load, unless another has just done so

	// States, if not nil, has room for the state of each token, which every answer puts there.
	States []uint64
}

// usualOps is a record and its tokens.
const usualOps = 4

// Read fetches records and their tokens, in one round trip to each shard. It waits at most patience, and only while
// the shard is not silent.
func (s *Store) Read(ctx context.Context, patience time.Duration, queries []*Query) {
	s.ReadSince(ctx, mono.Now(), patience, queries)
}

// ReadSince is Read for a caller that has just read the clock.
func (s *Store) ReadSince(ctx context.Context, began mono.Time, patience time.Duration, queries []*Query) {
	ops, replies := make([]link.Op, 0, usualOps), make([]link.Reply, usualOps)
	for _, q := range queries {
		ops = append(ops, link.Op{Key: q.Key})
		for _, token := range q.Tokens {
			ops = append(ops, link.Op{Key: token})
		}
	}
	if len(ops) > usualOps {
		replies = make([]link.Reply, len(ops))
	}
	s.link.ReadSince(ctx, began, patience, ops, replies[:len(ops)])
	for _, q := range queries {
		q.Take(replies)
		replies = replies[1+len(q.Tokens):]
	}
}

// Take answers q from replies: the record's, then one for each token.
func (q *Query) Take(replies []link.Reply) {
	q.setRecord(&replies[0])
	for i := range q.Tokens {
		q.addToken(i, &replies[1+i])
	}
}

func (q *Query) setRecord(reply *link.Reply) {
	q.View = View{Err: reply.Err, Stamped: true, text: reply.Text, room: reply.Room, clock: reply.Clock, Memo: reply.Memo}
	q.parse(reply.Text, q.Schema, q.SetSchema, reply.Clock)
	q.Absent = q.isEmpty()
}

// addToken sums hashes, so that the order of a key's namespaces does not matter.
func (q *Query) addToken(i int, reply *link.Reply) {
	if q.Err == nil {
		q.Err = reply.Err
	}
	t := tokenOf(reply)
	q.Stamped = q.Stamped && t.exists
	q.Stamp += t.hash
	q.tokensAnnouncedUntil = max(q.tokensAnnouncedUntil, t.announcedUntil)
	if q.States != nil {
		q.States[i] = t.state()
	}
	if t.bumpedAt != 0 && (q.BumpedAt == 0 || t.bumpedAt > q.BumpedAt) {
		q.BumpedAt = t.bumpedAt
	}
}

// random is the caller's half of a nonce or a token. A script adds the time, so a repeat mints another.
func random() string { return strconv.FormatUint(rand.Uint64()>>12, 36) }

func millis(d time.Duration) string { return strconv.FormatInt(max(d.Milliseconds(), 0), 10) }
