package tiered

import (
	"context"
	"fmt"
	"reflect"

	"github.com/nearcache/nearcache/internal/keys"
)

// keyspace names a cache's keys. Its readers and writers must agree on it; it knows nothing of values.
type keyspace[K comparable] struct {
	keys.Cache
	spell    keys.Speller[K]
	tenantOf func(context.Context) string // nil unless the cache is tenant-scoped
	groupsOf func(K) []string             // nil without Namespaces
	own      []string                     // the namespaces of a key that has no tenant and no group
}

func newKeyspace[K comparable](s *service, name string, scope Scope, key func(K) string) (*keyspace[K], error) {
	spell, err := keys.NewSpeller(key)
	if t := reflect.TypeFor[K](); key == nil && keys.HoldsTime(t) {
		err = fmt.Errorf("key type %v holds a time.Time, whose zone may or may not matter: set Key, and spell the time in UTC if it does not", t)
	}
	ks := &keyspace[K]{Cache: s.keys.Cache(name), spell: spell}
	ks.own = []string{ks.Token}
	if scope == ScopeTenant {
		ks.tenantOf = s.opts.Tenant
	}
	return ks, err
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
		return "", ks.Errorf("cannot spell a key: %w", err)
	}
	return ks.Record(tenant, spelled), nil
}

// names reports whether a key is spelled as redisKey.
func (ks *keyspace[K]) names(tenant string, key K, redisKey string) bool {
	spelled, err := ks.redisKey(tenant, key)
	return err == nil && spelled == redisKey
}

// alike reports whether two keys name one record.
func (ks *keyspace[K]) alike(tenant string, a, b K) bool {
	redisKey, err := ks.redisKey(tenant, a)
	return err == nil && ks.names(tenant, b, redisKey)
}

// tenantNamespaces names the tokens that all keys of a tenant have. The result may be shared.
func (ks *keyspace[K]) tenantNamespaces(tenant string) []string {
	if tenant == "" {
		return ks.own
	}
	return []string{ks.Token, ks.Service.TenantToken(tenant)}
}

// namespaces names the tokens of a key: its cache's, then its tenant's and its groups'. The result may be shared.
func (ks *keyspace[K]) namespaces(tenant string, key K) []string {
	tokens := ks.tenantNamespaces(tenant)
	if ks.groupsOf != nil {
		for _, namespace := range ks.groupsOf(key) {
			tokens = append(tokens, ks.Service.NamespaceToken(tenant, namespace))
		}
	}
	return tokens
}
