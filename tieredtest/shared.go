package tieredtest

import (
	"sync"
	"testing"
)

// sharedCopies holds every local copy that was ever shared: one that is changed and then dropped has done its harm.
type sharedCopies struct {
	mu     sync.Mutex // guards copies
	copies []sharedCopy
}

type sharedCopy struct {
	cache, redisKey string
	intact          func() bool
}

func (s *sharedCopies) add(cache, redisKey string, intact func() bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.copies = append(s.copies, sharedCopy{cache, redisKey, intact})
}

// check reports the first changed copy of each cache.
func (s *sharedCopies) check(tb testing.TB) {
	s.mu.Lock()
	defer s.mu.Unlock()
	reported := map[string]bool{}
	for _, c := range s.copies {
		if !reported[c.cache] && !c.intact() {
			reported[c.cache] = true
			tb.Errorf("tieredtest: cache %q: the local copy of %q was changed, but callers share it: "+
				"copy a value before changing it, or leave CacheOptions.Shared out", c.cache, c.redisKey)
		}
	}
}
