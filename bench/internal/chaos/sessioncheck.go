package chaos

import (
	"slices"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// The order of a session's writes:
//
//   - A call that returned before another was sent comes first. Two that overlap may come in either order.
//   - A call that fails may store its value, and counts as an erasure too, made before it returned.
//   - With Version, a Set never replaces a higher version, and stores nothing after one.

const (
	// clockError is how far Redis may misplace a call that has failed, since only clocks order it.
	clockError = 5 * time.Millisecond
	// shortestLife allows for the error in an instance's idea of Redis's clock.
	shortestLife = sessionTTL - maxStaleness
)

// precedes reports whether e must take effect before a call that was sent at a given time.
func (e effect) precedes(sent mono.Time) bool {
	if e.succeeded() {
		return e.ended.get() < sent
	}
	return e.ended.get().Add(clockError) < sent
}

// judge holds the reads that were kept against their sessions' histories. All else must have stopped.
func (s *sessions) judge(c *checker) {
	s.carts.judge(c)
	explained := map[*session]bool{}
	for i := range s.reads {
		r := &s.reads[i]
		judge := s.judgeValue
		if r.version == 0 {
			judge = s.judgeMiss
		}
		limit, missed := judge(c, r)
		switch {
		case missed.sessionCall != nil:
			c.found.Violations++
			if !explained[r.session] && len(c.found.Examples) < maxExamples {
				explained[r.session] = true
				c.found.addExample(c.explainSession(r, missed))
			}
		case limit != "":
			c.found.Limits[limit]++
		}
	}
}

// judgeValue checks that what was replaced or deleted stays gone. It returns the limit that the read falls under, if any,
// or a write that it had no excuse to miss.
func (s *sessions) judgeValue(c *checker, r *sessionRead) (limit Limit, missed effect) {
	history := r.sentBetween(r.began.Add(-r.table.life()-s.longest), r.ended)
	i := slices.IndexFunc(history, func(e effect) bool { return e.version == r.version })
	if i < 0 {
		c.wrong("%s of %s at %s got v%d, which was discarded or has long expired", r.method, r.key, c.stamp(r.began), r.version)
		return "", effect{}
	}
	set, reader := history[i], &answer{row: r.row, instance: r.instance}
	for _, e := range history {
		inTime, byVersion := set.precedes(e.sent.get()), r.table.versioned && e.version > set.version
		outranked := r.table.versioned && e.version < set.version && !e.erases
		if !inTime && !byVersion || outranked || !e.binds(reader, r.began) {
			continue
		}
		limit = c.excuseLoss(reader, r.began, &e.write)
		if limit == "" && !inTime { // only the floor kept it out
			limit = c.excuseFence(reader, r.began, &e.write, set.landedBy())
		}
		if limit == "" {
			return "", e
		}
	}
	return limit, effect{}
}

// landedBy is the latest that a call's commands can have reached Redis.
func (e effect) landedBy() mono.Time {
	if e.succeeded() {
		return e.ended.get()
	}
	return e.ended.get().Add(writeTimeout)
}

// judgeMiss checks that a value whose Set returned nil is there. Its results are those of judgeValue.
func (s *sessions) judgeMiss(c *checker, r *sessionRead) (limit Limit, missed effect) {
	history := r.sentBetween(r.began.Add(-sessionTTL-fenceTTL-2*s.longest), r.ended)
	set, found := r.lastStored(history)
	if !found {
		return "", effect{}
	}
	// Any write that set does not follow may have been the last.
	last := slices.DeleteFunc(slices.Clone(history), func(e effect) bool { return e.precedes(set.sent.get()) })
	if slices.ContainsFunc(last, func(e effect) bool { return r.explainsMiss(e, history) }) {
		return "", effect{}
	}
	for _, e := range last {
		if limit := c.excuseMiss(r, e, history); limit != "" {
			return limit, effect{}
		}
	}
	return "", set
}

// lastStored finds the latest Set that returned nil before the read began, and that no higher version can have refused.
func (r *sessionRead) lastStored(history []effect) (set effect, found bool) {
	for _, e := range slices.Backward(history) {
		if e.version != 0 && e.succeeded() && e.ended.get() < r.began && !r.outranked(e, history) {
			return e, true
		}
	}
	return effect{}, false
}

// outranked reports whether a higher version may have kept a Set from storing.
func (r *sessionRead) outranked(set effect, history []effect) bool {
	return r.table.versioned && slices.ContainsFunc(history, func(e effect) bool { return e.version > set.version && e.sent.get() < set.ended.get() })
}

// explainsMiss reports whether the read could rightly find nothing, had e been the last write.
func (r *sessionRead) explainsMiss(e effect, history []effect) bool {
	mayNotHaveStored := e.version == 0 || e.ended.get() > r.began || r.outranked(e, history)
	return e.erases && mayNotHaveStored || !e.succeeded() || e.sent.get().Add(shortestLife) < r.ended
}

// excuseMiss says how Redis may have lost the value of set by the end of a read, if it may.
func (c *checker) excuseMiss(r *sessionRead, set effect, history []effect) Limit {
	sent := set.sent.get()
	// Resharding parts a record from the tokens that it was stamped with, which may then be on any shard.
	parted := slices.ContainsFunc(c.events, func(e event) bool {
		return strings.HasPrefix(e.what, resharding) && e.from < r.ended && sent < e.to.Add(writeTimeout)
	})
	for _, w := range c.windows {
		switch {
		case w.limit != FenceLost || !w.overlaps(sent, r.ended) || !w.covers(r.row) && !parted:
		case w.evicted == nil:
			return SessionFlushed
		case w.takes(r.key) || slices.ContainsFunc(r.tokens, w.takes):
			return SessionEvicted
		}
	}
	for _, l := range c.losses {
		switch {
		case l.from > r.ended:
		case (l.holds(r.row) || parted) && l.from < set.ended.get() && sent < l.to:
			return SessionUndone
		case sent < c.clearedBy(l):
			return SessionCleared
		}
	}
	if slices.ContainsFunc(history, func(e effect) bool { return e.bumps && sent < c.bumpLandedBy(e) }) {
		return BumpLandedLate
	}
	return ""
}

// clearedBy is when the caches have been cleared for a loss, or zero if it gives no cause for that. A restore does, and a
// failover around the time that a sender ended.
func (c *checker) clearedBy(l *loss) (by mono.Time) {
	cause := l.restore
	for id, sender := range c.reaches {
		ended := sender.ended.get()
		cause = cause || ended < l.to && l.from < ended.Add(shutdownTime)
		by = max(by, min(c.repairDue(l, id), ended.Add(shutdownTime)))
	}
	if !cause {
		return 0
	}
	return by
}

// bumpLandedBy is when a bump that was deferred, or lost and repeated, has replaced its token for the last time. A token
// does not say which values are newer than the call, so the bump takes them all.
func (c *checker) bumpLandedBy(bump effect) mono.Time {
	gone := c.reaches[bump.instance].ended.get().Add(shutdownTime)
	landed := min(bump.confirmed.get(), gone)
	for _, l := range c.losses {
		if l.from < landed && bump.sent.get() < l.to {
			landed = max(landed, min(c.repairDue(l, bump.instance), gone))
		}
	}
	return landed
}
