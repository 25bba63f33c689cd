package pgcdc

import (
	"time"

	"github.com/jackc/pglogrepl"
)

// point is a place in the log, which may be inside a large transaction.
type point struct {
	position pglogrepl.LSN // the last one between transactions
	changes  int           // since then
}

// after is the point at the end of a batch that began at p.
func (p point) after(b *batch) point {
	if b.position > p.position {
		return point{position: b.position}
	}
	return point{p.position, p.changes + b.changes}
}

// progress tells a follower that gets somewhere from one that only keeps busy. It outlasts streams, so reading the same
// stretch of the log again does not count. The lock of status guards it.
type progress struct {
	furthest point
	waiting  time.Time // since when work has waited while furthest stood still; zero if none waits
}

// expect notes that there is work to do.
func (p *progress) expect() {
	if p.waiting.IsZero() {
		p.waiting = time.Now()
	}
}

func (p *progress) rest() { p.waiting = time.Time{} }

func (p *progress) stalled(patience time.Duration) bool {
	return !p.waiting.IsZero() && time.Since(p.waiting) > patience
}

// reach notes that everything before at is done, in a log that lately ended at end. It reports whether the follower is
// past whatever stopped it before: it has finished a transaction that it never had, or none is left.
func (p *progress) reach(at point, end pglogrepl.LSN) (recovered bool) {
	passed := at.position > p.furthest.position
	if passed || at.position == p.furthest.position && at.changes > p.furthest.changes {
		p.furthest = at
		p.rest()
	}
	return passed || at.position >= end
}

// rewind forgets what lies beyond the end of the log, as it may after a restore or a failover of PostgreSQL.
func (p *progress) rewind(end pglogrepl.LSN) {
	if end < p.furthest.position {
		p.furthest = point{}
	}
}
