package tiered

import (
	"errors"
	"fmt"
	"sync"

	"github.com/nearcache/nearcache/internal/reads/loads"
	"github.com/nearcache/nearcache/internal/value"
)

// Cache is a typed two-tier cache, safe for concurrent use.
type Cache[K comparable, V any] struct {
	// A local hit reads only these five.
	copies copies[K, V]
	keys   *keyspace[K]
	txs    *transactions
	simple bool // a local hit needs no audit, and no spelling of its key
	copied bool // as in values

	parts       *parts[K, V]
	client      *Client
	reader      *reader[K, V]
	refresher   *refresher[K, V]
	auditor     *auditor[K, V] // nil without AuditRate
	invalidator *invalidator[K]
	setter      *setter[K, V]
	spare       sync.Pool // of zero loneReads
}

// parts is what a cache's reader, origin and auditor work with. None of them knows the Cache.
type parts[K comparable, V any] struct {
	*instance
	opts   *CacheOptions[K, V]
	schema schemas
	keys   *keyspace[K]
	values *values[K, V]
	copies *copies[K, V]
	loader *loader[K, V]
	counts *counts

	referent referent
	backoffs loads.Backoffs
}

func (p *parts[K, V]) hasLoader() bool { return p.opts.Load != nil || p.opts.LoadMany != nil }

func (p *parts[K, V]) canLoad(q *request[K, V]) bool { return q.load != nil || p.hasLoader() }

// aim fills in a zero target.
func (p *parts[K, V]) aim(t *target[K], tenant string, key K) (err error) {
	t.key, t.tenant, t.namespaces = key, tenant, p.keys.namespaces(tenant, key)
	p.schema.want(&t.query.Ref)
	t.query.Key, err = p.keys.redisKey(tenant, key)
	return err
}

func (p *parts[K, V]) redisFailed(err error) {
	p.counts.redisErrors.Add(1)
	p.log.Warn("a read went without Redis", p.keys.Subject(), err)
}

// NewCache checks opts and names the field in any error.
func NewCache[K comparable, V any](c *Client, opts CacheOptions[K, V]) (*Cache[K, V], error) {
	if c == nil || c.service == nil {
		return nil, errNilClient
	}
	bad := opts.complete(&c.service.opts)
	ks, err := newKeyspace(c.service, opts.Name, opts.Scope, opts.Key)
	kit, unfit := value.NewKit[V](opts.Codec, opts.Omit)
	if err = errors.Join(bad, err, unfit); err != nil {
		return nil, fmt.Errorf("tiered: cache %q: %w", opts.Name, err)
	}
	ks.groupsOf = opts.Namespaces

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.caches[opts.Name] != nil {
		return nil, ks.Errorf("Name is already used by another cache of this client")
	}
	cache := wire(c, &opts, ks, kit)
	c.caches[opts.Name] = cache
	c.service.census.Add(&ks.Cache, opts.Copies)
	c.announcer.Add(opts.description(cache.parts.schema.fingerprint))
	return cache, nil
}

func wire[K comparable, V any](client *Client, opts *CacheOptions[K, V], ks *keyspace[K], kit *value.Kit[V]) *Cache[K, V] {
	in, n := &client.instance, new(counts)
	vs := newValues(kit, opts, ks, in.log)
	c := &Cache[K, V]{copies: newCopies(in, opts, ks, vs), keys: ks, txs: client.txs, copied: vs.copied, client: client}
	c.simple = !c.copies.indirect && opts.AuditRate == 0 && opts.Admit != AdmitNone
	c.spare.New = func() any { return new(loneRead[K, V]) }
	c.parts = &parts[K, V]{
		instance: in, opts: opts, schema: newSchemas(opts, kit), keys: ks, values: vs, copies: &c.copies, counts: n,
		loader: &loader[K, V]{opts: opts, keys: ks, values: vs, counts: n, hooks: in.service.hooks, log: in.log},
	}
	c.parts.referent = referent{&ks.Cache, in, ks.tenantOf != nil, opts.Strict}
	c.parts.loader.notFound = &notFoundError{opts.IsNotFound}
	c.reader = &reader[K, V]{parts: c.parts, records: &records[K, V]{c.parts}, origin: newOrigin(c.parts), rules: opts.readRules(c.parts.schema.onlyCopy)}
	c.refresher = &refresher[K, V]{reader: c.reader, keys: map[string]bool{}}
	c.invalidator = newInvalidator(in.service, ks, n, opts.FenceTTL, opts.ReplicaLag, opts.ListKeys != nil)
	c.invalidator.txs, c.setter = client.txs, &setter[K, V]{c.parts, c.invalidator}
	c.invalidator.strict, c.invalidator.onlyCopy = opts.Strict, !c.parts.hasLoader()
	if opts.Copies > 0 {
		c.reader.keyCopies = newKeyCopies(c.reader)
	}
	if opts.AuditRate > 0 {
		c.auditor = newAuditor(c.reader)
	}
	if opts.ListKeys != nil {
		c.reader.filter = newFilter(c.parts, client.listener)
		client.filters.add(c.reader.filter)
		in.tasks.Go(c.reader.filter.Run)
	}
	return c
}
