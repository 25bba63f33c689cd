package integration_test

import (
	"context"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/nearcache/nearcache/internal/reads/loads"
	"github.com/nearcache/nearcache/tiered"
)

type product struct {
	ID      int   `json:"id"`
	Price   int   `json:"price"`
	Version int64 `json:"version"`
}

type tenantKey struct{}

func withTenant(ctx context.Context, tenant string) context.Context {
	return context.WithValue(ctx, tenantKey{}, tenant)
}

func tenantOf(ctx context.Context) string {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant
}

type rowID struct {
	tenant string
	id     int
}

// loadCall is one call of either loader.
type loadCall struct {
	tenant  string
	ids     []int
	primary bool // what NeedsPrimary would say; to ask it is a promise to obey
}

// origin is a fake database that records its calls, and can gate, lag or fail them.
type origin struct {
	t *testing.T

	mu            sync.Mutex // guards all below
	rows          map[rowID]product
	versions      map[rowID]int64   // outlive their rows
	replica       map[rowID]product // nil unless lagging
	obeysPrimary  bool
	failure       error
	gates         []*gate
	log           []loadCall
	running, peak int
}

func newOrigin(t *testing.T) *origin {
	return &origin{t: t, rows: map[rowID]product{}, versions: map[rowID]int64{}}
}

// commit makes or changes a row, at the next version, and tells no cache.
func (o *origin) commit(id, price int) product { return o.commitAs("", id, price) }

func (o *origin) commitAs(tenant string, id, price int) product {
	o.mu.Lock()
	defer o.mu.Unlock()
	row := rowID{tenant, id}
	o.versions[row]++
	o.rows[row] = product{id, price, o.versions[row]}
	return o.rows[row]
}

// seed commits rows 0 to n-1 at one price, and returns their ids.
func (o *origin) seed(n, price int) []int {
	ids := make([]int, n)
	for id := range ids {
		ids[id] = o.commit(id, price).ID
	}
	return ids
}

// remove deletes a row, and returns its last version.
func (o *origin) remove(id int) int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.rows, rowID{id: id})
	return o.versions[rowID{id: id}]
}

// lag sends every load to a replica that stays as the primary is now, until catchUp.
func (o *origin) lag() (catchUp func()) {
	o.change(func() { o.replica = maps.Clone(o.rows) })
	return func() { o.change(func() { o.replica = nil }) }
}

// obeyNeedsPrimary makes loads go round a lagging replica when NeedsPrimary says so.
func (o *origin) obeyNeedsPrimary() { o.change(func() { o.obeysPrimary = true }) }

// fail makes loads that start before heal return err.
func (o *origin) fail(err error) (heal func()) {
	o.change(func() { o.failure = err })
	return func() { o.change(func() { o.failure = nil }) }
}

func (o *origin) change(do func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	do()
}

// gate holds loads that have read their rows, until it is opened or their contexts end.
type gate struct {
	t       *testing.T
	once    bool
	reached chan struct{}
	reach   func()
	opened  chan struct{}
	open    func()
}

// gateNext holds the next load, and lets later ones pass.
func (o *origin) gateNext() *gate { return o.addGate(true) }

// gateAll holds every load from now on.
func (o *origin) gateAll() *gate { return o.addGate(false) }

func (o *origin) addGate(once bool) *gate {
	g := newGate(o.t)
	g.once = once
	o.change(func() { o.gates = append(o.gates, g) })
	return g
}

// newGate makes a gate for a test's own loader, which calls pass. It opens when the test ends, at the latest.
func newGate(t *testing.T) *gate {
	g := &gate{t: t, reached: make(chan struct{}), opened: make(chan struct{})}
	g.reach, g.open = sync.OnceFunc(func() { close(g.reached) }), sync.OnceFunc(func() { close(g.opened) })
	t.Cleanup(g.open)
	return g
}

func (g *gate) pass(ctx context.Context) error {
	g.reach()
	select {
	case <-g.opened:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// wait returns once the gate holds a load.
func (g *gate) wait() {
	g.t.Helper()
	await(g.t, "a load to reach the gate", g.reached)
}

func (o *origin) load(ctx context.Context, id int) (product, error) {
	rows, err := o.loadMany(ctx, []int{id})
	row, found := rows[id]
	if err == nil && !found {
		err = tiered.ErrNotFound
	}
	return row, err
}

func (o *origin) loadMany(ctx context.Context, ids []int) (map[int]product, error) {
	rows, gates, err := o.read(ctx, loadCall{tenantOf(ctx), slices.Clone(ids), loads.NeedsPrimary(ctx)})
	defer o.change(func() { o.running-- })
	for _, g := range gates {
		if err := g.pass(ctx); err != nil {
			return nil, err
		}
	}
	return rows, err
}

func (o *origin) read(ctx context.Context, call loadCall) (map[int]product, []*gate, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.log = append(o.log, call)
	o.running++
	o.peak = max(o.peak, o.running)
	gates := slices.Clone(o.gates)
	o.gates = slices.DeleteFunc(o.gates, func(g *gate) bool { return g.once })
	if o.failure != nil {
		return nil, gates, o.failure
	}
	source := o.replica
	if o.obeysPrimary && tiered.NeedsPrimary(ctx) || source == nil {
		source = o.rows
	}
	rows := map[int]product{}
	for _, id := range call.ids {
		if row, found := source[rowID{call.tenant, id}]; found {
			rows[id] = row
		}
	}
	return rows, gates, nil
}

// calls lists the loader calls so far, in the order in which they began.
func (o *origin) calls() (calls []loadCall) {
	o.change(func() { calls = slices.Clone(o.log) })
	return calls
}

// loads counts the loader calls so far.
func (o *origin) loads() (n int) {
	o.change(func() { n = len(o.log) })
	return n
}

// mostAtOnce is the most loader calls that have run together.
func (o *origin) mostAtOnce() (n int) {
	o.change(func() { n = o.peak })
	return n
}
