package tiered

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"time"

	"github.com/nearcache/nearcache/internal/reads/filter"
	"github.com/nearcache/nearcache/internal/writes"
	"github.com/nearcache/nearcache/local"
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
	txs     *transactions // nil in a CacheWriter
	fence   time.Duration
	hold    time.Duration // how long a record must remember a write
}

func newInvalidator[K comparable](s *service, ks *keyspace[K], n *counts, fence, replicaLag time.Duration, filtered bool) *invalidator[K] {
	in := &invalidator[K]{service: s, keys: ks, counts: n, fence: fence, hold: max(fence, replicaLag)}
	if filtered {
		in.hold = max(in.hold, filter.Holds*fence)
	}
	s.writes.NoteHold(in.hold)
	return in
}

func (in *invalidator[K]) tombstone(tenant string, kind writeKind, key K, version int64) (writes.Write, error) {
	redisKey, err := in.keys.redisKey(tenant, key)
	if err == nil && version < 0 {
		err = in.keys.Errorf("version %d of %s is negative", version, redisKey)
	}
	w := remote.Write{Key: redisKey, Unversioned: kind == deletion, Fence: in.fence, Hold: in.hold}
	if kind != deletion {
		w.Floor = remote.Floor{Set: true, Deleted: kind == removal, Version: version}
	}
	return writes.Write{Write: w, Mark: in.keys.RecordMark(redisKey)}, err
}

// tombstones writes keys. A bad key or version is reported, and does not hold back the others.
func (in *invalidator[K]) tombstones(ctx context.Context, kind writeKind, versions iter.Seq2[K, int64]) error {
	tenant, err := in.keys.tenant(ctx)
	if err != nil {
		return err
	}
	var batch []writes.Write
	var bad error
	for key, version := range versions {
		if w, err := in.tombstone(tenant, kind, key, version); err != nil {
			bad = cmp.Or(bad, err)
		} else {
			batch = append(batch, w)
		}
	}
	return also(bad, in.send(ctx, batch))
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
	batch := make([]writes.Write, len(namespaces))
	for i, namespace := range namespaces {
		token := in.keys.Service.NamespaceToken(tenant, namespace)
		batch[i] = in.service.writes.Bump(token, local.GroupMark(token))
	}
	return in.send(ctx, batch)
}

func (in *invalidator[K]) clear(ctx context.Context) error {
	return in.send(ctx, []writes.Write{in.service.writes.Bump(in.keys.Token, in.keys.Mark)})
}

func (in *invalidator[K]) send(ctx context.Context, batch []writes.Write) error {
	if in.txs.hold(ctx, in.keys.Name, in.counts, batch) {
		return nil
	}
	err := in.service.writes.Write(ctx, in.keys.Name, batch)
	in.counts.addWrites(len(batch), err)
	return err
}
