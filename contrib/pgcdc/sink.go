package pgcdc

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/nearcache/nearcache/tiered"
)

// parallelTargets is how many caches or tenants of a batch are written at once.
const parallelTargets = 16

// sink holds the write-only handles.
type sink struct {
	services map[string]*tiered.Writer
	caches   map[cacheID]*tiered.CacheWriter[tiered.KeyParts]
	status   *status
}

type tenantKey struct{}

func tenantOf(ctx context.Context) string {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant
}

func openSink(rdb redis.UniversalClient, opts Options, rules []*rule, status *status) (*sink, error) {
	s := &sink{map[string]*tiered.Writer{}, map[cacheID]*tiered.CacheWriter[tiered.KeyParts]{}, status}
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
		Name: id.name, Scope: scope, FenceTTL: id.fenceTTL, ReplicaLag: id.replicaLag,
	})
	return err
}

func (s *sink) close() {
	for _, w := range s.services {
		_ = w.Close() // the slot still holds what Redis has not confirmed
	}
}

// confirm sends writes until Redis has confirmed them all. ErrDeferred will not do: the outbox dies with the process.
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
			if err := s.write(context.WithValue(ctx, tenantKey{}, to.tenant), s.caches[to.cache], m); err != nil {
				return fmt.Errorf("write to cache %q: %w", to.cache.name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (s *sink) write(ctx context.Context, cache *tiered.CacheWriter[tiered.KeyParts], m *merged) (err error) {
	if len(m.deleted) > 0 {
		err = cache.DeleteMany(ctx, slices.Collect(maps.Keys(m.deleted)))
	}
	if err == nil && len(m.invalidated) > 0 {
		err = cache.InvalidateMany(ctx, m.invalidated)
	}
	if err == nil && len(m.removed) > 0 {
		err = cache.MarkDeletedMany(ctx, m.removed)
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
