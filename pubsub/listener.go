package pubsub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/guard"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
)

const (
	beatsPerStaleness = 3
	longestBeatGap    = time.Minute
	worriedBeatGap    = 250 * time.Millisecond // while the last heartbeat has failed, or has not been heard

	subscribePatience = 2 * time.Second
	firstRetry        = 20 * time.Millisecond
	lastRetry         = 500 * time.Millisecond
	deniedRetry       = 5 * time.Second
)

// Events are a Listener's conclusions. Drop, Flush and Vouch are called in the order in which they hold.
type Events struct {
	// Drop gets what another sender published.
	Drop func(mark uint64)
	// Flush says that anything may have been missed. why is empty for the first position seen.
	Flush func(why string)
	// Vouch says that copies of any age may be served until then.
	Vouch func(until mono.Time)
	// Heard gets the time that another sender's message took.
	Heard func(delay time.Duration)
	// Fault gets a failed heartbeat or subscription.
	Fault func(error)
	// Lease says that the copies of strict caches may be served until then. It follows only a call of HoldLease.
	Lease func(until mono.Time)
	// Resigned gets why the lease was given up.
	Resigned func(error)
}

// Listener holds the subscription and runs the heartbeat.
type Listener struct {
	bus    *Bus
	events Events
	tasks  *tasks.Group
	kick   chan struct{} // asks for a heartbeat now
	holder *holder

	mu          sync.Mutex // guards what follows
	chain       chain
	settled     bool // subscribed, or forbidden to
	unsubscribe context.CancelFunc
	subscribed  bool
	route       route // as it was before the subscription was made
	fault       error
	unfit       error         // the last heartbeat's, if it found a server that cannot be used
	beatAt      mono.Time     // when that heartbeat began
	changed     chan struct{} // if not nil, closed when those who wait should look again
}

// route changes when a subscription may no longer be on the bus's primary. On Cluster it would still get every message,
// but publish.lua would not count it.
type route struct {
	refusals uint64
	shard    link.ShardID
}

func (b *Bus) route() route { return route{b.link.Refusals(), b.link.ShardOf(b.name)} }

func (r route) leftBehind(now route) bool {
	return r.refusals != now.refusals || r.shard != now.shard && r.shard != 0 && now.shard != 0
}

// Listen returns at once, and keeps trying while Redis is down.
func (b *Bus) Listen(events Events) *Listener {
	l := &Listener{bus: b, events: events, tasks: tasks.NewGroup(), kick: make(chan struct{}, 1), unsubscribe: func() {}}
	l.chain = chain{Events: events, maxStaleness: b.opts.MaxStaleness}
	l.holder = newHolder(l)
	l.tasks.Go(l.listen)
	l.tasks.Go(l.heartbeat)
	return l
}

// Close ends the subscription and the heartbeat, and gives up the lease.
func (l *Listener) Close() { l.tasks.Stop(subscribePatience) }

// Sync waits until the subscription stands, and everything published before the call has been heard or flushed.
// It also waits for a try at the lease, if one is wanted. It does not wait for a server that is found unfit.
func (l *Listener) Sync(ctx context.Context) error {
	since := mono.Now()
	l.beatNow()
	for {
		l.mu.Lock()
		synced := l.settled && l.chain.provenAt >= max(since, l.chain.subscribedAt) && l.holder.tried(since)
		changed, fault, unfit := l.nextChange(), cmp.Or(l.unfit, l.fault), l.unfit != nil && l.beatAt >= since
		l.mu.Unlock()
		if unfit {
			return fault
		} else if synced {
			return nil
		}
		select {
		case <-changed:
		case <-l.tasks.Context().Done():
			return context.Canceled
		case <-ctx.Done():
			if fault != nil {
				return fmt.Errorf("%w, after %w", ctx.Err(), fault)
			}
			return ctx.Err()
		}
	}
}

// nextChange needs l.mu.
func (l *Listener) nextChange() <-chan struct{} {
	if l.changed == nil {
		l.changed = make(chan struct{})
	}
	return l.changed
}

