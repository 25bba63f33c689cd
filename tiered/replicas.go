package tiered

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/reads"
	"github.com/nearcache/nearcache/internal/reads/replica"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

// replicaShare is the part of a read's patience with Redis that a replica may use up.
const replicaShare = 4

// ReplicaStats is the health of one Redis replica.
type ReplicaStats struct {
	Addr  string
	InUse bool // false while it is down, slow or behind
}

func checkReplicas(rdb redis.UniversalClient, opts *Options) error {
	if opts.Replicas == nil {
		return nil
	}
	if err := replica.Check(opts.Replicas, rdb); err != nil {
		return fmt.Errorf("tiered: Options.Replicas %w", err)
	}
	return nil
}

// newReplicas returns nil without Options.Replicas.
func newReplicas(in *instance) *replica.Reader {
	s := in.service
	if s.opts.Replicas == nil {
		return nil
	}
	return replica.New(replica.Options{
		Replicas: s.opts.Replicas, Link: s.link, Tier: in.tier, Keys: s.keys, Log: s.log, MaxStaleness: s.opts.MaxStaleness,
	})
}

func replicaStats(replicas *replica.Reader) (stats []ReplicaStats) {
	if replicas == nil {
		return nil
	}
	inUse := replicas.InUse()
	for _, addr := range slices.Sorted(maps.Keys(inUse)) {
		stats = append(stats, ReplicaStats{addr, inUse[addr]})
	}
	return stats
}

// replicaFirst is the last two sources of the Fetch step: a replica, and then the primary for all but its hits.
type replicaFirst[K comparable, V any] struct{ *parts[K, V] }

// suits reports whether a replica may answer a call. Its reply is only as fresh as a local copy, and a call that has
// paused waits for what the primary is about to get.
func (rf replicaFirst[K, V]) suits(q *request[K, V]) bool {
	return !q.Exact && !q.followed() && q.WaitUntil == 0 && rf.mode.current() == ModeNormal
}

func (rf replicaFirst[K, V]) read(ctx context.Context, patience time.Duration, q *request[K, V], batch []*read[K, V]) {
	began := mono.Now()
	asks, asking := make([]replica.Ask, 0, 1), make([]*read[K, V], 0, 1)
	var rest []*remote.Query
	for _, r := range batch {
		switch {
		case r.state.Step != reads.Fetch || !r.answer.heard:
		case r.answer.kind == reads.Covered, rf.bumpDeferred(r):
			rest = append(rest, &r.query)
		default:
			marks := append(rf.keys.GroupMarks(r.namespaces), rf.keys.RecordMark(r.query.Key))
			asks, asking = append(asks, replica.Ask{Query: &r.query, Marks: marks, Ticket: r.ticket}), append(asking, r)
		}
	}
	rf.replicas.Read(ctx, patience/replicaShare, asks)
	now, hits := mono.Now(), uint64(0)
	for i, r := range asking {
		// A lease shows that some read has found the value wanting, so the primary may have a better one by now.
		if asks[i].Answered && q.Hit(&r.query.View, now) && !r.query.Leased(now) {
			r.ticket = asks[i].Ticket // for its local copy
			hits++
		} else {
			rest = append(rest, &r.query)
		}
	}
	rf.counts.replicaHits.Add(hits)
	if len(rest) > 0 {
		rf.service.store.Read(ctx, patience-now.Sub(began), rest)
	}
}

// bumpDeferred reports whether a bump of the key's namespaces is in the outbox, even one that has replaced the key's own
// copy of the token. The primary is trusted from then on, but tickets are voided only once the bump is whole.
func (rf replicaFirst[K, V]) bumpDeferred(r *read[K, V]) bool {
	_, covered := rf.service.writes.Covers(&remote.Ref{Key: r.query.Key, Tokens: r.namespaces}, r.namespaces)
	return covered
}
