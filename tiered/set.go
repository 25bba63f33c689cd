package tiered

import (
	"cmp"
	"context"
	"iter"

	"github.com/nearcache/nearcache/internal/writes"
	"github.com/nearcache/nearcache/remote"
)

// setter makes the writes that carry a value.
type setter[K comparable, V any] struct {
	*parts[K, V]
	invalidator *invalidator[K]
}

// set reports a bad key or value, which does not hold back the others.
func (s *setter[K, V]) set(ctx context.Context, values iter.Seq2[K, V]) error {
	tenant, err := s.keys.tenant(ctx)
	if err != nil {
		return err
	}
	var batch []writes.Write
	var bad error
	for key, value := range values {
		kind, version := deletion, int64(0)
		if s.opts.Version != nil {
			kind, version = invalidation, s.opts.Version(value)
		}
		w, err := s.invalidator.tombstone(tenant, kind, key, version)
		if err != nil {
			bad = cmp.Or(bad, err)
			continue
		}
		if s.opts.Version != nil || !s.hasLoader() { // or nothing orders this value against another writer's
			stored, err := s.values.encode(key, value)
			w.Value, bad = s.carry(tenant, key, stored), cmp.Or(bad, err)
		}
		batch = append(batch, w)
	}
	if len(batch) == 0 && bad != nil {
		return bad
	}
	return also(bad, s.invalidator.send(ctx, batch))
}

func (s *setter[K, V]) markDeleted(ctx context.Context, key K, lastVersion int64) error {
	tenant, err := s.keys.tenant(ctx)
	if err != nil {
		return err
	}
	w, err := s.invalidator.tombstone(tenant, removal, key, lastVersion)
	if err != nil {
		return err
	}
	w.Value = s.carry(tenant, key, s.values.notFound())
	return s.invalidator.send(ctx, []writes.Write{w})
}

// carry is nil for a value that is not to be cached.
func (s *setter[K, V]) carry(tenant string, key K, value remote.Payload) *writes.Value {
	if value.Life < shortest {
		return nil
	}
	return &writes.Value{Payload: value, Schema: s.schema, Namespaces: s.keys.namespaces(tenant, key), Guarded: s.hasLoader()}
}
