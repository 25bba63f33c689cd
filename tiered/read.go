package tiered

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/mono"
	"github.com/nearcache/nearcache/local"
	"github.com/nearcache/nearcache/remote"
)

// request is what one call asks of all its keys.
type request[K comparable, V any] struct {
	ctx     context.Context
	tenant  string
	load    func(context.Context, K) (V, error) // in place of the cache's loaders
	began   mono.Raw
	spent   time.Duration // waiting for Redis, since the keys in hand were last fetched
	atLeast int64
	picky   bool // only atLeast or newer will do
	many    bool // prefer LoadMany, even for one key
	warm    bool
	refresh bool // nobody waits for it: it is there to replace an expired value
}

func (q *request[K, V]) accepts(version int64, notFound bool) bool {
	return !q.picky || !notFound && version >= q.atLeast
}

// hurried reports whether the call has waited so much of its time that it had better keep the rest for a load.
func (q *request[K, V]) hurried() bool {
	deadline, ok := q.ctx.Deadline()
	return ok && mono.Now().Raw()-q.began > time.Until(deadline)/10
}

// read is one key's way through Redis and the origin.
type read[K comparable, V any] struct {
	remote.Query
	key        K
	tenant     string
	namespaces []string
	ticket     local.Ticket // from before Redis was last asked
	admitted   bool

	offline  bool // Redis failed, or is not to be trusted, so this read no longer asks it
	deferred bool
	floor    remote.Floor // the highest seen, in case Redis goes away
	stale    *remote.Slot // expired, but otherwise valid
	short    bool         // something older than wanted has turned up
	retries  int

	revalidate bool // it was served an expired value, which nobody is replacing yet

	done  bool
	entry Entry[V]
	err   error
}

// begin makes a zero read one of key.
func (c *Cache[K, V]) begin(q *request[K, V], r *read[K, V], key K) (err error) {
	r.key, r.tenant, r.namespaces, r.Schema = key, q.tenant, c.keys.namespaces(q.tenant, key), c.schema
	r.Key, err = c.keys.redisKey(q.tenant, key)
	return err
}

// admit counts a read that the local tier could not answer, and decides whether it earns a copy.
func (c *Cache[K, V]) admit(q *request[K, V], r *read[K, V]) {
	const decayed = 0.9 // of one read, which a burst may lose before its last
	count, _ := c.countReads(c.shelf.Hash(c.shelved(r.key, r.tenant, r.Key)), r.key, r.tenant, 1, q.began)
	r.admitted = q.warm || c.opts.Admit == AdmitAll || count > float64(c.opts.HotReads)-decayed
}

func (r *read[K, V]) finish(entry Entry[V], err error) { r.done, r.entry, r.err = true, entry, err }

func unfinished[K comparable, V any](reads []*read[K, V]) []*read[K, V] {
	var left []*read[K, V]
	for _, r := range reads {
		if !r.done {
			left = append(left, r)
		}
	}
	return left
}

// readAll finishes every read: from Redis, the filter, or a load.
func (c *Cache[K, V]) readAll(q *request[K, V], reads []*read[K, V]) {
	q.spent = 0
	c.fetch(q, reads)
	if missed := unfinished(reads); len(missed) > 0 {
		for _, r := range missed {
			c.screen(q, r)
		}
		for chunk := range slices.Chunk(unfinished(missed), c.loadsAtOnce(q)) {
			c.resolve(q, chunk)
		}
	}
	var expired []*read[K, V]
	for _, r := range reads {
		c.counts.addRead(r.entry.Source, r.entry.Expired, r.entry.Behind)
		if r.revalidate {
			expired = append(expired, r)
		}
		if c.auditor != nil && r.entry.Source == SourceRedis {
			c.auditor.sample(*q, r.key)
		}
	}
	if len(expired) > 0 {
		c.refresh(*q, expired)
	}
}

// screen finishes a miss that needs no load.
func (c *Cache[K, V]) screen(q *request[K, V], r *read[K, V]) {
	switch {
	case q.ctx.Err() != nil:
		r.finish(Entry[V]{}, q.ctx.Err())
	case !c.canLoad(q) && q.picky:
		r.finish(Entry[V]{}, errors.Join(ErrBehind, ErrMiss))
	case !c.canLoad(q):
		r.finish(Entry[V]{}, ErrMiss)
	case c.filter != nil && r.Absent && !r.offline && !q.picky && c.filter.Excludes(c.markOf(r), c.keys.GroupMarks(r.namespaces), mono.Time(r.BumpedAt)):
		c.finishFiltered(r)
	case loadOf(q.ctx).includes(c.slots, r.Key):
		r.finish(Entry[V]{}, c.keys.Errorf("the loader of %s reads its own key", r.Key))
	}
}

func (c *Cache[K, V]) canLoad(q *request[K, V]) bool { return q.load != nil || c.hasLoader() }

func (c *Cache[K, V]) markOf(r *read[K, V]) local.Mark { return local.KeyMark(c.keys.Mark, r.Key) }

// redisPatience leaves the loader at least half of the caller's time, after a fetch and a lease together.
func (c *Cache[K, V]) redisPatience(q *request[K, V]) time.Duration {
	most := c.client.service.opts.RedisTimeout
	if deadline, ok := q.ctx.Deadline(); ok {
		return min(most, (time.Until(deadline)-q.spent)/2)
	}
	return most
}

// fetch takes tickets, then reads records with a plain command.
func (c *Cache[K, V]) fetch(q *request[K, V], reads []*read[K, V]) {
	c.ask(q, reads, false)
}

