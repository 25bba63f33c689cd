package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/tiered"
)

// oneTrip is how many keys a batch read asks Redis for at once.
const oneTrip = 1000

// impatience is the longest deadline of a read that is meant to give up.
const impatience = 3 * time.Millisecond

// needsSource says that an old answer is a violation from the cache but not from the origin, which only GetEntry
// tells apart.
func needsSource(r *row) bool { return r.table.routing == replicaOnly }

func (w *worker) get(r *row) {
	if needsSource(r) {
		w.getEntry(r)
		return
	}
	began := mono.Now()
	v, err := w.cache(r).Get(w.context(r), w.key(r))
	w.judgeOne("Get", r, began, tiered.Entry[value]{Value: v}, err)
}

func (w *worker) getOrLoad(r *row) {
	if !needsSource(r) {
		began := mono.Now()
		v, err := w.cache(r).GetOrLoad(w.context(r), w.key(r), w.home.loaders[r.table.index].load)
		w.judgeOne("GetOrLoad", r, began, tiered.Entry[value]{Value: v}, err)
	}
}

func (w *worker) getEntry(r *row) {
	began := mono.Now()
	entry, err := w.cache(r).GetEntry(w.context(r), w.key(r))
	w.judgeOne("GetEntry", r, began, entry, err)
}

// getOrLoadWithRequest gives GetOrLoad a closure that captures a pooled request. The caller may give up, and the request
// is then another row's.
func (w *worker) getOrLoadWithRequest(r *row) {
	if needsSource(r) {
		return
	}
	var request atomic.Pointer[row]
	request.Store(r)
	load, dawdle := w.home.loaders[r.table.index].load, between(w.rng, 0, impatience)
	ctx, cancel := context.WithTimeout(w.context(r), between(w.rng, 0, impatience))
	defer cancel()
	began := mono.Now()
	v, err := w.cache(r).GetOrLoad(ctx, w.key(r), func(ctx context.Context, _ string) (value, error) {
		time.Sleep(dawdle)
		return load(ctx, request.Load().name)
	})
	request.Store(r.table.rows[r.tenant][(r.id+1)%w.Keys])
	if !w.gaveUp(ctx, r, err) {
		w.judgeOne("GetOrLoad", r, began, tiered.Entry[value]{Value: v}, err)
	}
}

// getImpatiently leaves loads, leases and commands behind for other reads to meet.
func (w *worker) getImpatiently(r *row) {
	ctx, cancel := context.WithTimeout(w.context(r), between(w.rng, 0, impatience))
	defer cancel()
	began := mono.Now()
	entry, err := w.cache(r).GetEntry(ctx, w.key(r))
	if !w.gaveUp(ctx, r, err) {
		w.judgeOne("GetEntry", r, began, entry, err)
	}
}

// gaveUp reports whether a read ended with its own deadline, and counts it if so.
func (w *worker) gaveUp(ctx context.Context, r *row, err error) bool {
	deadline, _ := ctx.Deadline() // which can pass before the context's timer has fired
	if time.Now().Before(deadline) || !errors.Is(err, context.DeadlineExceeded) {
		return false
	}
	w.reclaim()
	w.calls[r.tenant] = newCall(r.tenant) // its load may have yet to start
	w.checker.record(func(f *Findings) { f.GivenUp++ })
	return true
}

func (w *worker) getAtLeast(r *row) {
	if !r.table.versioned {
		return
	}
	began, wanted := mono.Now(), r.version.Load()
	v, err := w.cache(r).GetAtLeast(w.context(r), w.key(r), wanted)
	defer w.reclaim()
	switch behind := errors.Is(err, tiered.ErrBehind); {
	case behind && r.lastGone.Load() >= wanted:
		w.reads[r.table.index]++
	case behind && r.table.routing == replicaOnly:
		w.checker.record(func(f *Findings) { f.Limits[OriginBehind]++ })
	case behind, errors.Is(err, tiered.ErrNotFound), err == nil && v.Version < wanted:
		w.checker.wrong("GetAtLeast of %s at v%d, which the primary has, got %+v, %v", r.key, wanted, v, err)
	default:
		w.judgeOne("GetAtLeast", r, began, tiered.Entry[value]{Value: v}, err)
	}
}

