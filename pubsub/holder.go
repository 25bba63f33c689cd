package pubsub

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
)

var (
	//go:embed register.lua
	registerLua string
	//go:embed acknowledge.lua
	acknowledgeLua string

	registerScript    = link.Script("register", positionLua+sendLua+registryLua+registerLua)
	acknowledgeScript = link.UntimedScript("acknowledge", acknowledgeLua)

	errUnsubscribed = errors.New("the subscription is down")
	errUnheard      = errors.New("the bus's messages do not arrive in time")
)

// holder keeps an instance's lease, and acknowledges strict messages. An instance that cannot keep up resigns, and
// registers again only once it has heard a message of its own in time. So it holds writers up once, and not again and again.
type holder struct {
	listener *Listener
	bus      *Bus
	lease    time.Duration
	start    sync.Once
	renewNow chan struct{}
	ackNow   chan struct{}

	// The listener's lock guards what follows.
	caches   string // the strict ones, as four hex digits each
	term     term
	heard    int64     // the stamp of the last strict message that has been heard, with all before it
	leased   mono.Time // until
	failedAt mono.Time
}

// term is the registrations between two resignations. Each has an id of its own, so that nothing that arrives late from
// one can change the next.
type term struct {
	number       uint16
	offset       int   // of its slot; zero until that is known
	registeredAt int64 // in Redis's clock
	acknowledged int64
}

func newHolder(l *Listener) *holder {
	lease := min(l.bus.opts.MaxStaleness, LongestLease)
	return &holder{listener: l, bus: l.bus, lease: lease, renewNow: make(chan struct{}, 1), ackNow: make(chan struct{}, 1)}
}

// HoldLease has the listener keep a lease from now on, which covers one more strict cache. Until the first call it sends
// nothing for that.
func (l *Listener) HoldLease(cache keys.Mark) {
	h := l.holder
	bits, _ := cache.Cache()
	l.update(func() {
		h.caches += fmt.Sprintf("%04x", bits)
		h.grant(0) // writers do not know of this cache yet
	})
	signal(h.renewNow)
	h.start.Do(func() {
		l.tasks.Go(h.keep)
		l.tasks.Go(h.acknowledge)
	})
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// grant needs the listener's lock.
func (h *holder) grant(until mono.Time) {
	h.leased = until
	h.listener.events.Lease(until)
}

// tried needs the listener's lock. It is false while a lease is wanted, and may yet come.
func (h *holder) tried(since mono.Time) bool {
	return h.caches == "" || !h.listener.subscribed || h.leased > since || h.failedAt >= since
}

// hear needs the listener's lock.
func (h *holder) hear(stamp int64) {
	h.heard = stamp
	signal(h.ackNow)
}

func (h *holder) id(t term) string { return fmt.Sprintf("%s%04x", h.bus.sender, t.number) }

// instanceName is what an operator is told of an instance that holds writes up. Of a long host name it keeps the end, where
// a pod's differs from its siblings'.
func instanceName() string {
	host, _ := os.Hostname()
	name := strings.Map(func(r rune) rune {
		if r <= ' ' || r > '~' {
			return '?'
		}
		return r
	}, host) + ":" + strconv.Itoa(os.Getpid())
	return fmt.Sprintf("%-*s", nameBytes, name[max(len(name)-nameBytes, 0):])
}

func (h *holder) keep(ctx context.Context) {
	l, name := h.listener, instanceName()
	defer h.resign(ctx)
	for hears := true; ; {
		if !hears && !tasks.Sleep(ctx, h.lease/3) {
			return
		}
		if !l.await(ctx, func() bool { return l.subscribed && l.chain.head.id != "" }) {
			return
		}
		err := errUnheard
		if hears || h.probe(ctx) {
			err = h.renewUntilFault(ctx, name)
		}
		if ctx.Err() != nil {
			return
		}
		h.resign(ctx)
		l.events.Resigned(err)
		// An error from Redis shows that replies arrive, but must not be met again at once.
		_, answered := errors.AsType[redis.Error](err)
		hears = answered || errors.Is(err, errUnsubscribed)
		if hears && !tasks.Sleep(ctx, h.lease/3) {
			return
		}
	}
}

func (h *holder) renewUntilFault(ctx context.Context, name string) error {
	for {
		next := mono.Now().Add(h.lease / 3)
		if err := h.renew(ctx, name); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-h.renewNow:
		case <-time.After(mono.Until(next)):
		}
	}
}

