package tiered

import (
	"context"
	"errors"
	"slices"

	"github.com/nearcache/nearcache/internal/loads"
	"github.com/nearcache/nearcache/remote"
)

// loaded is what the origin said of one key.
type loaded[V any] struct {
	remote.Value
	value   V // as decoded from Bytes
	version int64
	err     error
}

// loader calls a cache's Load and LoadMany.
type loader[K comparable, V any] struct {
	opts   *CacheOptions[K, V]
	keys   *keyspace[K]
	values *values[K, V]
	counts *counts
	hooks  *observers
}

// counted makes a loader call known to the hooks and the counts.
func (ld *loader[K, V]) counted(ctx context.Context, keys int, call func(context.Context) ([]loaded[V], error)) ([]loaded[V], error) {
	ld.counts.loads.Add(1)
	ctx, end := ld.hooks.start(ctx, Operation{OperationLoad, ld.keys.Name, keys})
	results, err := call(ctx)
	outcome := err
	for _, result := range results {
		if result.err != nil {
			outcome = result.err
		}
	}
	if outcome != nil {
		ld.counts.loadErrors.Add(1)
	} else if len(results) == 1 && results[0].NotFound {
		outcome = ErrNotFound
	}
	end(outcome)
	return results, err
}

// run is call under a permit. It stops waiting when ctx ends.
func (ld *loader[K, V]) run(ctx context.Context, permit *loads.Permit, q *request[K, V], targets []*target[K], primary bool) ([]loaded[V], error) {
	keys, names := make([]K, len(targets)), make([]string, len(targets))
	for i, t := range targets {
		keys[i], names[i] = t.key, t.query.Key
	}
	var results []loaded[V]
	timedOut, err := permit.Run(ctx, names, primary, func(ctx context.Context) (err error) {
		results, err = ld.call(ctx, q, keys)
		return err
	})
	if timedOut {
		return nil, ld.keys.Errorf("load abandoned after LoadTimeout (%v): %w", ld.opts.LoadTimeout, err)
	}
	return results, err
}

func (ld *loader[K, V]) call(ctx context.Context, q *request[K, V], keys []K) ([]loaded[V], error) {
	load := q.load
	if load == nil && (ld.opts.LoadMany == nil || len(keys) == 1 && !q.many) {
		load = ld.opts.Load
	}
	if load != nil {
		value, err := load(ctx, keys[0])
		if err != nil && !ld.isNotFound(err) {
			return nil, err
		}
		return []loaded[V]{ld.digest(keys[0], value, err == nil)}, nil
	}
	values, err := ld.opts.LoadMany(ctx, slices.Clone(keys)) // a loader may sort its argument
	if err != nil && !ld.isNotFound(err) {
		return nil, err
	}
	results := make([]loaded[V], len(keys))
	for i, key := range keys {
		value, found := values[key]
		if results[i] = ld.digest(key, value, found); err != nil && !found && len(keys) > 1 {
			// It may have stopped at the first key that is missing, so this says nothing of the others.
			results[i] = loaded[V]{err: ld.keys.Errorf("LoadMany must leave missing keys out, not fail with %q", err)}
		}
	}
	return results, nil
}

func (ld *loader[K, V]) isNotFound(err error) bool {
	return errors.Is(err, ErrNotFound) || ld.opts.IsNotFound(err)
}

// digest takes a loaded value through the codec and back, so that a miss and a hit give the same.
func (ld *loader[K, V]) digest(key K, value V, found bool) (l loaded[V]) {
	if !found {
		return loaded[V]{Value: ld.values.notFound()}
	}
	if ld.opts.Version != nil {
		if l.version = ld.opts.Version(value); l.version < 0 {
			return loaded[V]{err: ld.keys.Errorf("Version returned %d, which is negative", l.version)}
		}
	}
	if l.Value, l.err = ld.values.encode(key, value); l.err != nil {
		return l
	}
	if l.value, l.err = ld.values.decode(l.Bytes); l.err != nil {
		return loaded[V]{err: ld.keys.Errorf("cannot decode a value that was just encoded: %w", l.err)}
	}
	return l
}
