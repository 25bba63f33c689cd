package chaos

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/tiered"
)

// A derived value shows rows of other tables beside its own. A sum or a total gets them through their caches, and a page from
// the origin, to name them in DependsOn. It lists each as a part, so a read of it is judged as a read of them all.

// part is one row as a derived value shows it, at any depth.
type part struct {
	Row     int       `json:"r"`
	Version int64     `json:"v"` // zero if it was not found
	Built   mono.Time `json:"t"` // when the loader that took it began

	Named   bool `json:"n,omitempty"`
	Draft   bool `json:"d,omitempty"`
	Behind  bool `json:"b,omitempty"`
	Offline bool `json:"o,omitempty"` // Redis failed that loader's read
}

// shown is the row of a source that a version of r shows. So a value's dependencies change with it.
func (r *row) shown(source *table, version int64) *row {
	tenant := len(source.rows) - 1 // which a global value's loader chooses itself
	if r.table.perTenant {
		tenant = min(r.tenant, tenant)
	}
	rows := source.rows[tenant]
	return rows[(r.id+int(version%2))%len(rows)]
}

// addParts completes the values that a loader call has found.
func (l loader) addParts(ctx context.Context, values map[string]value, built mono.Time, lag time.Duration) error {
	for _, source := range l.table.sources {
		wanted := map[string]*row{}
		for key, v := range values {
			if v.Draft == 0 {
				wanted[key] = l.origin.rows[v.Row].shown(source, v.Version)
			}
		}
		if len(wanted) == 0 {
			return nil
		}
		rows := slices.Collect(maps.Values(wanted))
		parts, err := l.take(ctx, rows, built, lag)
		if err != nil {
			return err
		}
		for key, r := range wanted {
			v := values[key]
			v.Parts = append(v.Parts, parts[r]...)
			values[key] = v
		}
	}
	return nil
}

// take returns what each of some rows of one table and tenant adds to a value.
func (l loader) take(ctx context.Context, rows []*row, built mono.Time, lag time.Duration) (map[*row][]part, error) {
	outer, parts := callOf(ctx), make(map[*row][]part, len(rows))
	if l.table.named {
		for _, r := range rows {
			p := part{Row: r.serial, Built: built, Named: true}
			if version, found := l.read(outer, r, lag); found {
				p.Version = version
			}
			_, p.Draft = outer.drafts[r]
			parts[r] = []part{p}
		}
		return parts, nil
	}

	c := newCall(rows[0].tenant)
	c.drafts = outer.drafts
	if l.home.ignoresReads {
		ctx = tiered.Untracked(ctx)
	}
	entries, err := l.entries(context.WithValue(ctx, callKey{}, c), rows)
	for _, r := range rows {
		entry := entries[r.name]
		v := entry.Value
		if v.Version != 0 && v.Row != r.serial {
			l.home.checker.wrong("a loader's read of %s, which is row %d, got %+v", r.key, r.serial, v)
		}
		own := part{Row: r.serial, Version: v.Version, Built: built, Draft: v.Draft != 0, Behind: entry.Behind, Offline: c.failed.Load()}
		parts[r] = append([]part{own}, v.Parts...)
	}
	return parts, err
}

func (l loader) entries(ctx context.Context, rows []*row) (map[string]tiered.Entry[value], error) {
	cache := l.home.caches[rows[0].table.index]
	if len(rows) > 1 {
		keys := make([]string, len(rows))
		for i, r := range rows {
			keys[i] = r.name
		}
		return cache.GetEntries(ctx, keys)
	}
	entry, err := cache.GetEntry(ctx, rows[0].name)
	if errors.Is(err, tiered.ErrNotFound) {
		err = nil
	}
	return map[string]tiered.Entry[value]{rows[0].name: entry}, err
}

// dependsOn is a page's DependsOn.
func (l loader) dependsOn(_ string, v value) (refs []tiered.Ref) {
	if l.home.namesNothing {
		return nil
	}
	for _, p := range v.Parts {
		if r := l.origin.rows[p.Row]; r.table.namespace {
			refs = append(refs, tiered.NamespaceRef(groupOf(r.id)))
		} else {
			refs = append(refs, l.home.caches[r.table.index].Ref(r.name))
		}
	}
	return refs
}

func (v value) showsDraft() bool {
	return slices.ContainsFunc(v.Parts, func(p part) bool { return p.Draft })
}

// judgeParts holds each part of r's value to the promise of r's cache.
func (w *worker) judgeParts(method string, r *row, began mono.Time, entry *tiered.Entry[value]) {
	if r.table.named && len(entry.Value.Parts) == 0 {
		w.checker.wrong("%s of %s got a value that was Set, and so follows nothing", method, r.key)
	}
	for i := range entry.Value.Parts {
		p := &entry.Value.Parts[i]
		shown := w.origin.rows[p.Row]
		switch {
		case p.Draft || shown.table.perTenant && r.table.perTenant && shown.tenant != r.tenant:
			w.checker.wrong("%s of %s got a value that shows a draft or another tenant's row: %s, %+v", method, r.key, shown.key, *p)
		case p.Version != shown.version.Load():
			w.checker.check(&answer{
				row: shown, instance: w.home.id, method: method, version: p.Version, notFound: p.Version == 0, source: entry.Source,
				behind: p.Behind, failed: p.Offline, within: r, built: p.Built, named: p.Named,
			}, began)
		}
	}
}
