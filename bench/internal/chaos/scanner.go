package chaos

import (
	"context"
	"time"

	"github.com/nearcache/nearcache/internal/run/tasks"
)

const (
	// One scan in so many is of any table. Those are mostly misses, which cost ten times what a Redis hit does.
	anyTableScans = 32
	// Without Redis a scan is only loads, which test little. So a scanner then leaves the processors to other instances.
	offlineRest = 50 * time.Millisecond
	// A scanner's polls are long, since each begins with a read that may miss.
	scannerPolls = 4000
	// pastLocalShare of a scanner's reads get past the local tier, however fast the machine is. With the workers' polls that
	// leaves over a fifth.
	pastLocalShare = 0.225
)

// runScanner only reads, in the ways that check the most answers for their cost. So the workers are left to write.
func (w *worker) runScanner(ctx context.Context) {
	defer w.checker.record(w.addCounts)
	for ctx.Err() == nil {
		var reads int64
		for _, n := range w.reads {
			reads += n
		}
		if float64(w.pastLocal) > pastLocalShare*float64(reads) {
			w.poll(w.target(8), scannerPolls)
		} else {
			w.scan(ctx)
		}
	}
}

// scan reads neighbouring rows in one call. Where that is cheap it reads them again and again, while Redis answers.
func (w *worker) scan(ctx context.Context) {
	rows := w.pickRows()
	if w.rng.IntN(anyTableScans) > 0 {
		for !rows[0].table.cheapToScan() {
			rows = w.pickRows()
		}
	}
	rows = rows[w.rng.IntN(len(rows)-w.Scan+1):][:w.Scan]
	for range 1 + w.Rescans {
		w.readEntries(rows)
		if !rows[0].table.cheapToScan() || ctx.Err() != nil {
			return
		}
		if !w.redisAnswered(rows[0]) {
			tasks.Sleep(ctx, offlineRest)
			return
		}
	}
}

// cheapToScan reports whether a batch read gets past the local tier each time, and then needs only its own records.
func (t *table) cheapToScan() bool { return !t.keepsCopies() && len(t.sources) == 0 }

// redisAnswered reports whether the last read for r's tenant had an answer from Redis.
func (w *worker) redisAnswered(r *row) bool {
	c := w.calls[r.tenant]
	return c.heard.get() != never && !c.failed.Load()
}