// await reports whether holds, which runs under the lock, became true before ctx ended.
func (l *Listener) await(ctx context.Context, holds func() bool) bool {
	for {
		l.mu.Lock()
		held, changed := holds(), l.nextChange()
		l.mu.Unlock()
		if held {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

func (l *Listener) beatNow() {
	select {
	case l.kick <- struct{}{}:
	default:
	}
}

// update runs change under the lock, and wakes those who wait.
func (l *Listener) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

func (l *Listener) failed(ctx context.Context, doing string, err error) {
	if ctx.Err() == nil {
		err = fmt.Errorf("%s: %w", doing, err)
		l.update(func() { l.fault = err })
		l.events.Fault(err)
	}
}

func (l *Listener) heartbeat(ctx context.Context) {
	usual := min(l.chain.maxStaleness/beatsPerStaleness, longestBeatGap)
	worried := min(usual, worriedBeatGap)
	for next := mono.Now().Add(worried); ; { // the first is normally asked for by the subscription
		select {
		case <-ctx.Done():
			return
		case <-l.kick:
		case <-time.After(mono.Until(next)):
		}
		at := mono.Now()
		next = at.Add(worried)
		p, err := l.bus.position(ctx)
		if err != nil {
			l.failed(ctx, "heartbeat", err)
			if errors.Is(err, link.ErrUnfit) {
				l.update(func() { l.unfit, l.beatAt = err, at })
			}
			continue
		}
		l.update(func() {
			l.unfit = nil
			// A primary has answered, so if another server has refused meanwhile, the subscription may be on that one.
			if l.chain.read(beat{p, at}, mono.Now()) || l.route.leftBehind(l.bus.route()) {
				l.unsubscribe()
			}
		})
		if p.held() {
			l.awaitBatch(ctx, p)
		}
		l.update(func() {
			if l.chain.provenAt == at {
				next, l.fault = at.Add(usual), nil
			}
		})
	}
}

// awaitBatch waits for a message that is held, and publishes it if its sender does not.
func (l *Listener) awaitBatch(ctx context.Context, p position) {
	waiting, cancel := context.WithTimeout(ctx, l.bus.longestHold())
	defer cancel()
	if !l.await(waiting, func() bool { return l.chain.has(p) }) && ctx.Err() == nil {
		l.bus.release(ctx, false)
	}
}

func (l *Listener) listen(ctx context.Context) {
	for retry := firstRetry; ; retry = min(2*retry, lastRetry) {
		session, unsubscribe := context.WithCancel(ctx)
		l.update(func() { l.unsubscribe, l.route = unsubscribe, l.bus.route() })
		subscribed, err := l.session(session)
		denied := redis.IsPermissionError(err)
		l.update(func() { l.settled, l.subscribed = denied, false })
		switch {
		case denied:
			l.bus.opts.Denied(l.bus.name, err)
			l.beatNow()
			retry = deniedRetry
		case subscribed:
			retry = firstRetry
			fallthrough
		default:
			l.failed(session, "subscription", err)
		}
		unsubscribe()
		if !tasks.Sleep(ctx, retry) {
			return
		}
	}
}

// session is one subscription, until it breaks. Each starts afresh, so that it finds the current primary.
func (l *Listener) session(ctx context.Context) (subscribed bool, err error) {
	opening, cancel := context.WithTimeout(ctx, max(subscribePatience, l.bus.link.DialPatience()))
	defer cancel()
	sub, err := l.bus.link.Subscriber(opening, l.bus.name)
	if err != nil {
		return false, err
	}
	interrupt := context.AfterFunc(ctx, func() { _ = sub.Close() }) // nothing else interrupts Receive
	defer func() {
		// A hook that panics while go-redis reconnects leaves sub locked, with its connection closed.
		if interrupt() && !errors.Is(err, guard.ErrPanic) {
			_ = sub.Close()
		}
	}()
	if err := guard.Try(guard.GoRedis, func() error { return sub.Subscribe(opening, l.bus.name) }); err != nil {
		return false, err
	}
	for waiting := opening; ; {
		var received any
		if err := guard.Try(guard.GoRedis, func() (err error) { received, err = sub.Receive(waiting); return err }); err != nil {
			return subscribed, err
		}
		switch received := received.(type) {
		case *redis.Subscription:
			subscribed, waiting = true, ctx
			l.update(func() {
				l.settled, l.subscribed, l.chain.subscribedAt = true, true, mono.Now()
				l.route.shard = cmp.Or(l.route.shard, l.bus.route().shard) // there may have been no slot map
			})
			l.beatNow()
		case *redis.Message:
			l.hear(received.Payload)
		}
	}
}

func (l *Listener) hear(text string) {
	m, ok := parseMessage(text)
	if !ok {
		l.events.Flush("a message was not understood")
		return
	}
	// A sender has dropped its own copies already.
	sender, strict := strings.CutPrefix(m.sender, strictSign)
	foreign := sender != l.bus.sender
	if foreign {
		for _, mark := range m.marks {
			l.events.Drop(mark)
		}
	}
	now := mono.Now()
	l.update(func() {
		l.chain.hear(m, now)
		if strict && foreign && l.chain.has(m.position) {
			l.holder.hear(m.sentAt)
		}
	})
	if clock, known := l.bus.link.Clock(l.bus.name); foreign && known {
		l.events.Heard(max(now.Sub(clock.Local(m.sentAt)), 0))
	}
}
