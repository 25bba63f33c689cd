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
	refusals refusals
}

type tenantKey struct{}

func tenantOf(ctx context.Context) string {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant
}

func openSink(rdb redis.UniversalClient, opts Options, rules []*rule, status *status) (*sink, error) {
	s := &sink{
		services: map[string]*tiered.Writer{}, caches: map[cacheID]*tiered.CacheWriter[tiered.KeyParts]{},
		status: status, parts: semaphore.NewWeighted(partsInFlight), refusals: refusals{caches: map[cacheID]refusal{}},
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

// confirm sends writes until each is confirmed or set aside. ErrDeferred will not do: the outbox dies with the process.
func (s *sink) confirm(ctx context.Context, writes writeSet) error {
	return poll(ctx, func() (bool, error) {
		err := s.send(ctx, writes)
		s.status.report(redisFault, err)
		return err == nil, nil
	})
}

// send is one attempt. A refusal does not fail it, but leaves a debt for settle.
func (s *sink) send(ctx context.Context, writes writeSet) error {
	group, failed := errgroup.WithContext(ctx)
	group.SetLimit(parallelTargets)
	for to, m := range writes {
		group.Go(func() error {
			if err := failed.Err(); err != nil {
				return err // or each of a thousand tenants would wait for a dead server in turn
			}
			// A target that has begun goes on, or one that always fails would cut it short at the same write each time.
			switch err := s.write(ctx, to, m); {
			case refused(err):
				s.setAside(ctx, to, m, err)
			case err != nil:
				return fmt.Errorf("write to cache %q: %w", to.cache.name, err)
			case !m.onlyClears():
				s.refusals.accepted(to.cache)
			}
			return nil
		})
	}
	return group.Wait()
}

// write goes on after a refusal, since a bump also reaches caches that this one's Clear would not.
func (s *sink) write(ctx context.Context, to target, m *merged) (refusal error) {
	ctx, cache := context.WithValue(ctx, tenantKey{}, to.tenant), s.caches[to.cache]
	deleteMany := func(ctx context.Context, part map[tiered.KeyParts]bool) error {
		return cache.DeleteMany(ctx, slices.Collect(maps.Keys(part)))
	}
	calls := []func() error{
		func() error { return inParts(ctx, s.parts, m.deleted, deleteMany) },
		func() error { return inParts(ctx, s.parts, m.invalidated, cache.InvalidateMany) },
		func() error { return inParts(ctx, s.parts, m.removed, cache.MarkDeletedMany) },
	}
	if len(m.bumped) > 0 {
		calls = append(calls, func() error { return cache.Bump(ctx, slices.Collect(maps.Keys(m.bumped))...) })
	}
	if m.cleared {
		calls = append(calls, func() error { return s.clear(ctx, to.cache) })
	}
	for _, call := range calls {
		if err := call(); refused(err) {
			refusal = err
		} else if err != nil {
			return err
		}
	}
	return refusal
}

func (s *sink) clear(ctx context.Context, id cacheID) error {
	err := s.caches[id].Clear(ctx)
	if err == nil {
		s.status.update(func(s *Stats) { s.Clears++ })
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
