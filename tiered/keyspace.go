package tiered

import (
	"context"
	"fmt"
	"time"

	"github.com/nearcache/nearcache/local"
)

// tenantWord begins the keys of every tenant, so no cache may be spelled that way.
const tenantWord = "tenant"

// tenantPrefix is what all keys of a tenant begin with, or all keys of the service if tenant is empty.
func (s *service) tenantPrefix(tenant string) string {
	if tenant == "" {
		return s.prefix
	}
	return s.prefix + tenantWord + ":" + shorten(escape(tenant)) + ":"
}

func (s *service) tenantToken(tenant string) string { return s.tenantPrefix(tenant) + "#all" }

func (s *service) namespaceToken(tenant, namespace string) string {
	return s.tenantPrefix(tenant) + "#ns:" + shorten(escape(namespace))
}

// keyspace is what readers and writers of one cache must agree on. It knows nothing of values.
type keyspace[K comparable] struct {
	service   *service
	name      string
	spell     func(K) (string, error)
	tenantOf  func(context.Context) string // nil unless the cache is tenant-scoped
	infix     string
	token     string
	cacheMark local.Mark

	fence time.Duration
	hold  time.Duration // how long a record must remember a write
}

func newKeyspace[K comparable](s *service, opts CacheWriterOptions[K], filtered bool) (keyspace[K], error) {
	spell, err := newSpeller(opts.Key)
	name := escape(opts.Name)
	if name == tenantWord {
		name = "%74enant"
	}
	ks := keyspace[K]{
		service: s, name: opts.Name, spell: spell, infix: name + ":", token: s.prefix + "#cache:" + name,
		fence: opts.FenceTTL, hold: max(opts.FenceTTL, opts.ReplicaLag),
	}
	ks.cacheMark = local.CacheMark(ks.token)
	if opts.Scope == ScopeTenant {
		ks.tenantOf = s.opts.Tenant
	}
	if filtered {
		ks.hold = max(ks.hold, filteredHolds*ks.fence)
	}
	return ks, err
}

func (ks *keyspace[K]) errorf(format string, args ...any) error {
	return fmt.Errorf("tiered: cache %q: %w", ks.name, fmt.Errorf(format, args...))
}

// tenant is empty for a global cache.
func (ks *keyspace[K]) tenant(ctx context.Context) (string, error) {
	if ks.tenantOf == nil {
		return "", nil
	}
	if tenant := ks.tenantOf(ctx); tenant != "" {
		return tenant, nil
	}
	return "", ErrNoTenant
}

func (ks *keyspace[K]) redisKey(tenant string, key K) (string, error) {
	spelled, err := ks.spell(key)
	if err != nil {
		return "", ks.errorf("cannot spell a key: %w", err)
	}
	return ks.spelledKey(tenant, spelled), nil
}

func (ks *keyspace[K]) spelledKey(tenant, spelled string) string {
	return ks.service.tenantPrefix(tenant) + ks.infix + shorten(spelled)
}
