package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/mono"
	"github.com/nearcache/nearcache/tiered"
)

// needsSource says that an old answer is a violation from the cache but not from the origin, which only GetEntry
// tells apart.
func needsSource(r *row) bool { return r.table.routing == replicaOnly }

func (w *worker) get(r *row) {
	if needsSource(r) {
		w.getEntry(r)
		return
	}
	began := mono.Now()
	v, err := w.cache(r).Get(w.context(r), r.id)
	w.judge("Get", r, began, tiered.Entry[value]{Value: v}, err)
}

func (w *worker) getOrLoad(r *row) {
	if !needsSource(r) {
		began := mono.Now()
		v, err := w.cache(r).GetOrLoad(w.context(r), r.id, w.home.loaders[r.table.index].load)
		w.judge("GetOrLoad", r, began, tiered.Entry[value]{Value: v}, err)
	}
}

func (w *worker) getEntry(r *row) {
	began := mono.Now()
	entry, err := w.cache(r).GetEntry(w.context(r), r.id)
	w.judge("GetEntry", r, began, entry, err)
}

// getImpatiently leaves loads, leases and commands behind for other reads to meet.
func (w *worker) getImpatiently(r *row) {
	c := newCall(r.tenant)
	ctx, cancel := context.WithTimeout(c, time.Duration(w.rng.IntN(3000))*time.Microsecond)
	defer cancel()
	began := mono.Now()
	entry, err := w.cache(r).GetEntry(ctx, r.id)
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		w.checker.record(func(f *Findings) { f.GivenUp++ })
		return
	}
	w.judge("GetEntry", r, began, entry, err)
}

func (w *worker) getAtLeast(r *row) {
	if !r.table.versioned {
		return
	}
	began, wanted := mono.Now(), r.version.Load()
	v, err := w.cache(r).GetAtLeast(w.context(r), r.id, wanted)
	switch behind := errors.Is(err, tiered.ErrBehind); {
	case behind && r.lastGone.Load() >= wanted:
		w.reads++
	case behind && r.table.routing == replicaOnly:
		w.checker.record(func(f *Findings) { f.Limits[OriginBehind]++ })
	case behind, errors.Is(err, tiered.ErrNotFound), err == nil && v.Version < wanted:
		w.checker.wrong("GetAtLeast of %s at v%d, which the primary has, got %+v, %v", r.key, wanted, v, err)
	default:
		w.judge("GetAtLeast", r, began, tiered.Entry[value]{Value: v}, err)
	}
}

func (w *worker) getMany(r *row) { w.readMany(w.around(r)) }

func (w *worker) readMany(rows []*row) {
	if needsSource(rows[0]) {
		w.warmAndRead(rows)
		return
	}
	began := mono.Now()
	values, err := w.cache(rows[0]).GetMany(w.context(rows[0]), idsOf(rows))
	if err != nil {
		w.failed("GetMany", rows[0], err)
	}
	for _, r := range rows {
		if v, found := values[r.id]; found {
			w.judge("GetMany", r, began, tiered.Entry[value]{Value: v}, nil)
		} else if err == nil {
			w.judge("GetMany", r, began, tiered.Entry[value]{}, tiered.ErrNotFound)
		}
	}
}

func (w *worker) warm(r *row) { w.warmAndRead(w.around(r)) }

func (w *worker) warmAndRead(rows []*row) {
	if err := w.cache(rows[0]).Warm(w.context(rows[0]), slices.Values(idsOf(rows))); err != nil {
		w.failed("Warm", rows[0], err)
	}
	for _, r := range rows {
		w.getEntry(r)
	}
}

func (w *worker) judge(method string, r *row, began mono.Time, entry tiered.Entry[value], err error) {
	v, notFound := entry.Value, err != nil && errors.Is(err, tiered.ErrNotFound)
	if err != nil && !notFound {
		w.failed(method, r, err)
		return
	}
	w.reads++
	if !notFound && (v.Row != r.serial || v.Schema != w.home.schema || v.Version > r.version.Load()) {
		w.checker.wrong("%s of %s, which is row %d in schema %d, got %+v", method, r.key, r.serial, w.home.schema, v)
		return
	}
	w.checker.check(&answer{r, w.home.id, method, v.Version, notFound, entry.Source, entry.Behind}, began)
}

// failed blames Redis for every error that the origin does not explain. These reads have no deadline, so
// DeadlineExceeded is LoadTimeout's.
func (w *worker) failed(method string, r *row, err error) {
	w.calls[r.tenant] = newCall(r.tenant) // its load may have yet to start
	w.checker.record(func(f *Findings) {
		switch text := err.Error(); {
		case errors.Is(err, tiered.ErrOverloaded) && !w.calm:
			f.Limits[Overloaded]++
		case strings.Contains(text, errOrigin.Error()) && !w.calm, strings.Contains(text, "LoadTimeout") && !w.calm:
			f.FailedByOrigin++
		default:
			f.FailedByRedis++
			f.addExample(fmt.Sprintf("%s %s of %s on %s failed: %v", w.checker.stamp(mono.Now()), method, r.key, instanceName(w.home.id), err))
		}
	})
}
