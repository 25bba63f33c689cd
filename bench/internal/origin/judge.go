package origin

import (
	"fmt"
	"sync"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// write is one commit. The last of a row's writes made its current version.
type write struct {
	instance int
	returned mono.Time // when its invalidation returned nil; zero if it has not
}

// Write commits a new version of each row, and has an instance invalidate them. Only if that returns nil are later
// reads expected to see the write.
func Write(instance int, rows []*Row, invalidate func(versions map[string]int64) error) error {
	versions, places := make(map[string]int64, len(rows)), make([]int, len(rows))
	for i, row := range rows {
		row.mu.Lock()
		places[i], row.writes = len(row.writes), append(row.writes, write{instance: instance})
		versions[row.Key] = row.version.Add(1)
		row.mu.Unlock()
	}
	if err := invalidate(versions); err != nil {
		return err
	}
	returned := mono.Now()
	for i, row := range rows {
		row.mu.Lock()
		row.writes[places[i]].returned = returned
		row.mu.Unlock()
	}
	return nil
}

// missed looks for writes newer than version that had returned before a read began. It gives the age of the oldest,
// or zero, and says whether the reader's own instance made one.
func (r *Row) missed(version int64, instance int, began mono.Time) (age time.Duration, own bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	newer := min(int(r.version.Load()-version), len(r.writes))
	for _, w := range r.writes[len(r.writes)-newer:] {
		if w.returned != 0 && w.returned < began {
			age, own = max(age, began.Sub(w.returned)), own || w.instance == instance
		}
	}
	return age, own
}

// Promise is what a cache guarantees.
type Promise struct {
	Made  bool          // without one, stale reads are counted and are no violation
	Bound time.Duration // how stale a read may be, unless its own instance made the write
}

// Verdict is what a Judge has seen.
type Verdict struct {
	Violations int64
	Wrong      int64  // values that the origin never held for that key and tenant
	First      string // describes the first violation
}

// Judge checks reads. It is safe for concurrent use, and takes no lock for a read of the current version.
type Judge struct {
	origin  *Origin
	promise Promise

	mu      sync.Mutex // guards what follows
	verdict Verdict
	stale   int64
	oldest  time.Duration
}

// NewJudge holds reads of o to a promise.
func NewJudge(o *Origin, promise Promise) *Judge { return &Judge{origin: o, promise: promise} }

// Check judges what a read returned, and reports whether it was stale. began must be from before the read.
func (j *Judge) Check(instance int, row *Row, got Value, began mono.Time) (stale bool) {
	current := row.version.Load()
	genuine := got.Row == row.id && got.Version > 0 && got.Version <= current && len(got.Body) == len(j.origin.body)
	switch {
	case got.Version == current && (genuine || got == Value{}):
		return false
	case !genuine && (got != Value{} || row.alwaysExisted()):
		j.mu.Lock()
		defer j.mu.Unlock()
		j.verdict.Wrong++
		j.violate("instance %d read %.80q, which is row %d at version %d, and got row %d at version %d",
			instance, row.Key, row.id, current, got.Row, got.Version)
		return false
	}
	age, own := row.missed(got.Version, instance, began)
	if age == 0 {
		return false
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.stale, j.oldest = j.stale+1, max(j.oldest, age)
	if own {
		j.violate("instance %d read version %d of %.80q after its own newer write had returned", instance, got.Version, row.Key)
	} else if age > j.promise.Bound {
		j.violate("instance %d read version %d of %.80q %v after a newer write had returned; the bound is %v",
			instance, got.Version, row.Key, age, j.promise.Bound)
	}
	return true
}

func (r *Row) alwaysExisted() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.version.Load() > int64(len(r.writes))
}

func (j *Judge) violate(format string, args ...any) {
	if !j.promise.Made {
		return
	}
	if j.verdict.Violations++; j.verdict.First == "" {
		j.verdict.First = fmt.Sprintf(format, args...)
	}
}

// TakeStale returns the number of stale reads since the last call, and the oldest one's age.
func (j *Judge) TakeStale() (count int64, oldest time.Duration) {
	j.mu.Lock()
	defer j.mu.Unlock()
	count, oldest, j.stale, j.oldest = j.stale, j.oldest, 0, 0
	return count, oldest
}

// Verdict covers every read since NewJudge.
func (j *Judge) Verdict() Verdict {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.verdict
}
