package tiered

import (
	"context"
	"time"

	"github.com/nearcache/nearcache/internal/loads"
	"github.com/nearcache/nearcache/internal/mono"
	"github.com/nearcache/nearcache/internal/reads"
	"github.com/nearcache/nearcache/local"
	"github.com/nearcache/nearcache/remote"
)

// request is one call, for all its keys.
type request[K comparable, V any] struct {
	reads.Call
	ctx    context.Context
	tenant string
	load   func(context.Context, K) (V, error) // in place of the cache's loaders
	many   bool                                // prefer LoadMany, even for one key
	warm   bool

	spent time.Duration // waiting for Redis, since the keys in hand were last fetched
	poll  time.Duration // the last pause
}

// halfOfDeadline leaves the caller as much time again, and is at most most.
func (q *request[K, V]) halfOfDeadline(most time.Duration) time.Duration {
	if q.Deadline == 0 {
		return most
	}
	return min(most, mono.Until(q.Deadline)/2)
}

// target is a key, and what Redis and the local tier know it by.
type target[K comparable] struct {
	key        K
	tenant     string
	namespaces []string
	query      remote.Query
	ticket     local.Ticket // from before Redis was last asked
}

// read is one key's way through Redis and the origin.
type read[K comparable, V any] struct {
	target[K]
	admitted bool // it has earned a local copy
	state    reads.State
	answer   answer
	load     *loads.Load[loading[K, V]] // that it shares, from Load to the end of Await

	entry Entry[V]
	err   error
}
