package tiered

import (
	"context"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

// unbumped returns the queries of a Fetch that may look for a moved value's tokens: those of a call that cannot load, on a
// Cluster, under no deferred bump. Such a bump may have replaced the record's own copy of a token, and not the others.
// It must be called before the Fetch.
func (rs *records[K, V]) unbumped(q *request[K, V], batch []*read[K, V]) (queries []*remote.Query) {
	if q.CanLoad || !rs.service.link.Sharded() {
		return nil
	}
	for _, r := range batch {
		anyCopy := remote.Ref{Key: r.query.Key, Tokens: r.namespaces}
		if _, covered := rs.service.writes.Covers(&anyCopy, r.namespaces); r.answer.heard && !covered {
			queries = append(queries, &r.query)
		}
	}
	return queries
}

// findMoved keeps resharding from costing a cache with no loader its values.
func (rs *records[K, V]) findMoved(ctx context.Context, began mono.Time, patience time.Duration, queries []*remote.Query) {
	store := rs.service.store
	var doubtful []*remote.Query
	for _, query := range queries {
		if store.MayHaveMoved(query, began) {
			doubtful = append(doubtful, query)
		}
	}
	if len(doubtful) > 0 {
		store.FindMoved(ctx, patience-mono.Since(began), doubtful)
	}
}
