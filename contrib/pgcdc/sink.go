package pgcdc

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/nearcache/nearcache/tiered"
)

const (
	parallelTargets = 16  // caches or tenants of a batch that are written at once
	parallelParts   = 8   // of one target's keys
	partKeys        = 256 // fewer are not worth a part of their own
	// partsInFlight bounds all targets' parts together, or other clients' reads would time out behind them.
	partsInFlight = 16
)

// sink holds the write-only handles.
type sink struct {
	services map[string]*tiered.Writer
	caches   map[cacheID]*tiered.CacheWriter[tiered.KeyParts]
	status   *status
	parts    *semaphore.Weighted
}

type tenantKey struct{}

func tenantOf(ctx context.Context) string {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant
}

func openSink(rdb redis.UniversalClient, opts Options, rules []*rule, status *status) (*sink, error) {
	s := &sink{
		services: map[string]*tiered.Writer{}, caches: map[cacheID]*tiered.CacheWriter[tiered.KeyParts]{},
		status: status, parts: semaphore.NewWeighted(partsInFlight),
	}
	for _, r := range rules {
		if err := s.open(rdb, opts, r.cache); err != nil {
			s.close()
			return nil, err
		}
	}
	return s, nil
}

func (s *sink) open(rdb redis.UniversalClient, opts Options, id cacheID) (err error) {
	if s.services[id.service] == nil {
		w, err := tiered.NewWriter(rdb, tiered.Options{
			Service: id.service, Tenant: tenantOf, RedisTimeout: opts.RedisTimeout, Logger: opts.Logger,
		})
		if err != nil {
			return err
		}
		s.services[id.service] = w
	}
	scope := tiered.ScopeGlobal
	if id.tenanted {
		scope = tiered.ScopeTenant
	}
	s.caches[id], err = tiered.NewCacheWriter(s.services[id.service], tiered.CacheWriterOptions[tiered.KeyParts]{
		Name: id.name, Scope: scope, FenceTTL: id.fenceTTL, ReplicaLag: id.replicaLag, Copies: id.copies,
	})
	return err
}

func (s *sink) close() {
	for _, w := range s.services {
		_ = w.Close() // the slot still holds what Redis has not confirmed
	}
}

// confirm sends writes until Redis has confirmed them all. ErrDeferred will not do: the outbox dies with the process.
// Nor will ErrMismatch: the slot keeps the changes until the rule is mended, or the instances agree with it.
func (s *sink) confirm(ctx context.Context, writes writeSet) error {
	return poll(ctx, func() (bool, error) {
		err := s.send(ctx, writes)
		s.status.report(redisFault, err)
		return err == nil, nil
	})
}

// send is one attempt.
func (s *sink) send(ctx context.Context, writes writeSet) error {
	group, failed := errgroup.WithContext(ctx)
	group.SetLimit(parallelTargets)
	for to, m := range writes {
		group.Go(func() error {
			if err := failed.Err(); err != nil {
				return err // or each of a thousand tenants would wait for a dead server in turn
			}
			// A target that has begun goes on, or one that always fails would cut it short at the same write each time.
			if err := s.write(context.WithValue(ctx, tenantKey{}, to.tenant), s.caches[to.cache], m); err != nil {
				return fmt.Errorf("write to cache %q: %w", to.cache.name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (s *sink) write(ctx context.Context, cache *tiered.CacheWriter[tiered.KeyParts], m *merged) (err error) {
	err = inParts(ctx, s.parts, m.deleted, func(ctx context.Context, part map[tiered.KeyParts]bool) error {
		return cache.DeleteMany(ctx, slices.Collect(maps.Keys(part)))
	})
	if err == nil {
		err = inParts(ctx, s.parts, m.invalidated, cache.InvalidateMany)
	}
	if err == nil {
		err = inParts(ctx, s.parts, m.removed, cache.MarkDeletedMany)
	}
	if err == nil && len(m.bumped) > 0 {
		err = cache.Bump(ctx, slices.Collect(maps.Keys(m.bumped))...)
	}
	if err == nil && m.cleared {
		if err = cache.Clear(ctx); err == nil {
			s.status.update(func(s *Stats) { s.Clears++ })
		}
	}
	return err
}

// inParts writes keys a few parts at a time. One call would wait for each of its round trips, and leave Redis idle.
func inParts[V bool | int64](
	ctx context.Context, inFlight *semaphore.Weighted, keys map[tiered.KeyParts]V,
	send func(context.Context, map[tiered.KeyParts]V) error,
) error {
	parts := make([]map[tiered.KeyParts]V, min((len(keys)+partKeys-1)/partKeys, parallelParts))
	for i := range parts {
		parts[i] = make(map[tiered.KeyParts]V, len(keys)/len(parts)+1)
	}
	n := 0
	for key, v := range keys {
		parts[n%len(parts)][key] = v
		n++
	}
	group, failed := errgroup.WithContext(ctx)
	for _, part := range parts {
		group.Go(func() error {
			if err := inFlight.Acquire(failed, 1); err != nil {
				return err
			}
			defer inFlight.Release(1)
			return send(ctx, part)
		})
	}
	return group.Wait()
}
