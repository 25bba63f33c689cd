package writes

import (
	"context"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

// Value is what a write stores in its tombstone, where it is known to be the newest.
type Value struct {
	remote.Payload
	Schema     string
	Namespaces []string
	// Guarded says that the origin has the last word, so a recent write with no version stops this value.
	Guarded bool
}

// stamp reads the tokens for each write's Value, and lets the write store it. The others only invalidate.
func stamp(ctx context.Context, store *remote.Store, until mono.Time, writes []Write) {
	var queries []*remote.Query
	var life time.Duration
	for _, w := range writes {
		if v := w.Value; v != nil {
			queries = append(queries, &remote.Query{Ref: remote.Ref{Key: w.Key, Schema: v.Schema, Tokens: store.Place(w.Key, v.Namespaces)}})
			life = max(life, v.Life+v.Grace)
		}
	}
	patience := mono.Until(until)
	store.Tokens(ctx, patience, life+patience, queries)
	now := mono.Now()
	for i := range writes {
		w := &writes[i]
		if w.Value == nil {
			continue
		}
		q := queries[0]
		queries = queries[1:]
		// A recent bump may stand for a commit that came after this value's.
		if q.Err == nil && (!w.Value.Guarded || !q.BumpedAt.Within(w.Fence, now)) {
			w.Set = &remote.Set{Payload: w.Value.Payload, Query: q, Deadline: until, Guarded: w.Value.Guarded}
		}
	}
}
