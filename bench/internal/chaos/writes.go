package chaos

import (
	"cmp"
	"context"
	"math/rand/v2"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/tiered"
)

// plan is a write that a worker means to make.
type plan struct {
	name  string
	kind  writeKind
	by    *sender
	rows  []*row // to commit
	gone  bool
	count int // keys and namespaces; the default is one for each row
}

// send makes a plan's call. versions are the ones just committed, by key.
type send func(ctx context.Context, to invalidator, versions map[string]int64) error

// anySender is usually the worker's instance, and sometimes the write-only handle.
func (r *round) anySender(rng *rand.Rand, home *instance) *sender {
	if rng.IntN(16) == 0 {
		return r.writer.sender
	}
	return home.sender
}

// sometimesGone says whether a write that could stand for either stands for a deletion.
func (w *worker) sometimesGone() bool { return w.rng.IntN(8) == 0 }

func (w *worker) invalidate(r *row) {
	w.write(plan{name: "Invalidate", kind: versioned, by: w.anySender(w.rng, w.home), rows: []*row{r}},
		func(ctx context.Context, to invalidator, versions map[string]int64) error {
			return to.Invalidate(ctx, w.key(r), versions[r.name])
		})
}

func (w *worker) invalidateMany(r *row) {
	w.write(plan{name: "InvalidateMany", kind: versioned, by: w.anySender(w.rng, w.home), rows: w.around(r)},
		func(ctx context.Context, to invalidator, versions map[string]int64) error {
			return to.InvalidateMany(ctx, w.lendAll(versions))
		})
}

func (w *worker) delete(r *row) {
	w.write(plan{name: "Delete", kind: unversioned, by: w.anySender(w.rng, w.home), rows: []*row{r}, gone: w.sometimesGone()},
		func(ctx context.Context, to invalidator, _ map[string]int64) error { return to.Delete(ctx, w.key(r)) })
}

func (w *worker) deleteMany(r *row) {
	rows := w.around(r)
	w.write(plan{name: "DeleteMany", kind: unversioned, by: w.anySender(w.rng, w.home), rows: rows, gone: w.sometimesGone()},
		func(ctx context.Context, to invalidator, _ map[string]int64) error {
			return to.DeleteMany(ctx, w.keys(rows))
		})
}

func (w *worker) set(r *row) {
	w.write(plan{name: "Set", kind: r.table.kindOfSet(), by: w.home.sender, rows: []*row{r}},
		func(ctx context.Context, _ invalidator, versions map[string]int64) error {
			return w.cache(r).Set(ctx, w.key(r), r.value(versions[r.name], w.home.schema))
		})
}

func (w *worker) setMany(r *row) {
	rows := w.around(r)
	w.write(plan{name: "SetMany", kind: r.table.kindOfSet(), by: w.home.sender, rows: rows},
		func(ctx context.Context, _ invalidator, versions map[string]int64) error {
			return w.cache(r).SetMany(ctx, w.valuesOf(rows, versions))
		})
}

func (w *worker) valuesOf(rows []*row, versions map[string]int64) map[string]value {
	values := make(map[string]value, len(rows))
	for _, r := range rows {
		values[w.key(r)] = r.value(versions[r.name], w.home.schema)
	}
	return values
}

func (w *worker) markDeleted(r *row) {
	w.write(plan{name: "MarkDeleted", kind: storing, by: w.anySender(w.rng, w.home), rows: []*row{r}, gone: true},
		func(ctx context.Context, to invalidator, versions map[string]int64) error {
			return to.MarkDeleted(ctx, w.key(r), versions[r.name]-1)
		})
}

func (w *worker) markDeletedMany(r *row) {
	w.write(plan{name: "MarkDeletedMany", kind: versioned, by: w.writer.sender, rows: w.around(r), gone: true},
		func(ctx context.Context, to invalidator, versions map[string]int64) error {
			for key := range versions {
				versions[key]--
			}
			return to.(*tiered.CacheWriter[string]).MarkDeletedMany(ctx, w.lendAll(versions))
		})
}

// bump changes the busiest rows of r's namespace, in every table that shares it.
func (w *worker) bump(r *row) {
	if !r.table.grouped {
		return
	}
	var rows []*row
	for _, t := range w.origin.tables {
		if t.named {
			t = t.sources[len(t.sources)-1]
		}
		for id := r.id % groups; (t.grouped || t.namespace) && t.perTenant == r.table.perTenant && id < min(w.Keys, 3*groups); id += groups {
			rows = append(rows, t.rows[r.tenant][id])
		}
	}
	w.write(plan{name: "Bump", kind: grouped, by: w.anySender(w.rng, w.home), rows: rows, gone: w.sometimesGone(), count: 1},
		func(ctx context.Context, to invalidator, _ map[string]int64) error {
			return to.Bump(ctx, groupOf(r.id))
		})
}

func (w *worker) clearOrDropTenant(r *row) {
	p := plan{name: "Clear", kind: grouped, by: w.anySender(w.rng, w.home), rows: w.around(r), count: 1}
	if r.table.perTenant && w.rng.IntN(3) > 0 {
		p.name = "DropTenant"
		w.write(p, func(ctx context.Context, _ invalidator, _ map[string]int64) error {
			return p.by.dropTenant(ctx, tenantOf(ctx))
		})
		return
	}
	w.write(p, func(ctx context.Context, to invalidator, _ map[string]int64) error { return to.Clear(ctx) })
}

// write commits, tells the cache, and reads back at once.
func (w *worker) write(p plan, send send) {
	record := &write{name: p.name, kind: p.kind, instance: p.by.id}
	versions := make(map[string]int64, len(p.rows))
	for _, r := range p.rows {
		versions[r.name] = r.commit(record, p.gone)
	}
	first := p.rows[0] // which is never of a page's namespace, since other tables come first
	w.origin.written.Store(first)
	ctx, cancel := dawdleOrHurry(w.context(first), w.rng)
	defer cancel()

	record.sent.set(mono.Now())
	err := send(ctx, p.by.handles[first.table.index], versions)
	w.reclaim()
	p.by.returned(record, first.key, err)
	w.writeCalls++
	w.writes += int64(cmp.Or(p.count, len(p.rows)))
	if r := p.rows[w.rng.IntN(len(p.rows))]; w.rng.IntN(2) == 0 && !r.table.namespace {
		w.getEntry(r)
	}
}
