package tiered

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"sync"

	"github.com/nearcache/nearcache/hotkey"
	"github.com/nearcache/nearcache/internal/filter"
	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/mono"
	"github.com/nearcache/nearcache/local"
)

// Cache is a typed two-tier cache, safe for concurrent use.
type Cache[K comparable, V any] struct {
	shelf     local.Shelf[K, V]
	localHits *stripedCounter
	simple    bool // a local hit needs no Clone, no audit, and no spelling of its key
	indirect  bool // local copies are found by the key's spelling

	client      *Client
	opts        CacheOptions[K, V]
	keys        *keyspace[K]
	invalidator *invalidator[K]
	schema      string
	created     mono.Raw

	top     *hotkey.Top[scopedKey[K]]
	spare   sync.Pool // of zero reads
	counts  *counts
	slots   *slots
	flights *flights[K, V]
	filter  *filter.Filter // nil without ListKeys
	auditor *auditor[K, V] // nil without AuditRate
}

type scopedKey[K comparable] struct {
	key    K
	tenant string
}

// NewCache checks opts and names the field in any error.
func NewCache[K comparable, V any](c *Client, opts CacheOptions[K, V]) (*Cache[K, V], error) {
	if c == nil || c.service == nil {
		return nil, errNilClient
	}
	bad := opts.complete(&c.service.opts)
	ks, err := newKeyspace(c.service, opts.Name, opts.Scope, opts.Key)
	if err = errors.Join(bad, err); err != nil {
		return nil, fmt.Errorf("tiered: cache %q: %w", opts.Name, err)
	}
	ks.groupsOf = opts.Namespaces
	cache := &Cache[K, V]{
		shelf: local.NewShelf[K, V](c.tier), localHits: new(stripedCounter), indirect: keys.Indirect(reflect.TypeFor[K]()),
		client: c, opts: opts, keys: ks, schema: strconv.Itoa(opts.Schema), created: mono.Now().Raw(),
		top: new(hotkey.Top[scopedKey[K]]), counts: new(counts), slots: newSlots(opts.MaxLoads), flights: newFlights[K, V](),
	}
	cache.spare.New = func() any { return new(read[K, V]) }
	cache.simple = !cache.indirect && opts.Clone == nil && opts.AuditRate == 0 && opts.Admit != AdmitNone

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.caches[opts.Name] != nil {
		return nil, ks.Errorf("Name is already used by another cache of this client")
	}
	c.caches[opts.Name] = cache
	cache.invalidator = newInvalidator(c.service, ks, cache.counts, opts.FenceTTL, opts.ReplicaLag, opts.ListKeys != nil)
	if opts.AuditRate > 0 {
		cache.auditor = newAuditor(cache)
	}
	if opts.ListKeys != nil {
		cache.filter = cache.startFilter()
	}
	return cache, nil
}

func (c *Cache[K, V]) hasLoader() bool { return c.opts.Load != nil || c.opts.LoadMany != nil }
