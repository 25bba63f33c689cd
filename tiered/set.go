package tiered

import (
	"cmp"
	"context"
	"iter"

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
	var batch []remote.Write
	var bad error
	for key, value := range values {
		w, err := s.tombstone(tenant, key, value)
		if err != nil {
			bad = cmp.Or(bad, err)
			continue
		}
		// With a loader and no Version, nothing orders this value against another writer's. With DependsOn, nothing says when it was built.
		if (s.opts.Version != nil || !s.hasLoader()) && s.opts.DependsOn == nil {
			bad = cmp.Or(bad, s.attach(&w, tenant, key, value))
		}
		batch = append(batch, w)
	}
	if len(batch) == 0 && bad != nil {
		return bad
	}
	return also(bad, s.invalidator.send(ctx, batch))
}

// tombstone is the write for a value, without the value.
func (s *setter[K, V]) tombstone(tenant string, key K, value V) (remote.Write, error) {
	if s.opts.Version == nil {
		return s.invalidator.tombstone(tenant, deletion, key, 0)
	}
	return s.invalidator.tombstone(tenant, invalidation, key, s.opts.Version(value))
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
	s.carry(&w, tenant, key, s.values.notFound())
	return s.invalidator.send(ctx, []remote.Write{w})
}

// attach gives a write its value. After an error the write only invalidates.
func (s *setter[K, V]) attach(w *remote.Write, tenant string, key K, value V) error {
	payload, err := s.payload(key, value, "its key has been deleted")
	if err == nil {
		s.carry(w, tenant, key, payload)
	}
	return err
}

// payload returns what to store for a value. ifTooLarge ends the error for one that is.
func (s *setter[K, V]) payload(key K, value V, ifTooLarge string) (remote.Payload, error) {
	payload, err := s.values.encode(key, value)
	if err != nil || s.hasLoader() {
		return payload, err
	}
	// This is the only copy, so its caller must learn that it is not stored, and no jitter may move its end.
	if size := len(payload.Bytes); size > s.opts.MaxValueBytes {
		return payload, s.keys.Errorf("a value of %d bytes is above MaxValueBytes (%d), so %s", size, s.opts.MaxValueBytes, ifTooLarge)
	}
	if payload.Limit == 0 {
		payload.Life = s.opts.TTL
	}
	return payload, nil
}

// carry leaves out a payload that is not to be cached.
func (s *setter[K, V]) carry(w *remote.Write, tenant string, key K, payload remote.Payload) {
	versioned := s.opts.Version != nil
	w.Yields = versioned && !s.hasLoader()
	if payload.Life >= shortest {
		schema := cmp.Or(s.schema.onlyCopy, s.schema.fingerprint)
		w.Set = &remote.Set{
			Payload: payload, Schema: schema, Namespaces: s.keys.namespaces(tenant, key), Guarded: s.hasLoader(), Versioned: versioned,
		}
		if !s.opts.Strict {
			w.Set.Allowance = s.service.opts.MaxStaleness
		}
	}
}
