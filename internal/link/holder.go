package link

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
)

const (
	// A server is read often enough for a hold to pay when so many round trips begin within this time.
	busyTrips  = 8
	busyWithin = 16 * time.Millisecond
	// go-redis renews a connection's credentials, and retires it, only in its pool.
	holdFor = 250 * time.Millisecond
	// A hold must not keep the program's own commands waiting: a smaller pool has none, and a larger one is watched.
	smallestPool = 8
	watchPool    = 10 * time.Millisecond
)

var anyRate atomic.Int32

// HoldAtAnyRate is for fault tests, whose proxies make every server seem too idle for a hold.
func HoldAtAnyRate() (undo func()) {
	anyRate.Add(1)
	return func() { anyRate.Add(-1) }
}

// holder keeps one connection out of go-redis's pool for the reads of a busy server. The pool would spend a system call
// on checking it for each round trip, which is more than the probe of the primary costs.
type holder struct {
	link   *Link
	client *redis.Client

	idle    chan redis.Pipeliner // has the connection's pipeline while no trip does
	spoiled chan struct{}        // gets a token in its place, when a trip has failed

	holding   atomic.Bool
	trips     atomic.Uint32 // that went through the pool
	countedAt atomic.Int64  // a mono.Time
}

func newHolder(l *Link, client *redis.Client) *holder {
	return &holder{link: l, client: client, idle: make(chan redis.Pipeliner, 1), spoiled: make(chan struct{}, 1)}
}

// take never waits. Unless it returns nil, giveBack must follow.
func (h *holder) take() redis.Pipeliner {
	select {
	case pipe := <-h.idle:
		return pipe
	default:
	}
	if !h.holding.Load() && h.trips.Add(1)%busyTrips == 0 {
		now := mono.Now()
		busy := now.Sub(mono.Time(h.countedAt.Swap(int64(now)))) < busyWithin || anyRate.Load() > 0
		if busy && h.holding.CompareAndSwap(false, true) {
			h.link.tasks.Go(h.hold)
		}
	}
	return nil
}

func (h *holder) giveBack(pipe redis.Pipeliner, sound bool) {
	if sound {
		h.idle <- pipe
	} else {
		h.spoiled <- struct{}{}
	}
}

// hold is one term. It lasts that long whatever happens, so that a server in trouble is not dialed again and again.
func (h *holder) hold(closing context.Context) {
	term, cancel := context.WithTimeout(closing, holdFor)
	defer cancel()
	if h.poolHasPlenty() && Guard(func() error { h.lend(term); return nil }) != nil {
		return // for good: a hook that panics in this handshake costs the pool a connection
	}
	<-term.Done()
	h.holding.Store(false)
}

// poolHasPlenty reports whether half of the pool would still be left to the program's own commands. Under MaxActiveConns
// those fail at once for want of a connection, so none can be spared.
func (h *holder) poolHasPlenty() bool {
	opts := h.client.Options()
	return opts.MaxActiveConns == 0 && opts.PoolSize >= smallestPool && inUse(h.client) < opts.PoolSize/2
}

func inUse(client *redis.Client) int {
	stats := client.PoolStats()
	return int(stats.TotalConns) - int(stats.IdleConns)
}

// lend tries the connection first, so that no reader waits for a dial, or on a connection that a failover left behind.
func (h *holder) lend(term context.Context) {
	conn := h.client.Conn()
	defer conn.Close()
	pipe := conn.Pipeline()
	pipe.Del(term, h.link.opts.ProbeKey)
	if _, err := pipe.Exec(term); err != nil {
		return
	}
	h.idle <- pipe
	for inUse(h.client) < h.client.Options().PoolSize && len(h.spoiled) == 0 && tasks.Sleep(term, watchPool) {
	}
	select {
	case <-h.spoiled:
	case <-h.idle:
	}
}
