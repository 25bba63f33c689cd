package tiered

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"sync"

	"github.com/nearcache/nearcache/hotkey"
	"github.com/nearcache/nearcache/internal/mono"
	"github.com/nearcache/nearcache/local"
)

// Cache is a typed two-tier cache, safe for concurrent use.
type Cache[K comparable, V any] struct {
	shelf     local.Shelf[K, V]
	localHits *stripedCounter
	simple    bool // a local hit needs no Clone, no audit, and no spelling of its key
	indirect  bool // local copies are found by the key's spelling

	client  *Client
	opts    CacheOptions[K, V]
	keys    keyspace[K]
	schema  string
	own     []string // the namespaces of a key that has no tenant and no group
	created mono.Raw

	top     *hotkey.Top[scopedKey[K]]
	spare   sync.Pool // of zero reads
	counts  *counts
	slots   *slots
	flights *flights[K, V]
	filter  *filter        // nil without ListKeys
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
	keys, err := newKeyspace(c.service, CacheWriterOptions[K]{
		Name: opts.Name, Scope: opts.Scope, Key: opts.Key, FenceTTL: opts.FenceTTL, ReplicaLag: opts.ReplicaLag,
	}, opts.ListKeys != nil)
	if err = errors.Join(bad, err); err != nil {
		return nil, fmt.Errorf("tiered: cache %q: %w", opts.Name, err)
	}
	cache := &Cache[K, V]{
		shelf: local.NewShelf[K, V](c.tier), localHits: new(stripedCounter), indirect: indirect(reflect.TypeFor[K]()),
		client: c, opts: opts, keys: keys, schema: strconv.Itoa(opts.Schema), own: []string{keys.token}, created: mono.Now().Raw(),
		top: new(hotkey.Top[scopedKey[K]]), counts: new(counts), slots: newSlots(opts.MaxLoads), flights: newFlights[K, V](),
	}
	cache.spare.New = func() any { return new(read[K, V]) }
	cache.simple = !cache.indirect && opts.Clone == nil && opts.AuditRate == 0 && opts.Admit != AdmitNone

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.caches[opts.Name] != nil {
		return nil, keys.errorf("Name is already used by another cache of this client")
	}
	c.caches[opts.Name] = cache
	c.service.noteHold(keys.hold)
	if opts.AuditRate > 0 {
		cache.auditor = newAuditor(cache)
	}
	if opts.ListKeys != nil {
		cache.filter = cache.startFilter()
	}
	return cache, nil
}

func (c *Cache[K, V]) hasLoader() bool { return c.opts.Load != nil || c.opts.LoadMany != nil }

// namespaces names the tokens of a key: its cache's, then its tenant's and its groups'. The result may be shared.
func (c *Cache[K, V]) namespaces(tenant string, key K) []string {
	s, tokens := c.client.service, c.own
	if tenant != "" {
		tokens = append(tokens, s.tenantToken(tenant))
	}
	if c.opts.Namespaces != nil {
		for _, namespace := range c.opts.Namespaces(key) {
			tokens = append(tokens, s.namespaceToken(tenant, namespace))
		}
	}
	return tokens
}

// groupMarks marks what namespaces returned.
func (c *Cache[K, V]) groupMarks(namespaces []string) []local.Mark {
	marks := make([]local.Mark, len(namespaces))
	marks[0] = c.keys.cacheMark
	for i := 1; i < len(marks); i++ {
		marks[i] = local.GroupMark(namespaces[i])
	}
	return marks
}