// renew registers a lease, and uses it once the bus has caught up with that:
//
//  1. A writer publishes, and finds the old registration. It waits for an acknowledgement, or until that one ends.
//  2. This instance registers, and gets the position, which is past that message.
//  3. The old lease ends, and the write returns. The new one is not used unless the message has been heard.
func (h *holder) renew(ctx context.Context, name string) error {
	l, sent, patience := h.listener, mono.Now(), h.lease/2
	l.mu.Lock()
	caches, t, heard, subscribed := h.caches, h.term, h.heard, l.subscribed
	l.mu.Unlock()
	if !subscribed {
		return errUnsubscribed
	}
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	args := h.bus.args(sent, h.id(t), name, caches, micros(h.lease), strconv.Itoa(t.offset), strconv.FormatInt(t.registeredAt, 10))
	// A Close waits for the reply, which says what slot to give up.
	reply := h.bus.do(context.WithoutCancel(ctx), link.Beat, patience, link.Op{Verb: registerScript, Key: h.bus.name, Args: args})
	if reply.Err != nil {
		return reply.Err
	}
	answered := mono.Now()
	first, rest, _ := strings.Cut(reply.Text, "\n")
	p, ok := parsePosition(first)
	var stamp int64
	if _, err := fmt.Sscan(rest, &t.registeredAt, &t.offset, &stamp, &t.acknowledged); err != nil || !ok {
		return errors.New("unreadable reply to a registration")
	}
	l.update(func() {
		h.term = t
		if stamp < heard && h.heard == heard { // the registry has begun again
			h.heard = 0
		}
		if !p.sameEpoch(l.chain.head) {
			l.beatNow()
		}
	})
	signal(h.ackNow) // for a message that overtook the reply, or an acknowledgement that was lost

	if !l.await(waiting, func() bool { return l.chain.caughtUp(p, answered) }) {
		return errUnheard
	}
	l.update(func() {
		h.hear(max(h.heard, stamp))
		if h.caches == caches {
			h.grant(sent.Add(h.lease - h.lease/100)) // Redis's clock, or a writer's, may run a little faster
		}
	})
	return nil
}

// probe reports whether a message gets to Redis and back in good time.
func (h *holder) probe(ctx context.Context) bool {
	l, sent := h.listener, mono.Now()
	waiting, cancel := context.WithTimeout(ctx, h.lease/3)
	defer cancel()
	r, err := h.bus.Publish(ctx, h.lease/3, nil)
	return err == nil && l.await(waiting, func() bool { return l.chain.has(r.position) && l.chain.progressAt >= sent })
}

// resign ends the lease, and then tells writers not to wait for it. If that fails, they wait until it ends.
func (h *holder) resign(ctx context.Context) {
	var t term
	h.listener.update(func() {
		h.grant(0)
		t, h.term, h.failedAt = h.term, term{number: h.term.number + 1}, mono.Now()
	})
	if t.offset != 0 {
		_ = h.send(context.WithoutCancel(ctx), t, resigned)
	}
}

// acknowledge has one acknowledgement on the wire at a time, so under many writes each stands for several.
func (h *holder) acknowledge(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-h.ackNow:
		}
		h.listener.mu.Lock()
		t, heard := h.term, h.heard
		h.listener.mu.Unlock()
		if t.offset == 0 || heard <= t.acknowledged || h.send(ctx, t, heard) != nil {
			continue // the next renewal shows what Redis lacks
		}
		h.listener.mu.Lock()
		if h.term == t {
			h.term.acknowledged = heard
		}
		h.listener.mu.Unlock()
	}
}

func (h *holder) send(ctx context.Context, t term, stamp int64) error {
	args := []string{h.id(t), strconv.Itoa(t.offset), strconv.FormatInt(stamp, 10)}
	return h.bus.do(ctx, link.Beat, h.lease/2, link.Op{Verb: acknowledgeScript, Key: h.bus.registryKey(), Args: args}).Err
}
