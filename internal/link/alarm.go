package link

import (
	"sync"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// alarm is one timer for many waits, nearly all of which end before their time. Setting a timer can wake a thread, so
// a busy lane would pay more for one in each batch than for waking a batch too soon now and then.
type alarm struct {
	mu   sync.Mutex
	at   mono.Time
	rung chan struct{}
}

// by returns a channel that is closed at due, or sooner. It reads the clock itself: with the reading of a caller that was
// kept waiting, the timer would be late for all who share it.
func (a *alarm) by(due mono.Time) <-chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	if now := mono.Now(); a.at <= now || a.at > due {
		rung := make(chan struct{})
		a.at, a.rung = due, rung
		time.AfterFunc(due.Sub(now), func() { close(rung) })
	}
	return a.rung
}
