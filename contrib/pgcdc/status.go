package pgcdc

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
)

// Stats is a snapshot of a [Follower].
type Stats struct {
	// Active means that this follower holds the slot, and Standby that another does. Neither is set while it connects.
	Active, Standby bool
	// Lag is the age of the oldest commit that this follower has read and Redis has not confirmed.
	// It compares PostgreSQL's clock with this machine's.
	Lag time.Duration
	// LagBytes is how far this follower, or for a standby the slot, is behind the end of the log. RetainedBytes is how
	// much of the log the slot keeps on the server's disk. Both are read every two seconds, while PostgreSQL answers.
	LagBytes, RetainedBytes int64
	// Changes counts the row changes and truncations that Redis has confirmed, and Clears the caches cleared whole.
	Changes, Clears uint64
	// Err is what is wrong now, with PostgreSQL, Redis or the set-up. A follower that was cut off keeps that error until
	// it gets further than before, and one that has had work for a minute and got no further has an error too.
	Err error
	// Unmapped counts the times that a change could not be mapped to keys, or its write was refused, and it was answered
	// with a clear.
	Unmapped uint64
	// Replays counts the times that the follower read the log again, since Redis may have lost confirmed writes.
	Replays uint64
}

type fault int

const (
	postgresFault fault = iota
	redisFault
	receiptFault
	setupFault
	refusalFault
	faults
)

var faultMessages = [faults]string{
	postgresFault: "cannot follow the log; trying again",
	redisFault:    "Redis has not confirmed a batch, so the slot waits",
	receiptFault:  "Redis has not confirmed the follower's receipts, so the slot waits",
	setupFault:    "the database no longer fits the rules, so changes may be missed",
	refusalFault:  "a cache does not take its writes; other caches go on",
}

// logEvery is how often a lasting trouble is logged again.
const logEvery = time.Minute

// status keeps the Stats, and logs what an operator should know of them.
type status struct {
	log *slog.Logger

	mu      sync.Mutex // guards what follows
	stats   Stats
	oldest  time.Time // the commit that Lag is counted from
	errs    [faults]error
	nextLog map[string]time.Time

	progress   progress
	stallAfter time.Duration
}

// start and stop bracket a call of Run.
func (s *status) start(stallAfter time.Duration) {
	s.update(func(*Stats) { s.stallAfter = stallAfter })
}

func (s *status) stop() {
	s.disconnected()
	s.update(func(*Stats) { s.progress.rest() })
}

func (s *status) update(change func(*Stats)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.stats)
}

func (s *status) snapshot() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := s.stats
	if !s.oldest.IsZero() {
		stats.Lag = max(time.Since(s.oldest), 0)
	}
	stats.Err = errors.Join(errors.Join(s.errs[:]...), s.stall())
	return stats
}

// stall is worked out when it is asked for, so that it shows wherever the follower is stuck. The caller holds the lock.
func (s *status) stall() error {
	if s.stats.Standby || !s.progress.stalled(s.stallAfter) {
		return nil
	}
	return fmt.Errorf("no progress for %v, though there is work to do", time.Since(s.progress.waiting).Round(time.Second))
}

// measured notes what a look at the slot has found.
func (s *status) measured(lag, retained int64) {
	var stall error
	s.update(func(stats *Stats) {
		stats.LagBytes, stats.RetainedBytes = lag, retained
		if lag > 0 {
			s.progress.expect()
		} else {
			s.progress.rest()
		}
		stall = s.stall()
	})
	if stall != nil {
		s.warn("the follower gets no further in the log", "error", stall, "lag_bytes", lag)
	}
}

func (s *status) expect() { s.update(func(*Stats) { s.progress.expect() }) }

func (s *status) rewind(end pglogrepl.LSN) { s.update(func(*Stats) { s.progress.rewind(end) }) }

// reached is what ends a fault of PostgreSQL. A new connection does not: it may be cut off at the same place.
func (s *status) reached(at point, end pglogrepl.LSN) {
	var recovered bool
	s.update(func(*Stats) { recovered = s.progress.reach(at, end) })
	if recovered {
		s.report(postgresFault, nil)
	}
}

func (s *status) began(b *batch) {
	s.update(func(*Stats) {
		s.oldest = b.oldest
		s.progress.expect()
	})
}

func (s *status) finished(b *batch) {
	s.update(func(stats *Stats) { s.oldest, stats.Changes = time.Time{}, stats.Changes+uint64(b.changes) })
}

func (s *status) unmapped(r *rule, cause error) {
	s.update(func(stats *Stats) { stats.Unmapped++ })
	const message = "a change cannot be mapped to keys, so it clears the cache"
	if s.due(message + r.tableName() + "\x00" + r.cache.name) {
		s.log.Warn(message, "table", r.tableName(), "cache", r.cache.name, "error", cause)
	}
}

// connected notes which part this follower plays.
func (s *status) connected(active bool) {
	var was Stats
	s.update(func(stats *Stats) {
		was, stats.Active, stats.Standby = *stats, active, !active
		s.oldest, s.errs[redisFault], s.errs[receiptFault] = time.Time{}, nil, nil
		if !active {
			s.errs[refusalFault] = nil
			s.progress.rest()
		}
	})
	if active && !was.Active {
		s.log.Info("following the log")
	} else if !active && !was.Standby {
		s.log.Info("another follower holds the slot; waiting as a standby")
	}
}

func (s *status) disconnected() {
	s.update(func(stats *Stats) { stats.Active, stats.Standby = false, false })
}

// report notes that a fault has begun, goes on, or, with nil, is over.
func (s *status) report(f fault, err error) {
	var was error
	s.update(func(*Stats) { was, s.errs[f] = s.errs[f], err })
	if err != nil {
		s.warn(faultMessages[f], "error", err)
	} else if was != nil {
		s.log.Info("recovered", "from", was)
		s.update(func(*Stats) { delete(s.nextLog, faultMessages[f]) })
	}
}

func (s *status) warn(message string, args ...any) {
	if s.due(message) {
		s.log.Warn(message, args...)
	}
}

// due reports whether it is time to log a trouble again.
func (s *status) due(trouble string) (due bool) {
	s.update(func(*Stats) {
		if due = time.Now().After(s.nextLog[trouble]); due {
			s.nextLog[trouble] = time.Now().Add(logEvery)
		}
	})
	return due
}
