package remote

import (
	"context"
	"time"

	"github.com/nearcache/nearcache/internal/hidden"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/mono"
)

// inside is what only this module's packages need. They get it from hidden.Open(remote.Store{}).
type inside struct{}

type door = hidden.Door[inside]

// Only other packages open it, which the linter cannot see.
var _ inside = hidden.Open(Store{}.door)

// ReadSince is Store.Read for a caller that has just read the clock.
func (inside) ReadSince(ctx context.Context, s *Store, began mono.Time, patience time.Duration, queries []*Query) {
	s.fetch(ctx, began, patience, queries)
}

// TokensOfAll is Store.Tokens for many queries, in one round trip to each shard.
func (inside) TokensOfAll(ctx context.Context, s *Store, patience, life time.Duration, queries []*Query) {
	s.tokens(ctx, patience, life, queries)
}

// Take answers q from replies that came another way than through Read: the record's, then one for each token.
func (inside) Take(q *Query, replies []link.Reply) { q.take(replies) }

// Memo is shared by the queries that got this very record. It is nil if there was only one.
func (inside) Memo(q *Query) *link.Memo { return q.memo }

// Recycle lets a later read use the memory of q's record. None of its strings may be used afterwards, nor any copy of its
// View. Calling it is optional.
func (inside) Recycle(q *Query) {
	q.own.Recycle()
	q.Record = Record{}
}

// Unless returns a write that Redis skips where it has one from micros or later, in its own clock. Zero is never.
func (inside) Unless(w Write, micros int64) Write {
	w.unless = micros
	return w
}

// Afresh returns the invalidation that w was before it was first sent.
func (inside) Afresh(w Write) Write {
	w.Set, w.replaced, w.shard, w.appliedAt = nil, 0, 0, 0
	return w
}

// Again returns the invalidation that repeats a confirmed write. If sparing, Redis skips it where it still has that
// write, or a later one that does as much.
func (in inside) Again(w Write, sparing bool) Write {
	if sparing && w.unless == 0 {
		w.unless = w.appliedAt
	}
	return in.Afresh(w)
}

// Shard is the one that confirmed a write, or some of a bump. It is zero if any part was redirected.
func (inside) Shard(w Write) link.ShardID { return w.shard }
