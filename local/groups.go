package local

import (
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/value"
)

// recentGroups lets the copies of one cache or tenant share one list of marks.
type recentGroups [128]atomic.Pointer[[]keys.Mark]

// share returns a list like marks, and the heap that it has newly taken.
func (r *recentGroups) share(marks []keys.Mark) (shared *[]keys.Mark, bytes int64) {
	var hash uint64
	for _, m := range marks {
		hash = mix(hash ^ uint64(m))
	}
	cell := &r[hash%uint64(len(r))]
	shared = cell.Load()
	if shared != nil && slices.Equal(*shared, marks) {
		return shared, 0
	}
	shared = new(slices.Clone(marks))
	cell.Store(shared)
	return shared, int64(unsafe.Sizeof(marks)) + value.Allocation(8*int64(len(marks)))
}
