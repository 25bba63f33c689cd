package chaos

import (
	"context"
	"errors"
	"iter"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/tiered"
)

var errOrigin = errors.New("chaos: injected origin failure")

// origin is a database with a replica.
type origin struct {
	tables []*table
	rows   []*row
	health atomic.Pointer[health]

	loading, written atomic.Pointer[row] // the latest slow load, and the latest write
}

// health is how the origin treats loads. Each rate is a fraction of them.
type health struct {
	lag                            time.Duration
	slowBy                         time.Duration // at most
	slow, failing, panicky, wedged float64
}

// Even a healthy origin is sometimes slow enough for a write to overtake a load.
var healthy = health{lag: usualLag, slow: 0.1, slowBy: 10 * time.Millisecond}

// longAgo is when the rows were seeded.
const longAgo = mono.Time(-time.Hour)

// newOrigin makes keys rows for each table and tenant. Every eighth does not exist yet.
func newOrigin(keys int) *origin {
	o := &origin{tables: newTables()}
	o.health.Store(&healthy)
	for i, t := range o.tables {
		t.index = i
		o.seed(t, keys)
		for _, name := range t.shows {
			t.sources = append(t.sources, o.table(name))
		}
		if t.named {
			// Its rows have the pages' keys, since a page's token is on that page's shard.
			namespace := &table{name: t.name, perTenant: t.perTenant, namespace: true}
			o.seed(namespace, keys)
			t.sources = append(t.sources, namespace)
		}
	}
	o.loading.Store(o.rows[0])
	o.written.Store(o.rows[0])
	return o
}

func (o *origin) seed(t *table, keys int) {
	seeding := &write{name: "seed", instance: noInstance}
	seeding.sent.set(longAgo)
	seeding.acknowledge(longAgo)
	t.rows = make([][]*row, len(t.tenants()))
	for tenant, name := range t.tenants() {
		for id := range keys {
			r := &row{table: t, tenant: tenant, id: id, name: strconv.Itoa(id), serial: len(o.rows), key: t.redisKey(name, id)}
			r.changes = []change{{longAgo, true, seeding}, {longAgo, id%8 == 7, seeding}}
			r.version.Store(1)
			if r.changes[1].gone {
				r.lastGone.Store(1)
			}
			t.rows[tenant], o.rows = append(t.rows[tenant], r), append(o.rows, r)
		}
	}
}

func (o *origin) table(name string) *table {
	return o.tables[slices.IndexFunc(o.tables, func(t *table) bool { return t.name == name })]
}

// call is what a context carries for reads and writes by one tenant. It notes what Redis did for the read that it serves, and so
// is replaced once a read has left the local tier.
type call struct {
	ctx    context.Context // carries it
	tenant int
	drafts map[*row]value // of an open transaction
	made   mono.Time
	used   atomic.Bool
	heard  moment // of its first round trip
	failed atomic.Bool
}

type callKey struct{}

func newCall(tenant int) *call {
	c := &call{tenant: tenant, made: mono.Now()}
	c.ctx = context.WithValue(context.Background(), callKey{}, c)
	return c
}

func callOf(ctx context.Context) *call { return ctx.Value(callKey{}).(*call) }

func tenantOf(ctx context.Context) string { return tenants[callOf(ctx).tenant] }

// traceRedis is a tiered.Hooks.Start.
func traceRedis(ctx context.Context, op tiered.Operation) (context.Context, func(error)) {
	if op.Kind != tiered.OperationRead {
		return ctx, nil
	}
	c := callOf(ctx)
	first := !c.used.Swap(true)
	return ctx, func(err error) {
		if first {
			c.heard.set(mono.Now())
		}
		if err != nil {
			c.failed.Store(true)
		}
	}
}

// loader is one instance's way to one table.
type loader struct {
	origin           *origin
	table            *table
	instance, schema int
	home             *instance // whose caches a derived value is built from
}

func (l loader) load(ctx context.Context, key string) (value, error) {
	values, err := l.loadMany(ctx, []string{key})
	if v, found := values[key]; found || err != nil {
		return v, err
	}
	return value{}, tiered.ErrNotFound
}

// loadMany reads first and dawdles afterwards, which is the order that makes a cache stale.
func (l loader) loadMany(ctx context.Context, keys []string) (map[string]value, error) {
	c, h, began := callOf(ctx), l.origin.health.Load(), mono.Now()
	c.used.Store(true)
	var lag time.Duration
	if c.drafts == nil && (l.table.routing == replicaOnly || l.table.routing == hinted && !tiered.NeedsPrimary(ctx)) {
		lag = h.lag
	}
	values := make(map[string]value, len(keys))
	for _, key := range keys {
		r := l.table.row(c.tenant, key)
		if draft, ok := c.drafts[r]; ok {
			values[key] = draft
		} else if version, found := l.read(c, r, lag); found {
			values[key] = r.value(version, l.schema)
		}
	}
	if err := l.addParts(ctx, values, began, lag); err != nil {
		return nil, err
	}
	if l.table.thirdParty {
		tiered.FreshFor(ctx, rand.N(l.table.ttl))
	}
	switch {
	case rand.Float64() < h.failing:
		if l.table.thirdParty {
			return nil, tiered.RetryAfter(errOrigin, rand.N(maxStaleness)) // which has passed when the last sweep begins
		}
		return nil, errOrigin
	case rand.Float64() < h.panicky:
		panic(errOrigin)
	case rand.Float64() < h.wedged:
		time.Sleep(loadTimeout * 5 / 4)
	case rand.Float64() < h.slow:
		l.origin.loading.Store(l.table.row(c.tenant, keys[0]))
		tasks.Sleep(ctx, rand.N(h.slowBy))
	}
	return values, nil
}

func (l loader) read(c *call, r *row, lag time.Duration) (version int64, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := mono.Now()
	for version = r.version.Load(); r.changes[version].at > now.Add(-lag); {
		version--
	}
	if version < r.version.Load() {
		load := lateLoad{version: version, at: now, instance: l.instance, since: c.made, failed: c.failed.Load()}
		if r.table != l.table {
			load.page = l.table
		}
		r.late = append(r.late, load)
	}
	return version, !r.changes[version].gone
}

func (l loader) list(context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for _, r := range l.table.rows[0] {
			if _, found := l.read(nil, r, 0); found && !yield(r.name, nil) {
				return
			}
		}
	}
}
