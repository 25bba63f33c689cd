package chaos

import (
	"context"
	"errors"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/tiered"
)

// transact changes a few rows to drafts, which only its own loads can see. Then it rolls back, or commits other values.
// So any other read that gets a draft is a violation.
func (w *worker) transact(r *row) {
	rows := w.around(r)
	rows = rows[:min(len(rows), 4)]
	c := newCall(r.tenant)
	c.drafts = map[*row]value{}
	for _, r := range rows {
		c.drafts[r] = value{Row: r.serial, Version: r.version.Load(), Schema: w.home.schema, Draft: 1 + w.rng.Uint32N(1<<31)}
	}
	ctx, tx := w.home.client.Begin(c.ctx)
	defer tx.Discard()
	for _, r := range rows {
		w.draft(ctx, r, c.drafts[r])
	}
	w.readDerived(ctx, r)
	if w.rng.IntN(2) == 0 {
		return
	}
	p := plan{name: "Commit", kind: r.table.kindOfSet(), by: w.home.sender, rows: rows}
	w.write(p, func(_ context.Context, _ invalidator, versions map[string]int64) error {
		if err := w.cache(r).SetMany(ctx, w.valuesOf(rows, versions)); err != nil {
			return err
		}
		w.reclaim()
		return tx.Commit(ctx)
	})
}

// readDerived reads, in a transaction, the values that may show r. Nobody else may get one that shows its draft.
func (w *worker) readDerived(ctx context.Context, r *row) {
	for _, t := range w.origin.tables {
		if t == r.table || t.lifeOf(r.table) == 0 || !t.perTenant && r.tenant != 0 {
			continue
		}
		derived, began := t.row(r.tenant, r.name), mono.Now()
		entry, err := w.cache(derived).GetEntry(ctx, w.key(derived))
		if w.reclaim(); !entry.Value.showsDraft() {
			w.judge("GetEntry in a transaction", derived, began, entry, err)
		}
	}
}

// draft has a write held for a row, or not yet, and reads the row back.
func (w *worker) draft(ctx context.Context, r *row, draft value) {
	var err error
	held := true
	switch w.rng.IntN(3) {
	case 0:
		err = w.cache(r).Set(ctx, w.key(r), draft)
	case 1:
		err = w.cache(r).Delete(ctx, w.key(r))
	default:
		held = false
	}
	if w.reclaim(); err != nil {
		w.checker.wrong("a write of %s in a transaction failed: %v", r.key, err)
	}

	began := mono.Now()
	entry, err := w.cache(r).GetEntry(ctx, w.key(r))
	w.reclaim()
	switch {
	case err == nil && entry.Value.Draft == draft.Draft:
		w.reads[r.table.index]++
	case held && (err == nil || errors.Is(err, tiered.ErrNotFound)):
		w.checker.wrong("a transaction that wrote %+v to %s read %+v, %v", draft, r.key, entry, err)
	default:
		w.judge("GetEntry in a transaction", r, began, entry, err)
	}
}
