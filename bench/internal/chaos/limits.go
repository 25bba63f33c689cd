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
	WriteUndone, WriterDied, PrimaryCutOff, FenceLost, FenceUnreachable, FenceExpired, WithinReplicaLag, OriginBehind, Overloaded,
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
	sameAnswer := func(version int64) bool { return version == a.version || a.notFound && r.changes[version].gone }
	// The old value may have been put there after the write: by a load from the replica, or by a slow Set.
	for _, load := range r.late {
		if sameAnswer(load.version) && load.at > w.sent.get() {
			if limit := c.excuseLoad(a, began, w, load); limit != "" {
				return limit
			}
		}
	}
	for version, change := range r.changes[:a.version+1] {
		if set := change.write; set.kind == storing && sameAnswer(int64(version)) {
			landed := set.returned.get()
			if set.deferred() {
				landed = landed.Add(writeTimeout)
			}
			if limit := c.excuseFence(r, began, w, landed); limit != "" {
				return limit
			}
		}
	}
	return c.excuseLoss(r, began, w)
}

func (c *checker) excuseLoad(a *answer, began mono.Time, w *write, load lateLoad) Limit {
	unhinted, here := a.row.table.routing == replicaOnly, load.instance == a.instance
	switch {
	case unhinted && here && a.source == tiered.SourceOrigin && (a.behind || a.notFound || !w.fenced()) &&
		began < load.at.Add(loadTimeout).Add(writeTimeout):
		return OriginBehind
	case unhinted && !w.fenced() && began < load.at.Add(a.row.table.shortLife(load.at.Sub(w.sent.get()))).Add(redisTimeout): // a round trip, for the error in clocks
		return WithinReplicaLag
	// An instance knows of its own writes without Redis, and must ask for the primary.
	case here && (unhinted || w.instance != a.instance) && a.source != tiered.SourceRedis &&
		began < load.at.Add(maxStaleness) && (c.withoutRedis(load) || a.failed && a.source != tiered.SourceLocal):
		return FenceUnreachable
	}
	return c.excuseFence(a.row, began, w, load.at)
}

// excuseFence says why w's fence may have been gone when an older value came, if it may.
func (c *checker) excuseFence(r *row, began mono.Time, w *write, came mono.Time) Limit {
	switch sent := w.sent.get(); {
	case came < sent || began > came.Add(r.table.life()):
	case came > sent.Add(fenceTTL):
		return FenceExpired
	case slices.ContainsFunc(c.windows, func(l window) bool { return l.limit == FenceLost && l.overlaps(sent, came) && l.covers(r) }):
		return FenceLost
	}
	return ""
}

// withoutRedis reports whether the read that started a load could not see the record: Redis failed it, or was skipped
// for ModeBypass. A deferred write is no reason.
func (c *checker) withoutRedis(load lateLoad) bool {
	return load.failed || slices.ContainsFunc(c.windows, func(w window) bool {
		return w.limit == FenceUnreachable && w.instance == load.instance && w.overlaps(load.since, load.at)
	})
}
