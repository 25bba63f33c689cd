package load

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/nearcache/nearcache/bench/internal/origin"
	"github.com/nearcache/nearcache/bench/internal/way"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/tiered"
)

// readsPerTurn is a few hundred microseconds of local hits.
const readsPerTurn = 1024

// Worker makes one request at a time.
type Worker struct {
	Run      *Run
	Rand     *rand.Rand
	Instance int   // where its requests go
	Request  int64 // the current request's place among all workers', if Config.Requests is set

	source    rand.PCG
	due       mono.Time // when the current request should have begun; zero if at once
	latency   *hdrhistogram.Histogram
	requests  int64
	reads     int64
	sinceTurn int
	_         [64]byte // workers must not share a cache line
}

func newLatency() *hdrhistogram.Histogram { return hdrhistogram.New(1, int64(time.Hour), 2) }

func newWorker(r *Run, instance int, stream uint64) *Worker {
	w := &Worker{Run: r, Instance: instance, source: *rand.NewPCG(r.Config.Seed, stream), latency: newLatency()}
	w.Rand = rand.New(&w.source)
	return w
}

func (w *Worker) work(s *schedule, plan *Plan) {
	for {
		var ok bool
		if w.Request, w.due, ok = s.next(); !ok {
			return
		}
		if w.requests++; w.Rand.Float64() < w.Run.Config.WriteShare {
			plan.Write(w)
		} else {
			plan.Read(w)
		}
		if w.sinceTurn >= readsPerTurn {
			w.sinceTurn = 0
			s.turns.wait()
		}
	}
}

// Read reads a row on the worker's instance.
func (w *Worker) Read(ctx context.Context, row *origin.Row) { w.ReadOn(ctx, w.Instance, row) }

// ReadOn times and judges one read, and reports whether it was stale.
func (w *Worker) ReadOn(ctx context.Context, instance int, row *origin.Row) (stale bool) {
	cache := w.Run.Instances[instance]
	began := mono.Now()
	value, err := cache.Get(ctx, row.Key)
	return w.record(began, 1, err) && w.Run.judge.Check(instance, row, value, began)
}

// ReadMany times one call for distinct rows, and judges each.
func (w *Worker) ReadMany(ctx context.Context, rows []*origin.Row) {
	keys := Keys(rows)
	began := mono.Now()
	values, err := w.Run.Instances[w.Instance].GetMany(ctx, keys)
	if w.record(began, len(rows), err) {
		for _, row := range rows {
			w.Run.judge.Check(w.Instance, row, values[row.Key], began)
		}
	}
}

// record reports whether the call gave an answer.
func (w *Worker) record(began mono.Time, reads int, err error) bool {
	// Counting from when a request was due charges a stall to every request that it held up.
	_ = w.latency.RecordValue(int64(min(mono.Now().Sub(cmp.Or(w.due, began)), time.Hour)))
	w.due, w.sinceTurn = 0, w.sinceTurn+reads
	if err != nil && !errors.Is(err, tiered.ErrNotFound) {
		w.Run.failed("a read failed", err)
		return false
	}
	w.reads += int64(reads)
	return true
}

// Write commits rows, and invalidates them on an instance. change needs no Versions.
func (r *Run) Write(ctx context.Context, instance int, change way.Change, rows ...*origin.Row) {
	r.writes.Add(1)
	err := origin.Write(instance, rows, func(versions map[string]int64) error {
		change.Versions = versions
		return r.Instances[instance].Invalidate(ctx, change)
	})
	if err != nil {
		r.failed("a write failed", err)
	}
}

// Keys returns the rows' keys.
func Keys(rows []*origin.Row) []string {
	keys := make([]string, len(rows))
	for i, row := range rows {
		keys[i] = row.Key
	}
	return keys
}
