package pubsub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
}

// Listener holds the subscription and runs the heartbeat.
type Listener struct {
	bus    *Bus
	events Events
	tasks  *tasks.Group
	kick   chan struct{} // asks for a heartbeat now

	mu          sync.Mutex // guards what follows
	chain       chain
	settled     bool // subscribed, or forbidden to
	unsubscribe context.CancelFunc
	refusals    uint64 // the link's count, before the subscription was made
	fault       error
	unfit       error         // the last heartbeat's, if it found a server that cannot be used
	beatAt      mono.Time     // when that heartbeat began
	changed     chan struct{} // if not nil, closed when Sync should look again
}

// Listen returns at once, and keeps trying while Redis is down.
func (b *Bus) Listen(maxStaleness time.Duration, events Events) *Listener {
	l := &Listener{bus: b, events: events, tasks: tasks.NewGroup(), kick: make(chan struct{}, 1), unsubscribe: func() {}}
	l.chain = chain{Events: events, maxStaleness: maxStaleness}
	l.tasks.Go(l.listen)
	l.tasks.Go(l.heartbeat)
	return l
}

// Close ends the subscription and the heartbeat.
func (l *Listener) Close() { l.tasks.Stop(subscribePatience) }

// Sync waits until the subscription stands, and everything published before the call has been heard or flushed.
// It does not wait for a server that is found unfit.
func (l *Listener) Sync(ctx context.Context) error {
	since := mono.Now()
	l.beatNow()
	for {
		l.mu.Lock()
		if l.changed == nil {
			l.changed = make(chan struct{})
		}
		synced := l.settled && l.chain.provenAt >= max(since, l.chain.subscribedAt)
		changed, fault, unfit := l.changed, cmp.Or(l.unfit, l.fault), l.unfit != nil && l.beatAt >= since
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

func (l *Listener) beatNow() {
	select {
	case l.kick <- struct{}{}:
	default:
	}
}

// update runs change under the lock, and wakes Sync.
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
			if l.chain.read(beat{p, at}, mono.Now()) || l.refusals != l.bus.link.Refusals() {
				l.unsubscribe()
			}
			if l.chain.provenAt == at {
				next, l.fault = at.Add(usual), nil
			}
		})
	}
}

func (l *Listener) listen(ctx context.Context) {
	for retry := firstRetry; ; retry = min(2*retry, lastRetry) {
		session, unsubscribe := context.WithCancel(ctx)
		l.update(func() { l.unsubscribe, l.refusals = unsubscribe, l.bus.link.Refusals() })
		subscribed, err := l.session(session)
		denied := redis.IsPermissionError(err)
		l.update(func() { l.settled = denied })
		switch {
		case denied:
			l.bus.denied(l.bus.name, err)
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
	opening, cancel := context.WithTimeout(ctx, subscribePatience)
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
			l.update(func() { l.settled, l.chain.subscribedAt = true, mono.Now() })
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
	foreign := m.sender != l.bus.sender
	if foreign {
		for _, mark := range m.marks {
			l.events.Drop(mark)
		}
	}
	now := mono.Now()
	l.update(func() { l.chain.hear(m, now) })
	if clock, known := l.bus.link.Clock(l.bus.name); foreign && known {
		l.events.Heard(max(now.Sub(clock.Local(m.sentAt)), 0))
	}
}
