package chaos

import (
	"slices"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/tiered"
)

// Limit names an exception to the promise that the docs state.
type Limit string

// The limits, as docs/chaos.md defines them.
const (
	WriteUndone      Limit = "write_undone"
	WriterDied       Limit = "writer_died"
	AnnouncementLost Limit = "announcement_lost"
	PrimaryCutOff    Limit = "primary_cut_off"
	FenceLost        Limit = "fence_lost"
	FenceUnreachable Limit = "fence_unreachable"
	FenceExpired     Limit = "fence_expired"
	WithinReplicaLag Limit = "within_replica_lag"
	OriginBehind     Limit = "origin_behind"
	Overloaded       Limit = "overloaded"

	// These are of sessions that are missing.
	SessionEvicted Limit = "session_evicted"
	SessionFlushed Limit = "session_flushed"
	SessionUndone  Limit = "session_undone"
	SessionCleared Limit = "session_cleared"
	BumpLandedLate Limit = "bump_landed_late"
)

var limits = []Limit{
	WriteUndone, WriterDied, AnnouncementLost, PrimaryCutOff, FenceLost, FenceUnreachable, FenceExpired, WithinReplicaLag, OriginBehind, Overloaded,
	SessionEvicted, SessionFlushed, SessionUndone, SessionCleared, BumpLandedLate,
}

// window is a time in which a fault put some rows under a limit: FenceLost, or for one instance FenceUnreachable.
// WriteUndone only tells the counter's ledger of a loss.
type window struct {
	limit    Limit
	from, to mono.Time
	covers   func(*row) bool
	evicted  map[string]bool // the keys, without hash tags; nil if all of a shard is gone
	instance int
}

func (w *window) overlaps(from, to mono.Time) bool { return w.from <= to && from <= w.to }

// takes reports whether a window of FenceLost may have taken a key.
func (w *window) takes(key string) bool { return w.evicted == nil || w.evicted[key] }

// excuseAll returns the limit that a read falls under, or else a write that it had no excuse to miss.
func (c *checker) excuseAll(a *answer, began mono.Time, missed []*write) (limit Limit, unexcused *write) {
	for _, w := range slices.Backward(missed) {
		if limit = c.excuse(a, began, w); limit == "" {
			return "", w
		}
	}
	return limit, nil
}

func (c *checker) excuse(a *answer, began mono.Time, w *write) Limit {
	r := a.row
	excuseLoad := c.excuseLoad
	if a.within != nil {
		excuseLoad = c.excusePartsLoad
	}
	// The old value may have been put there after the write: by a load from the replica, or by a slow Set.
	for _, load := range r.late {
		if a.is(load.version) && load.at > w.sent.get() && a.named == (load.page != nil) {
			if limit := excuseLoad(a, began, w, load); limit != "" {
				return limit
			}
		}
	}
	for version, change := range r.changes[:a.version+1] {
		if set := change.write; set.kind == storing && !a.named && a.is(int64(version)) {
			landed := set.returned.get()
			if set.deferred() {
				landed = landed.Add(writeTimeout)
			}
			if limit := c.excuseFence(a, began, w, landed); limit != "" {
				return limit
			}
		}
	}
	// Without the tombstone, nothing shows that a write came between a page's query and DependsOn.
	if a.named && a.shortLived(began) && c.fenceLost(r, w.sent.get(), a.built.Add(loadTimeout)) {
		return FenceLost
	}
	if w.bindsFromCommit(a, began) {
		// While its intent stands, neither the loss of the write itself nor its writer's death is an excuse.
		if limit := c.excuseUnderIntent(a, began, w); limit != AnnouncementLost || !w.binds(a, began) {
			return limit
		}
	}
	return c.excuseLoss(a, began, w)
}

func (c *checker) excuseLoad(a *answer, began mono.Time, w *write, load lateLoad) Limit {
	unhinted, here := a.row.table.routing == replicaOnly, load.instance == a.instance
	switch {
	case unhinted && here && a.source == tiered.SourceOrigin && (a.behind || a.notFound || !w.fenced()) &&
		began < load.at.Add(loadTimeout).Add(writeTimeout):
		return OriginBehind
	case unhinted && !w.fenced() && load.lives(a.row.table, w, began):
		return WithinReplicaLag
	// An instance knows of its own writes without Redis, and must ask for the primary.
	case here && (unhinted || w.instance != a.instance) && a.source != tiered.SourceRedis &&
		began < load.at.Add(maxStaleness) && (c.withoutRedis(load) || a.failed && a.source != tiered.SourceLocal):
		return FenceUnreachable
	}
	return c.excuseFence(a, began, w, load.at)
}

// excusePartsLoad is excuseLoad for a part of a derived value, which any instance may serve while it is short-lived.
func (c *checker) excusePartsLoad(a *answer, began mono.Time, w *write, load lateLoad) Limit {
	unhinted := a.row.table.routing == replicaOnly
	switch {
	case a.named && load.lives(load.page, w, began), !a.named && unhinted && !w.fenced() && load.lives(a.row.table, w, began):
		return WithinReplicaLag
	case a.named || !a.shortLived(began):
	case unhinted && (a.behind || a.notFound || !w.fenced()):
		return OriginBehind
	case a.failed || c.withoutRedis(load):
		return FenceUnreachable
	}
	return c.excuseFence(a, began, w, load.at)
}

// shortLived reports whether a value that is built on a doubtful part may still be served. This and lives allow a round
// trip for the error in clocks.
func (a *answer) shortLived(began mono.Time) bool {
	return began < a.built.Add(maxStaleness+redisTimeout)
}

// lives reports whether what a cache loaded after a write with no version may still be served.
func (l lateLoad) lives(in *table, w *write, began mono.Time) bool {
	return began < l.at.Add(in.shortLife(l.at.Sub(w.sent.get()))+redisTimeout)
}

// excuseFence says why w's fence may have been gone when an older value came, if it may.
func (c *checker) excuseFence(a *answer, began mono.Time, w *write, came mono.Time) Limit {
	switch sent := w.sent.get(); {
	case came < sent || began > came.Add(a.life()):
	case came > sent.Add(fenceTTL):
		return FenceExpired
	case c.fenceLost(a.row, sent, came):
		return FenceLost
	}
	return ""
}

// fenceLost reports whether Redis may have lost a row's record or tokens between two times.
func (c *checker) fenceLost(r *row, from, to mono.Time) bool {
	return slices.ContainsFunc(c.windows, func(l window) bool { return l.limit == FenceLost && l.overlaps(from, to) && l.covers(r) })
}

// withoutRedis reports whether the read that started a load could not see the record: Redis failed it, or was skipped
// for ModeBypass. A deferred write is no reason.
func (c *checker) withoutRedis(load lateLoad) bool {
	return load.failed || slices.ContainsFunc(c.windows, func(w window) bool {
		return w.limit == FenceUnreachable && w.instance == load.instance && w.overlaps(load.since, load.at)
	})
}
