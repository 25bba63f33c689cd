package loads

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/local"
)

const (
	// A key backs off from this many failures in a row: first for the shortest pause, and then twice as long each time.
	backOffFrom                 = 3
	shortestPause, longestPause = 10 * time.Millisecond, time.Second
	// Failures are in a row if no more than this lies between the end of a pause and the next.
	failureMemory = 10 * longestPause
)

// Failure is a key's last failed load.
type Failure struct {
	Err    error
	Ticket local.Ticket // of that load
	Asked  bool         // its loader chose the pause
	until  mono.Time
	inARow int
}

// Backoffs spares an origin the loads of keys that keep failing. The zero Backoffs is ready, and safe for concurrent use.
type Backoffs struct {
	size atomic.Int64 // len(keys), so that a healthy cache never locks

	mu   sync.Mutex // guards keys
	keys map[string]Failure
}

// Failed takes a failure, and the pause that its loader asked for if f.Asked is set.
func (b *Backoffs) Failed(key string, f Failure, pause time.Duration, now mono.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	last, known := b.keys[key]
	if !known {
		if b.keys == nil {
			b.keys = map[string]Failure{}
		}
		makeRoom(b.keys)
	} else if now < last.until.Add(failureMemory) {
		f.inARow = last.inARow
	}
	f.inARow++
	if f.inARow >= backOffFrom {
		pause = max(pause, min(shortestPause<<min(f.inARow-backOffFrom, 10), longestPause))
	}
	f.until = now.Add(pause)
	b.keys[key] = f
	b.size.Store(int64(len(b.keys)))
}

// Forget ends a key's pause and its row of failures.
func (b *Backoffs) Forget(key string) {
	if b.size.Load() == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.keys, key)
	b.size.Store(int64(len(b.keys)))
}

// Paused returns the failure that key is backing off from, if it is.
func (b *Backoffs) Paused(key string, now mono.Time) (_ Failure, paused bool) {
	if b.size.Load() == 0 {
		return Failure{}, false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	f := b.keys[key]
	return f, now < f.until
}
