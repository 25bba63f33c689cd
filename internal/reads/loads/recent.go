package loads

import (
	"sync"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// recentMarks is how many marks Recent remembers at least. It holds twice as many at most.
const recentMarks = 4096

// Recent remembers when an instance heard its latest writes, so that a load can tell when Redis has lost one. Unlike
// the local tier's stripes it never takes one key for another, which in a busy service would put every load in doubt.
// The zero Recent is ready, and safe for concurrent use.
type Recent struct {
	mu           sync.Mutex // guards the maps
	newer, older map[keys.Mark]mono.Time
	watched      map[keys.Mark]mono.Time // zero until it is written
}

// Wrote takes a write to any cache, this instance's or another's.
func (r *Recent) Wrote(m keys.Mark, now mono.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.newer) >= recentMarks {
		clear(r.older)
		r.newer, r.older = r.older, r.newer
	}
	if r.newer == nil {
		r.newer = map[keys.Mark]mono.Time{}
	}
	r.newer[m] = now
	if _, ok := r.watched[m]; ok {
		r.watched[m] = now
	}
}

// Watch has the writes to marks remembered however many others follow. Only watching too many marks ends that.
func (r *Recent) Watch(marks ...keys.Mark) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.watched == nil {
		r.watched = map[keys.Mark]mono.Time{}
	}
	for _, m := range marks {
		if _, ok := r.watched[m]; !ok {
			makeRoom(r.watched)
			r.watched[m] = max(r.newer[m], r.older[m])
		}
	}
}

// Last is when any of marks was last written, or zero if none is remembered.
func (r *Recent) Last(marks ...keys.Mark) (last mono.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range marks {
		last = max(last, r.newer[m], r.older[m], r.watched[m])
	}
	return last
}
