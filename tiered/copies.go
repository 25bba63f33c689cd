package tiered

import (
	"math"
	"reflect"

	"github.com/nearcache/nearcache/hotkey"
	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/reads/admission"
	"github.com/nearcache/nearcache/internal/reads/deps"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/value"
	"github.com/nearcache/nearcache/local"
	"github.com/nearcache/nearcache/remote"
)

// copies is one cache's part of the local tier. It counts reads, to know which keys earn a copy.
type copies[K comparable, V any] struct {
	held     local.Cache[K, value.Held[V]]
	hits     stripedCounter
	indirect bool // copies are found by the key's spelling

	*instance
	opts    *CacheOptions[K, V]
	keys    *keyspace[K]
	values  *values[K, V]
	sketch  *hotkey.Sketch
	top     *hotkey.Top[scopedKey[K]]
	ranking bool // counts only inform HotKeys, and do not decide where a key is kept
	created mono.Time
}

type localCopy[K comparable, V any] = local.Copy[K, value.Held[V]]

type scopedKey[K comparable] struct {
	key    K
	tenant string
}

func newCopies[K comparable, V any](in *instance, opts *CacheOptions[K, V], ks *keyspace[K], vs *values[K, V]) copies[K, V] {
	trust := local.Trust{Strict: opts.Strict, Longer: opts.MaxStaleness - in.service.opts.MaxStaleness}
	cs := copies[K, V]{
		held: local.NewCache[K, value.Held[V]](in.tier, trust), hits: in.counters.next(), indirect: keys.Indirect(reflect.TypeFor[K]()),
		instance: in, opts: opts, keys: ks, values: vs, created: mono.Now(),
		sketch: in.sketches.Deciding, top: hotkey.NewTop[scopedKey[K]](in.sketches.Deciding),
	}
	if opts.Admit == AdmitAll || opts.Admit == AdmitNone && opts.Copies == 0 {
		cs.sketch, cs.ranking = in.sketches.Ranking, true
	}
	return cs
}

// get returns the copy that answers q, if there is one, and counts the hit.
func (cs *copies[K, V]) get(q *request[K, V], key K) *localCopy[K, V] {
	if cs.opts.Admit == AdmitNone {
		return nil
	}
	var redisKey string
	if cs.indirect || q.tx != nil {
		redisKey, _ = cs.keys.redisKey(q.tenant, key) // nothing is kept under "", and the next step reports the error
	}
	if q.tx != nil && q.tx.covers(redisKey, cs.keys.namespaces(q.tenant, key)) {
		return nil
	}
	hit, now := cs.held.Get(cs.foundBy(key, q.tenant, redisKey))
	// Only Redis can say what a value depends on, and so whether the transaction holds a write to any of that.
	if hit == nil || !q.Accepts(hit.Version(), hit.NotFound()) || q.tx != nil && hit.Dependent() {
		return nil
	}
	if hit.Sampled(cs.hits.add()) {
		cs.sample(hit, key, q.tenant, now)
	}
	return hit
}

func (cs *copies[K, V]) foundBy(key K, tenant, redisKey string) (heldKey K, scope string) {
	if cs.indirect {
		return heldKey, redisKey
	}
	return key, tenant
}

// sample feeds a local hit to the sketch, so that a hot key stays hot.
func (cs *copies[K, V]) sample(hit *localCopy[K, V], key K, tenant string, now mono.Time) {
	count, top := cs.count(hit.Hash(), key, tenant, hit.Weight(), now)
	cs.held.Note(hit, admission.SampleEvery(count, top, cs.ranking))
}

// count returns about how often the key has been read within the rule's window, and whether it is among the hottest.
func (cs *copies[K, V]) count(hash uint64, key K, tenant string, reads float64, now mono.Time) (count float64, top bool) {
	if cs.indirect {
		key, _ = value.Detach(key) // HotKeys may report it long after the call
	}
	count = cs.sketch.Add(hash, reads, now, cs.opts.admission.Window)
	return count, cs.top.Offer(hash, scopedKey[K]{key, tenant}, count, now, cs.opts.admission.Window)
}

// admit counts a read that no copy could answer, and decides whether it earns one. A hot key is also worth an early reload.
func (cs *copies[K, V]) admit(q *request[K, V], t *target[K]) (admitted, hot bool) {
	hash := cs.held.Hash(cs.foundBy(t.key, t.tenant, t.query.Key))
	count, _ := cs.count(hash, t.key, t.tenant, 1, q.Began)
	verdict := cs.opts.admission.Judge(count, cs.tier.Crowded())
	t.popular = verdict.Popular || q.warm
	return verdict.Admitted || q.warm, verdict.Hot
}

// keep makes a copy under the target's ticket, for no longer than Redis holds the value.
func (cs *copies[K, V]) keep(t *target[K], d decoded[V], held *remote.Value, set *deps.Set) {
	oneTenants := set != nil && set.Tenant != "" // a hit would not look at its caller's tenant
	if !d.keepable && !held.NotFound || cs.opts.Admit == AdmitNone || cs.mode.current() != ModeNormal || oneTenants {
		return
	}
	item := local.Item[K, value.Held[V]]{
		Value: d.Held, Bytes: d.cost, Version: held.Version, NotFound: held.NotFound,
		Ticket: t.ticket, Mark: cs.keys.RecordMark(t.query.Key), Groups: cs.keys.GroupMarks(t.namespaces),
		Bases: set.Bases(cs.service.keys), Expires: min(held.Expires, mono.Now().Add(cs.opts.LocalTTL)),
	}
	if !t.popular {
		item.Trial = cs.opts.admission.Trial
	}
	item.Key, item.Scope = cs.foundBy(t.key, t.tenant, t.query.Key)
	if !cs.held.Put(&item) || held.NotFound || !cs.opts.Shared || d.asLoaded {
		return
	}
	for _, hooks := range cs.service.hooks.all() {
		if hooks.Shared != nil {
			hooks.Shared(cs.keys.Name, t.query.Key, cs.values.intact(d.Value, held.Bytes))
		}
	}
}

// keepAbsent keeps the filter's word that a key does not exist. The filter is only as fresh as the bus, so the ticket
// is aged until the copy too needs vouching.
func (cs *copies[K, V]) keepAbsent(t *target[K]) {
	aged := *t
	aged.ticket.At = t.ticket.At.Add(-cs.service.opts.MaxStaleness)
	cs.keep(&aged, decoded[V]{}, &remote.Value{NotFound: true, Expires: mono.Now().Add(cs.opts.NotFoundTTL)}, nil)
}

func (cs *copies[K, V]) hottest(n int) (hot []HotKey[K]) {
	now, window := mono.Now(), cs.opts.admission.Window
	// A count covers one window, or less in a cache that is younger than that.
	seconds := window.Seconds() * -math.Expm1(-float64(now.Sub(cs.created)+1)/float64(window))
	for _, ranked := range cs.top.Hottest(n, now, window) {
		hot = append(hot, HotKey[K]{ranked.Key.key, ranked.Key.tenant, ranked.Count / seconds})
	}
	return hot
}
