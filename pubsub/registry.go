package pubsub

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
)

// LongestLease is the same for every instance and release, so that a writer in doubt knows how long to wait.
const LongestLease = time.Second

// The registry's layout, as registry.lua and register.lua write it.
const (
	headBytes = 68
	slotBytes = 100
	nameBytes = 48
	resigned  = 9e15 // in place of an acknowledgement, and later than any
)

var errInDoubt = errors.New("a lease that Redis may have lost has yet to end")

func (b *Bus) registryKey() string { return b.name + ":leases:{" + b.name + "}" }

// registration is one slot of the registry.
type registration struct {
	offset             int
	holder, name       string
	ends, acknowledged int64
}

// numbers parses fields that are stamps or times.
func numbers(first, second string) (a, b int64, ok bool) {
	x, errX := strconv.ParseUint(first, 10, 53)
	y, errY := strconv.ParseUint(second, 10, 53)
	return int64(x), int64(y), errX == nil && errY == nil
}

func parseHead(registry string) (stamp, doubtUntil int64, ok bool) {
	var fields [5]string
	if len(registry) < headBytes || !split(registry[:headBytes], fields[:]) || fields[0] != format {
		return 0, 0, false
	}
	return numbers(fields[1], fields[2])
}

func parseSlot(registry string, offset int) (r registration, ok bool) {
	var fields [4]string
	if len(registry) < offset+slotBytes || !split(registry[offset:offset+slotBytes], fields[:]) {
		return r, false
	}
	r = registration{offset: offset, holder: fields[0], name: strings.TrimSpace(fields[3])}
	r.ends, r.acknowledged, ok = numbers(fields[1], fields[2])
	return r, ok
}

// debts is what a strict message waits for. It does no I/O.
type debts struct {
	stamp      int64
	clock      link.Clock
	latest     mono.Time // no lease that was in use at the publish ends later
	doubtUntil mono.Time
	owing      []registration
}

// debtsOf leaves out the sender's own lease: it has dropped its copies already.
func debtsOf(r *Receipt, sender string, now mono.Time) debts {
	d := debts{clock: r.clock, latest: now.Add(LongestLease)}
	stamp, doubtUntil, ok := parseHead(r.registry)
	d.stamp, d.doubtUntil = stamp, d.local(doubtUntil)
	for offset := headBytes; ok && offset < len(r.registry); offset += slotBytes {
		var slot registration
		slot, ok = parseSlot(r.registry, offset)
		if ok && slot.acknowledged < stamp && d.local(slot.ends) > now && !strings.HasPrefix(slot.holder, sender) {
			d.owing = append(d.owing, slot)
		}
	}
	if !ok {
		d.doubtUntil, d.owing = d.latest, nil
	}
	return d
}

func (d *debts) local(micros int64) mono.Time { return min(d.clock.Local(micros), d.latest) }

// settle takes a later copy of the registry. A slot that has gone proves nothing, and a renewal adds nothing to wait for.
func (d *debts) settle(registry string) {
	d.owing = slices.DeleteFunc(d.owing, func(was registration) bool {
		is, ok := parseSlot(registry, was.offset)
		return ok && is.holder == was.holder && is.acknowledged >= d.stamp
	})
}

// expire forgets the leases that have ended, and returns their instances' names, and when the last of the others ends.
func (d *debts) expire(now mono.Time) (names []string, last mono.Time) {
	d.owing = slices.DeleteFunc(d.owing, func(r registration) bool {
		ends := d.local(r.ends)
		if ends > now {
			last = max(last, ends)
			return false
		}
		names = append(names, r.name)
		return true
	})
	return names, last
}

// Wait says what held a strict write up.
type Wait struct {
	Silent  []string // the instances that had not acknowledged it when their leases, or its time, ran out
	InDoubt bool     // Redis may have lost a registration
}

// Await returns nil once no instance can serve, from a strict cache, what r's message or an earlier one has dropped.
func (b *Bus) Await(ctx context.Context, r *Receipt, deadline mono.Time) (wait Wait, err error) {
	// Acknowledgements take about as long as two looks do. After that the pauses grow with the wait.
	const eagerLooks, shortestPause, longestPause = 2, 100 * time.Microsecond, 25 * time.Millisecond
	began := mono.Now()
	d, seen := debtsOf(r, b.sender, began), false
	for looks := 0; ; looks++ {
		now := mono.Now()
		lapsed, last := d.expire(now)
		if seen { // or it may be this sender that is cut off
			wait.Silent = append(wait.Silent, lapsed...)
		}
		if len(d.owing) == 0 {
			break
		}
		if now >= deadline || ctx.Err() != nil {
			if seen {
				silent, _ := d.expire(d.latest)
				wait.Silent = append(wait.Silent, silent...)
				return wait, fmt.Errorf("instances that have yet to acknowledge the write: %d, among them %q", len(silent), silent[0])
			}
			return wait, fmt.Errorf("the acknowledgements could not be read: %w", link.ErrTimeout)
		}
		until := min(last, deadline)
		if looks >= eagerLooks {
			tasks.Sleep(ctx, min(max(now.Sub(began)/4, shortestPause), longestPause, until.Sub(now)))
		}
		if patience := mono.Until(until); patience > 0 {
			reply := b.do(ctx, link.Write, patience, link.Op{Key: b.registryKey()})
			seen = seen || reply.Err == nil
			d.settle(reply.Text)
		}
	}
	wait.InDoubt = mono.Now() < d.doubtUntil
	if wait.InDoubt && (!tasks.Sleep(ctx, mono.Until(min(d.doubtUntil, deadline))) || deadline < d.doubtUntil) {
		return wait, errInDoubt
	}
	return wait, nil
}
