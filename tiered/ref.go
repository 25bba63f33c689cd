package tiered

import (
	"context"
	"errors"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/reads/deps"
)

// Ref names something that a value depends on, for [CacheOptions.DependsOn]. The zero Ref names nothing.
type Ref struct {
	cache      *referent // nil for a namespace
	spelled    string
	namespaces []string
	err        error
}

// referent is a cache as a Ref knows it, without its types.
type referent struct {
	*keys.Cache
	instance         *instance
	byTenant, strict bool
}

// Ref names one key of the cache, in the tenant of the load that names it. Any write that covers the key drops the values that
// depend on it. The key need not be cached, or ever be read. What the key's own value was built from is followed only if the
// loader has read that value, as under [Untracked].
func (c *Cache[K, V]) Ref(key K) Ref {
	ref := Ref{cache: &c.parts.referent}
	ref.spelled, ref.err = c.keys.spell(key)
	if c.keys.groupsOf != nil {
		ref.namespaces = c.keys.groupsOf(key)
	}
	return ref
}

// NamespaceRef names a namespace, so that [Cache.Bump] drops the values that depend on it. For a tenant's value that is a Bump
// of either the tenant's namespace or the global one.
func NamespaceRef(name string) Ref { return Ref{namespaces: []string{name}} }

// Untracked returns a context whose reads do not become dependencies of the value that is being loaded, unless DependsOn
// names their keys. A global value that shows a tenant's data is still kept from other tenants.
func Untracked(ctx context.Context) context.Context { return deps.Quietly(ctx) }

var errForeignRef = errors.New("it is of another client's cache")

// naming turns the Refs of one value into records and tokens.
type naming struct {
	deps.Named
	*instance
	record       string // the value's own
	tenant       string // the value's own; empty if it is global
	callerTenant func() string
}

func (n *naming) add(ref *Ref) error {
	service := n.service.keys
	if ref.cache == nil {
		for _, name := range ref.namespaces {
			n.addTokens(n.record, service.NamespaceToken("", name), service.NamespaceToken(n.tenant, name))
		}
		return nil
	}
	n.Loose = n.Loose || !ref.cache.strict
	switch {
	case ref.cache.instance != n.instance:
		return errForeignRef
	case ref.err != nil:
		return ref.cache.Errorf("cannot spell a key: %w", ref.err)
	}
	tenant, tokens := "", []string{ref.cache.Token}
	if ref.cache.byTenant {
		if tenant = n.tenant; tenant == "" {
			tenant = n.callerTenant()
			n.Tenant = tenant
		}
		if tenant == "" {
			return ErrNoTenant
		}
		tokens = append(tokens, service.TenantToken(tenant))
	}
	for _, name := range ref.namespaces {
		tokens = append(tokens, service.NamespaceToken(tenant, name))
	}
	if record := ref.cache.Record(tenant, ref.spelled); record != n.record {
		n.Add(record, false)
		n.addTokens(record, tokens...)
	}
	return nil
}

func (n *naming) addTokens(record string, tokens ...string) {
	for _, token := range n.service.store.Place(record, tokens) {
		n.Add(token, true)
	}
}
