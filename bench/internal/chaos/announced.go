package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/tiered"
)

// update is an announced write. Only a strict cache says what Redis has confirmed. In the others an empty outbox shows that.
func (w *worker) update(r *row) {
	record, gone := &write{name: "Update", kind: versioned, instance: w.home.id}, w.sometimesGone()
	if gone || !r.table.versioned {
		record.kind = unversioned
	}
	record.sent.set(mono.Now())
	err := w.cache(r).Update(w.context(r), w.key(r), func(context.Context) (int64, error) {
		if w.home.outboxEmpty() {
			record.announced.set(mono.Now())
		}
		w.origin.written.Store(r)
		time.Sleep(between(w.rng, 0, 2*time.Millisecond)) // for reads to find the old row under the intent
		version := r.commit(record, gone)
		record.committed.set(mono.Now())
		if record.kind == unversioned {
			return 0, nil
		}
		return version, nil
	})
	if w.reclaim(); err == nil && !r.table.strict && !w.home.outboxEmpty() {
		err = tiered.ErrDeferred
	}
	w.home.returned(record, r.key, err)
	w.checker.record(record.countAnnounced)
	w.writeCalls++
	w.writes++
	w.getEntry(r)
}

func (w *write) countAnnounced(f *Findings) {
	if w.announced.get() != never {
		f.Announced++
	}
}

// dieAfterCommit has an instance announce writes to rows of every table, and die once it has committed them.
func (r *round) dieAfterCommit(ctx context.Context, rng *rand.Rand, in *instance, stopWork func()) error {
	stopWork()
	record := &write{name: "Prepare", kind: unversioned, instance: in.id}
	held, tx := in.client.Begin(newCall(0).ctx)
	defer tx.Discard()
	var rows []*row
	var err error
	for _, t := range r.origin.tables {
		one := pick(rng, t.rows[0], 2)
		rows, err = append(rows, one), errors.Join(err, in.caches[t.index].Delete(held, one.name))
	}
	record.sent.set(mono.Now())
	if tx.Prepare(held) != nil { // a commit would now be a write that nobody invalidates
		return errors.Join(err, in.shutdown(ctx, 0))
	}
	record.announced.set(mono.Now())
	linger(ctx, rng)
	in.reach.ended.set(mono.Now())
	in.proxy.Close()
	for _, one := range rows {
		one.commit(record, false)
	}
	record.committed.set(mono.Now())
	r.checker.record(record.countAnnounced)
	return errors.Join(err, in.shutdown(ctx, 0))
}

// bindsFromCommit reports whether w's announcement forbids a read to miss it, whatever became of its writer.
func (w *write) bindsFromCommit(a *answer, began mono.Time) bool {
	return w.announced.get() != never && w.committed.get().Add(max(maxStaleness, a.cache().bound(w))) < began
}

// announcementLost reports whether Redis may have lost w's intent by the time of a read.
func (c *checker) announcementLost(r *row, w *write, began mono.Time) bool {
	return c.fenceLost(r, w.sent.get(), began) || slices.ContainsFunc(c.losses, func(l *loss) bool {
		return l.from <= w.announced.get() && w.sent.get() <= l.to && (l.covers(r) || r.table.copies > 0)
	})
}

// excuseUnderIntent is for a write of which Redis may hold only the intent. That sets no floor, so what a replica of the origin
// gives is short-lived.
func (c *checker) excuseUnderIntent(a *answer, began mono.Time, w *write) Limit {
	r := a.row
	if c.announcementLost(r, w, began) {
		return AnnouncementLost
	}
	unfenced := w.confirmed.get() > began || len(c.lossesAround(w, began)) > 0
	if unfenced && slices.ContainsFunc(r.late, func(load lateLoad) bool {
		heedless := r.table.routing == replicaOnly || load.page != nil
		return heedless && a.is(load.version) && began < max(load.at, a.built).Add(maxStaleness+redisTimeout)
	}) {
		return WithinReplicaLag
	}
	return ""
}
