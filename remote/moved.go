package remote

import (
	"cmp"
	"context"
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// MayHaveMoved reports whether the record has a value that only its stamp rules out, on a Cluster. Either a bump has voided
// that value, or resharding has parted the record from the copy of the tokens that it was stamped with.
func (s *Store) MayHaveMoved(q *Query, now mono.Time) bool {
	return s.link.Sharded() && q.Err == nil && q.Value.ID != "" && now < q.Value.Expires && !q.Current()
}

// FindMoved tells those two apart, for values that no loader could bring back. It reads every copy of each query's tokens,
// and a query takes the copy that has its value's stamp. Any copy is safe, since a bump replaces them all. If none has
// it, and some could not be read, the query fails.
func (s *Store) FindMoved(ctx context.Context, patience time.Duration, queries []*Query) {
	var tokens tokenOps
	for _, q := range queries {
		for _, tag := range rangeTags {
			tokens.want(retag(q.Tokens, tag), "", 0)
		}
	}
	ops := tokens.appendTo(nil)
	replies := make([]link.Reply, len(ops))
	s.link.ReadSince(ctx, mono.Now(), patience, ops, replies)
	for _, q := range queries {
		*q = tokens.findStamp(*q, replies)
	}
}

func (t *tokenOps) findStamp(q Query, replies []link.Reply) Query {
	var unread error
	for _, tag := range rangeTags {
		moved := q
		moved.Tokens = retag(q.Tokens, tag)
		t.stamp(&moved, replies)
		if moved.Err == nil && moved.Current() {
			return moved
		}
		unread = cmp.Or(unread, moved.Err)
	}
	q.Err = unread
	if unread == nil {
		t.stamp(&q, replies) // States is to be of its own tokens again
	}
	return q
}

// retag names another copy of tokens that Place has chosen.
func retag(tokens []string, tag string) []string {
	others := make([]string, len(tokens))
	for i, token := range tokens {
		others[i] = keys.Untagged(token) + tag
	}
	return others
}
