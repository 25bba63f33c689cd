package tiered

import (
	"cmp"
	"context"
	"errors"
	"iter"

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

func one[K comparable](key K, version int64) iter.Seq2[K, int64] {
	return func(yield func(K, int64) bool) { yield(key, version) }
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

func (ks *keyspace[K]) tombstone(tenant string, kind writeKind, key K, version int64) (write, error) {
	redisKey, err := ks.redisKey(tenant, key)
	if err == nil && version < 0 {
		err = ks.errorf("version %d of %s is negative", version, redisKey)
	}
	w := remote.Write{Key: redisKey, Blind: kind == deletion, Fence: ks.fence, Hold: ks.hold}
	if kind != deletion {
		w.Floor = remote.Floor{Set: true, Deleted: kind == removal, Version: version}
	}
	return write{w, local.KeyMark(ks.cacheMark, redisKey)}, err
}

// tombstones returns how many keys it wrote. A bad key or version is reported, and does not hold back the others.
func (ks *keyspace[K]) tombstones(ctx context.Context, kind writeKind, versions iter.Seq2[K, int64]) (int, error) {
	tenant, err := ks.tenant(ctx)
	if err != nil {
		return 0, err
	}
	var writes []write
	var bad error
	for key, version := range versions {
		if w, err := ks.tombstone(tenant, kind, key, version); err != nil {
			bad = cmp.Or(bad, err)
		} else {
			writes = append(writes, w)
		}
	}
	err = ks.service.write(ctx, ks.name, writes, nil)
	if bad != nil {
		err = errors.Join(bad, err)
	}
	return len(writes), err
}

func (ks *keyspace[K]) bump(ctx context.Context, namespaces []string) (int, error) {
	tenant, err := ks.tenant(ctx)
	if err != nil {
		return 0, err
	}
	writes := make([]write, len(namespaces))
	for i, namespace := range namespaces {
		token := ks.service.namespaceToken(tenant, namespace)
		writes[i] = ks.service.bump(token, local.GroupMark(token))
	}
	return len(writes), ks.service.write(ctx, ks.name, writes, nil)
}

func (ks *keyspace[K]) clear(ctx context.Context) (int, error) {
	return 1, ks.service.write(ctx, ks.name, []write{ks.service.bump(ks.token, ks.cacheMark)}, nil)
}