func (w *worker) getMany(r *row) { w.readMany(w.around(r)) }

func (w *worker) readMany(rows []*row) {
	if needsSource(rows[0]) {
		w.warmAndRead(rows)
		return
	}
	began := mono.Now()
	values, err := w.cache(rows[0]).GetMany(w.context(rows[0]), w.keys(rows))
	defer w.reclaim() // the result has the keys that were lent
	if err != nil {
		w.failed("GetMany", rows[0], err)
	}
	for _, r := range rows {
		if v, found := values[r.name]; found {
			w.judge("GetMany", r, began, tiered.Entry[value]{Value: v}, nil)
		} else if err == nil {
			w.judge("GetMany", r, began, tiered.Entry[value]{}, tiered.ErrNotFound)
		}
	}
}

func (w *worker) getEntries(r *row) { w.readEntries(w.around(r)) }

func (w *worker) readEntries(rows []*row) {
	began := mono.Now()
	entries, err := w.cache(rows[0]).GetEntries(w.context(rows[0]), w.keys(rows))
	defer w.reclaim()
	c := w.calls[rows[0].tenant]
	for _, r := range rows {
		if entry, found := entries[r.name]; found {
			w.judge("GetEntries", r, began, entry, nil)
			w.judgeBehind("GetEntries", r, c, entry, len(rows))
		} else if err == nil && !needsSource(r) { // a key that is left out has no source
			w.judge("GetEntries", r, began, tiered.Entry[value]{}, tiered.ErrNotFound)
		}
	}
	if err != nil {
		w.failed("GetEntries", rows[0], err)
	}
}

func (w *worker) warm(r *row) { w.warmAndRead(w.around(r)) }

func (w *worker) warmAndRead(rows []*row) {
	err := w.cache(rows[0]).Warm(w.context(rows[0]), slices.Values(w.keys(rows)))
	if w.reclaim(); err != nil {
		w.failed("Warm", rows[0], err)
	}
	for _, r := range rows {
		w.getEntry(r)
	}
}

// judgeOne follows a call for one key.
func (w *worker) judgeOne(method string, r *row, began mono.Time, entry tiered.Entry[value], err error) {
	w.reclaim()
	c, counted := w.calls[r.tenant], w.pastLocal
	if w.judge(method, r, began, entry, err) && w.pastLocal == counted && entry.Source == 0 && c.used.Load() {
		w.pastLocal++
	}
	w.judgeBehind(method, r, c, entry, 1)
}

func (w *worker) judgeBehind(method string, r *row, c *call, entry tiered.Entry[value], keys int) {
	if !entry.Behind || entry.Value.Row != r.serial {
		return
	}
	seen := c.heard.get()
	if c.failed.Load() || keys > oneTrip || r.table.copies > 0 { // its first trip may not have been to the record
		seen = never
	}
	w.checker.checkBehind(&answer{row: r, instance: w.home.id, method: method, version: entry.Value.Version}, min(seen, mono.Now()))
}

// judge reports whether there was an answer.
func (w *worker) judge(method string, r *row, began mono.Time, entry tiered.Entry[value], err error) bool {
	v, notFound := entry.Value, err != nil && errors.Is(err, tiered.ErrNotFound)
	if err != nil && !notFound {
		w.failed(method, r, err)
		return false
	}
	w.reads[r.table.index]++
	if entry.Source > tiered.SourceLocal || r.table.admit == tiered.AdmitNone {
		w.pastLocal++
	}
	if !notFound && (v.Draft != 0 || v.Row != r.serial || v.Schema != w.home.schema || v.Version > r.version.Load()) {
		w.checker.wrong("%s of %s, which is row %d in schema %d, got %+v", method, r.key, r.serial, w.home.schema, v)
		return true
	}
	if !v.scribble() {
		w.checker.wrong("%s of %s got a value that another reader had changed", method, r.key)
	}
	w.checker.check(&answer{
		row: r, instance: w.home.id, method: method, version: v.Version, notFound: notFound, source: entry.Source,
		behind: entry.Behind, failed: w.calls[r.tenant].failed.Load(),
	}, began)
	if !notFound {
		w.judgeParts(method, r, began, &entry)
	}
	return true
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
