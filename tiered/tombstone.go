package tiered

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/describe"
	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/reads/filter"
	"github.com/nearcache/nearcache/internal/writes"
	"github.com/nearcache/nearcache/remote"
)

// writeKind is what a writer knows of a row.
type writeKind int

const (
	invalidation writeKind = iota // it has this version now
	deletion                      // it has changed
	removal                       // it is gone, and this was its last version
)

func one[K comparable, T any](key K, value T) iter.Seq2[K, T] {
	return func(yield func(K, T) bool) { yield(key, value) }
}

func unversioned[K comparable](keys []K) iter.Seq2[K, int64] {
	return func(yield func(K, int64) bool) {
		for _, key := range keys {
			if !yield(key, 0) {
				return
			}
		}
	}
}

// invalidator makes and sends the writes of one Cache or CacheWriter.
type invalidator[K comparable] struct {
	service *service
	keys    *keyspace[K]
	counts  *counts
	txs     *transactions   // nil in a CacheWriter
	claim   *describe.Claim // nil in a Cache
	fence   time.Duration
	hold    time.Duration // how long a record must remember a write

	strict   bool // of a Cache
	onlyCopy bool // a Cache with no loader
}

func newInvalidator[K comparable](s *service, ks *keyspace[K], n *counts, fence, replicaLag time.Duration, filtered bool) *invalidator[K] {
	in := &invalidator[K]{service: s, keys: ks, counts: n, fence: fence, hold: holdFor(fence, replicaLag, filtered)}
	s.writes.NoteHold(in.hold)
	return in
}

// holdFor is how long a record must remember a write, in a cache that may have the filter of ListKeys or not.
func holdFor(fence, replicaLag time.Duration, filtered bool) time.Duration {
	if filtered {
		return max(filter.Holds*fence, replicaLag)
	}
	return max(fence, replicaLag)
}

func (in *invalidator[K]) tombstone(tenant string, kind writeKind, key K, version int64) (remote.Write, error) {
	redisKey, err := in.keys.redisKey(tenant, key)
	if err == nil && version < 0 {
		err = in.keys.Errorf("version %d of %s is negative", version, redisKey)
	}
	w := remote.Write{Key: redisKey, Mark: in.keys.RecordMark(redisKey), Unversioned: kind == deletion, Fence: in.fence, Hold: in.hold}
	if kind != deletion {
		w.Floor = remote.Floor{Set: true, Deleted: kind == removal, Version: version}
	}
	return w, err
}

// tombstones writes keys. A bad key or version is reported, and does not hold back the others.
func (in *invalidator[K]) tombstones(ctx context.Context, kind writeKind, versions iter.Seq2[K, int64]) error {
	tenant, err := in.keys.tenant(ctx)
	if err != nil {
		return err
	}
	var batch []remote.Write
	var bad error
	for key, version := range versions {
		if w, err := in.tombstone(tenant, kind, key, version); err != nil {
			bad = cmp.Or(bad, err)
		} else {
			batch = append(batch, w)
		}
	}
	return also(bad, in.deliver(ctx, tenant, batch, func(batch []remote.Write) error { return in.send(ctx, batch) }))
}

// deliver calls send, and holds a CacheWriter's writes to what the instances of their cache describe.
func (in *invalidator[K]) deliver(ctx context.Context, tenant string, batch []remote.Write, send func([]remote.Write) error) error {
	if in.claim == nil {
		return send(batch)
	}
	spellings, prefix := make([]string, len(batch)), in.keys.Record(tenant, "")
	for i, w := range batch {
		spellings[i] = strings.TrimPrefix(w.Key, prefix)
	}
	in.lengthen(batch)
	err := in.checked(ctx, send(batch), describe.Name|describe.Scope|describe.KeyShape, spellings)
	if err == nil && in.lengthen(batch) { // a writer's first write may come before it has read the descriptions
		err = send(batch)
	}
	return err
}

// lengthen gives a CacheWriter's writes as long a fence as any instance of their cache has, so that one whose options
// leave that out still holds a lagging replica off. It reports whether it changed any.
func (in *invalidator[K]) lengthen(batch []remote.Write) (changed bool) {
	fence, replicaLag := in.claim.Longest()
	hold := holdFor(fence, replicaLag, in.keys.tenantOf == nil)
	in.service.writes.NoteHold(hold)
	for i := range batch {
		w := &batch[i]
		changed = changed || fence > w.Fence || hold > w.Hold
		w.Fence, w.Hold = max(w.Fence, fence), max(w.Hold, hold)
	}
	return changed
}

// checked adds ErrMismatch to the outcome of a CacheWriter's write, if what that relies on is not as the cache's
// instances describe it.
func (in *invalidator[K]) checked(ctx context.Context, outcome error, reliesOn describe.Aspects, spellings []string) error {
	if in.claim == nil || errors.Is(outcome, ErrClosed) {
		return outcome
	}
	if outcome == nil { // or the caller would wait for a silent Redis twice
		in.claim.Learn(ctx)
	}
	if mismatch := in.claim.Mismatch(reliesOn, spellings); mismatch != "" {
		return also(outcome, fmt.Errorf("%w: cache %q: %s", ErrMismatch, in.keys.Name, mismatch))
	}
	return outcome
}

// also is errors.Join, but leaves a lone second error as it is, for callers who compare it.
func also(first, second error) error {
	if first == nil {
		return second
	}
	return errors.Join(first, second)
}

func (in *invalidator[K]) bump(ctx context.Context, namespaces []string) error {
	tenant, err := in.keys.tenant(ctx)
	if err != nil {
		return err
	}
	batch := make([]remote.Write, len(namespaces))
	for i, namespace := range namespaces {
		token := in.keys.Service.NamespaceToken(tenant, namespace)
		batch[i] = in.service.writes.Bump(token, keys.GroupMark(token))
		batch[i].Fence = in.fence
	}
	return in.checked(ctx, in.send(ctx, batch), describe.Scope, nil)
}

func (in *invalidator[K]) clear(ctx context.Context) error {
	bump := in.service.writes.Bump(in.keys.Token, in.keys.Mark)
	bump.Fence = in.fence
	return in.checked(ctx, in.send(ctx, []remote.Write{bump}), describe.Name, nil)
}

// send clears the intents of what was announced for batch.
func (in *invalidator[K]) send(ctx context.Context, batch []remote.Write, announced ...*writes.Announcement) error {
	if announced == nil && in.txs.hold(ctx, owner{cache: in.keys.Name, counts: in.counts, onlyCopy: in.onlyCopy}, batch) {
		return nil
	}
	err := in.service.intents.Commit(ctx, in.keys.Name, batch, announced...)
	in.counts.addWrites(len(batch), err)
	return err
}