// ask is one round trip for reads, taking leases if told to. Those that it does not finish are misses, or offline.
func (c *Cache[K, V]) ask(q *request[K, V], reads []*read[K, V], lease bool) {
	if q.ctx.Err() != nil {
		return
	}
	s := c.client.service
	ticket := c.client.tier.Ticket(mono.Now().Raw())
	bypass := c.client.currentMode() == ModeBypass
	patience := c.redisPatience(q)
	if s.link.Sharded() && !bypass {
		s.link.AwaitRouting(q.ctx, link.Read, patience)
		if waited := mono.Now().Raw() - ticket.At; waited > time.Millisecond {
			patience -= waited
		}
	}
	queries := make([]*remote.Query, 0, 1)
	for _, r := range reads {
		r.ticket = ticket
		if r.Tokens == nil {
			r.Tokens = s.store.Place(r.Key, r.namespaces)
		}
		if floor, covered := s.writes.Covers(&r.Ref, r.namespaces); covered {
			r.deferred, r.floor = true, r.floor.Max(floor)
		}
		if r.offline = r.offline || r.deferred || bypass; !r.offline {
			queries = append(queries, &r.Query)
		}
	}
	if len(queries) == 0 {
		return
	}
	ctx, end := s.hooks.start(q.ctx, Operation{OperationRead, c.keys.Name, len(queries)})
	if lease {
		s.store.Lease(ctx, patience, c.opts.LoadTimeout, queries)
	} else {
		s.store.Read(ctx, patience, queries)
	}
	var failure error
	for _, query := range queries {
		failure = cmp.Or(failure, query.Err)
	}
	end(failure)
	if failure != nil && q.ctx.Err() == nil {
		c.redisFailed(failure)
	}
	now := mono.Now().Raw()
	q.spent += now - ticket.At
	for _, r := range reads {
		if r.offline = r.offline || r.Err != nil; !r.offline {
			c.judge(q, r, now)
		}
	}
}

func (c *Cache[K, V]) redisFailed(err error) {
	c.counts.redisErrors.Add(1)
	c.client.log.Warn("a read went without Redis", c.keys.Subject(), err)
}

// judge finishes a read if Redis showed it a value that it may have.
func (c *Cache[K, V]) judge(q *request[K, V], r *read[K, V], now mono.Raw) {
	slot := &r.Slot
	if r.floor = (remote.Floor{}); now < r.FloorUntil {
		r.floor = r.Floor
	}
	if slot.ID == r.Rejected && r.Discard {
		return
	}
	r.Rejected, r.Discard, r.stale = slot.ID, false, nil
	switch {
	case !r.valid(now):
	case !q.accepts(slot.Version, slot.NotFound):
		r.short = true
	case now < slot.Expires:
		if c.serve(r, slot, false) && r.admitted {
			c.keep(r, r.entry.Value, slot)
		}
		c.handOut(r)
	case now < slot.Expires+c.opts.StaleWhileRevalidate && !q.refresh && c.canLoad(q):
		r.revalidate = c.serve(r, slot, true) && !r.leased(now) && !r.resting(now)
	default:
		r.stale = new(*slot)
	}
}

// valid reports whether the record's value may be served, if perhaps only as an expired one.
func (r *read[K, V]) valid(now mono.Raw) bool {
	return r.Slot.ID != "" && r.Stamped && r.Slot.Stamp == r.Stamp && now < r.Slot.Ends
}

func (r *read[K, V]) leased(now mono.Raw) bool  { return r.Nonce != "" && now < r.LeaseUntil }
func (r *read[K, V]) resting(now mono.Raw) bool { return now < r.RetryAt }

// serve finishes a read with a value from Redis, unless that cannot be decoded.
func (c *Cache[K, V]) serve(r *read[K, V], slot *remote.Slot, expired bool) bool {
	entry, err := Entry[V]{Version: slot.Version, Source: SourceRedis, Expired: expired}, ErrNotFound
	if !slot.NotFound {
		if entry.Value, err = c.decode(slot.Bytes); err != nil {
			r.Discard, r.stale = true, nil
			c.counts.decodeErrors.Add(1)
			c.client.log.Warn("a record cannot be decoded, and counts as a miss; raise Schema when a type changes", c.keys.Subject(), err)
			return false
		}
	}
	r.finish(entry, err)
	return true
}

// handOut gives the caller its own value, where the one that it has may be shared.
func (c *Cache[K, V]) handOut(r *read[K, V]) {
	if r.done && r.err == nil {
		r.entry.Value = c.clone(r.entry.Value)
	}
}

// keep makes a local copy under the read's ticket, for no longer than Redis has the value.
func (c *Cache[K, V]) keep(r *read[K, V], value V, slot *remote.Slot) {
	if c.opts.Admit == AdmitNone || c.client.currentMode() != ModeNormal {
		return
	}
	item := local.Item[K, V]{
		Value: value, Version: slot.Version, NotFound: slot.NotFound,
		Ticket: r.ticket, Mark: c.markOf(r), Groups: c.keys.GroupMarks(r.namespaces),
		Expires: min(slot.Expires, mono.Now().Raw()+c.opts.LocalTTL),
	}
	item.Key, item.Scope = c.shelved(r.key, r.tenant, r.Key)
	if c.opts.Codec != nil {
		item.MinBytes = int64(len(slot.Bytes)) // the value may point into its encoding
	}
	if !c.shelf.Put(&item) || slot.NotFound || c.opts.Clone != nil {
		return
	}
	for _, hooks := range c.client.service.hooks.all() {
		if bytes := slot.Bytes; hooks.Shared != nil {
			hooks.Shared(c.keys.Name, r.Key, c.intact(value, bytes))
		}
	}
}

func (c *Cache[K, V]) intact(shared V, bytes string) func() bool {
	return func() bool {
		fresh, err := c.decode(bytes)
		return err == nil && c.same(shared, fresh)
	}
}
