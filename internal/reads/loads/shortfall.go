package loads

import (
	"sync"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

// Shortfall is a load whose version stayed below its key's floor. T is what it gave.
type Shortfall[T any] struct {
	Floor    remote.Floor
	Lease    Lease // that it ran under; zero without Redis
	LoadedAt mono.Time
	Result   *T
}

// Shortfalls remembers the keys whose origin does not reach their floor: a write gave a version that is too high, or a
// replica is far behind. Redis stores nothing for such a key, so each of its reads would wait, and load several times.
//
// A read that is given a remembered result has seen the lease that the load ran under, so no write has come since. It
// might as well have joined that load.
type Shortfalls[T any] struct {
	every, memory time.Duration

	mu   sync.Mutex // guards keys, and all that they hold
	keys map[string]*shortKey[T]
}

type shortKey[T any] struct {
	Shortfall[T]
	loads allowance
}

// NewShortfalls allows a key a few loads at once, and then one in every interval. It remembers a floor for memory.
func NewShortfalls[T any](every, memory time.Duration) *Shortfalls[T] {
	return &Shortfalls[T]{every: every, memory: memory, keys: map[string]*shortKey[T]{}}
}

// Note takes a key's latest shortfall. Its result is held for one interval.
func (s *Shortfalls[T]) Note(key string, latest Shortfall[T]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	known := s.find(key, latest.Floor, latest.LoadedAt)
	if known == nil {
		known = new(shortKey[T])
		makeRoom(s.keys)
		s.keys[key] = known
	}
	if latest.LoadedAt <= known.LoadedAt {
		return
	}
	known.Shortfall = latest
	loadedAt := latest.LoadedAt
	time.AfterFunc(s.every, func() { s.release(known, loadedAt) })
}

// release lets go of a result that may be large, unless a later one has taken its place.
func (s *Shortfalls[T]) release(known *shortKey[T], loadedAt mono.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if known.LoadedAt == loadedAt {
		known.Result = nil
	}
}

func (s *Shortfalls[T]) find(key string, floor remote.Floor, now mono.Time) *shortKey[T] {
	known := s.keys[key]
	if known == nil || known.Floor != floor || !known.LoadedAt.Within(s.memory, now) {
		return nil
	}
	return known
}

// Has reports whether the origin is known to fall short of a key's floor, so that it is no use waiting for it.
func (s *Shortfalls[T]) Has(key string, floor remote.Floor, now mono.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.find(key, floor, now) != nil
}

// Recall returns the last result for a read that has seen floor and lease, or nil if the read is to load.
func (s *Shortfalls[T]) Recall(key string, floor remote.Floor, lease Lease, now mono.Time) *T {
	s.mu.Lock()
	defer s.mu.Unlock()
	known := s.find(key, floor, now)
	if known == nil || known.loads.take(s.every, now) {
		return nil
	}
	if lease.Nonce == "" || lease != known.Lease || !known.LoadedAt.Within(s.every, now) {
		return nil
	}
	return known.Result
}
