package pgcdc

import (
	"errors"
	"log/slog"
	"sync"
	"time"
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
	// Err is what is wrong now, with PostgreSQL, Redis or the set-up.
	Err error
	// Unmapped counts the times that a change could not be mapped to keys, and was answered with a clear.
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
	faults
)

var faultMessages = [faults]string{
	postgresFault: "cannot follow the log; trying again",
	redisFault:    "Redis has not confirmed a batch, so the slot waits",
	receiptFault:  "Redis has not confirmed the follower's receipts, so the slot waits",
	setupFault:    "the database no longer fits the rules, so changes may be missed",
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
	stats.Err = errors.Join(s.errs[:]...)
	return stats
}

func (s *status) began(b *batch) {
	s.update(func(*Stats) { s.oldest = b.oldest })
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
	s.report(postgresFault, nil)
	var was Stats
	s.update(func(stats *Stats) {
		was, stats.Active, stats.Standby = *stats, active, !active
		s.oldest, s.errs[redisFault], s.errs[receiptFault] = time.Time{}, nil, nil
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
