package chaos

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/nearcache/nearcache/tiered"
)

const (
	// After each action a worker polls a few busy rows, so that the instant at which a copy goes stale is seen.
	polledRows = 4
	redisPolls = 7
	maxBatch   = 24
)

var deck = deal([]action[func(*worker, *row)]{
	{30, (*worker).get},
	{30, (*worker).getOrLoad},
	{15, (*worker).getOrLoadWithRequest},
	{40, (*worker).getEntry},
	{20, (*worker).getMany},
	{10, (*worker).getEntries},
	{30, (*worker).getAtLeast},
	{5, (*worker).warm},
	{10, (*worker).getImpatiently},

	{70, writing((*worker).invalidate)},
	{40, writing((*worker).update)},
	{50, writing((*worker).delete)},
	{70, writing((*worker).set)},
	{30, writing((*worker).markDeleted)},
	{45, writing((*worker).invalidateMany)},
	{30, writing((*worker).deleteMany)},
	{10, writing((*worker).setMany)},
	{15, writing((*worker).transact)},
	{5, writing((*worker).markDeletedMany)},
	{5, waiting((*worker).bump)},
	{1, waiting((*worker).clearOrDropTenant)},
})

// worker is one goroutine's stream of calls on one instance.
type worker struct {
	*round
	home   *instance
	rng    *rand.Rand
	calls  []*call // by tenant
	lender *lender // nil unless it scribbles
	calm   bool    // no fault is left, so no error is expected

	reads                         []int64 // by table
	pastLocal, writes, writeCalls int64
}

func (r *round) newWorker(home *instance, rng *rand.Rand, scribbles bool) *worker {
	w := &worker{round: r, home: home, rng: rng, reads: make([]int64, len(r.origin.tables))}
	if scribbles {
		w.lender = newLender()
	}
	for tenant := range tenants {
		w.calls = append(w.calls, newCall(tenant))
	}
	return w
}

func (w *worker) run(ctx context.Context) {
	defer w.checker.record(w.addCounts)
	for ctx.Err() == nil {
		deck[w.rng.IntN(len(deck))](w, w.target(3))
		for range polledRows {
			w.poll(w.target(8), w.Polls)
		}
		time.Sleep(w.Rest)
	}
}

// poll reads a row over and over, for as long as the local tier answers.
func (w *worker) poll(r *row, times int) {
	w.get(r)
	if r.table.cold && w.home.replicas != nil {
		w.pollReplicas(r)
	}
	if !r.table.keepsCopies() {
		return
	}
	for c, left := w.call(r), times; left > 0 && c == w.call(r); left-- {
		w.get(r)
	}
}

// pollReplicas reads in batches, which soon ask for a new beacon: in this mix of writes a ticket does not last long.
func (w *worker) pollReplicas(r *row) {
	rows := w.around(r)
	for range redisPolls {
		w.readEntries(rows)
	}
}

// sweep reads every row once.
func (w *worker) sweep() {
	defer w.checker.record(w.addCounts)
	w.calm = true
	for _, t := range w.origin.tables {
		for _, rows := range t.rows {
			for chunk := range slices.Chunk(rows, 256) {
				w.readMany(chunk)
			}
		}
	}
}

func (w *worker) addCounts(f *Findings) {
	for i, t := range w.origin.tables {
		f.countReads(t, w.reads[i])
	}
	f.PastLocal += w.pastLocal
	f.Writes += w.writes
	f.WriteCalls += w.writeCalls
}

// target often chooses a row that is being loaded or has just been written, since races seldom happen by chance.
func (w *worker) target(skew int) *row {
	switch w.rng.IntN(6) {
	case 0:
		return w.origin.loading.Load()
	case 1:
		return w.origin.written.Load()
	}
	return pick(w.rng, w.pickRows(), skew)
}

// pickRows chooses a table and a tenant.
func (w *worker) pickRows() []*row {
	t := w.origin.tables[w.rng.IntN(len(w.origin.tables))]
	return t.rows[w.rng.IntN(len(t.rows))]
}

// around returns r and a few other rows of its table and tenant.
func (w *worker) around(r *row) []*row { return around(w.rng, r, r.table.rows[r.tenant], maxBatch) }

// call returns one that no load has seen.
func (w *worker) call(r *row) *call {
	if w.calls[r.tenant].used.Load() {
		w.calls[r.tenant] = newCall(r.tenant)
	}
	return w.calls[r.tenant]
}

func (w *worker) cache(r *row) *tiered.Cache[string, value] { return w.home.caches[r.table.index] }
