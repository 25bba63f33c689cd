package tiered

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/nearcache/nearcache/internal/mono"
	"github.com/nearcache/nearcache/internal/tasks"
	"github.com/nearcache/nearcache/remote"
)

const (
	firstPoll = 2 * time.Millisecond
	lastPoll  = 50 * time.Millisecond
	// lagRetries is how often a read asks a lagging origin again.
	lagRetries = 3
)

// loadsAtOnce is how many of a call's misses are leased together: few enough that their wait for a slot is short.
func (c *Cache[K, V]) loadsAtOnce(q *request[K, V]) int {
	const most = 1 << 14 // of either factor, so that the product fits any int
	return 4 * min(c.opts.MaxLoads, most) * min(c.keysPerLoad(q, 2), most)
}

// resolve finishes reads that Redis could not answer. Each round takes the leases that are free, starts or joins
// loads, and waits for them; reads that are left wait for another instance, or for a lagging origin.
func (c *Cache[K, V]) resolve(q *request[K, V], reads []*read[K, V]) {
	var waitUntil mono.Raw // set when there is first something to wait for
	for poll := firstPoll; ; poll = min(poll*3/2, lastPoll) {
		c.lease(q, reads)
		impatient := waitUntil != 0 && mono.Now().Raw() >= waitUntil
		staleAt := waitUntil
		if staleAt == 0 {
			staleAt = mono.Now().Raw() + halfOfDeadline(q.ctx, c.opts.MaxWait)
		}
		lagged := c.await(q, c.board(q, unfinished(reads), impatient), staleAt, impatient)
		if reads = unfinished(reads); len(reads) == 0 || q.refresh {
			return
		}
		if waitUntil == 0 {
			waitUntil = mono.Now().Raw() + halfOfDeadline(q.ctx, c.opts.MaxWait)
		}
		pause := poll/2 + rand.N(poll/2)
		if lagged > 0 {
			pause = c.opts.MaxWait >> (lagRetries + 1 - min(lagged, lagRetries))
		}
		if !tasks.Sleep(q.ctx, min(pause, waitUntil-mono.Now().Raw())) || q.ctx.Err() != nil {
			for _, r := range reads {
				r.finish(Entry[V]{}, q.ctx.Err())
			}
			return
		}
		q.spent = 0 // the wait has its own half of the deadline
		c.fetch(q, reads)
		reads = unfinished(reads)
	}
}

func halfOfDeadline(ctx context.Context, most time.Duration) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(most, time.Until(deadline)/2)
	}
	return most
}

// lease runs the script for reads that have no load to join or to wait for.
func (c *Cache[K, V]) lease(q *request[K, V], reads []*read[K, V]) {
	now := mono.Now().Raw()
	var wanting []*read[K, V]
	for _, r := range reads {
		r.Polite = q.refresh || c.staleOnError(r, now)
		if !r.offline && (!r.Stamped || !r.leased(now)) && (!r.Polite || !r.resting(now)) {
			wanting = append(wanting, r)
		}
	}
	if len(wanting) > 0 {
		c.ask(q, wanting, true)
	}
	for _, r := range reads {
		if !r.done && !r.offline && r.resting(now) && !q.refresh {
			c.serveStale(r)
		}
	}
}

func (c *Cache[K, V]) staleOnError(r *read[K, V], now mono.Raw) bool {
	return r.stale != nil && now < min(r.stale.Ends, r.stale.Expires+c.opts.StaleIfError)
}

// serveStale finishes a read with its expired value, if StaleIfError allows.
func (c *Cache[K, V]) serveStale(r *read[K, V]) bool {
	return c.staleOnError(r, mono.Now().Raw()) && c.serve(r, r.stale, true)
}

// await gives each read its flight's result. It returns the most retries that a lagging primary has caused any of
// the reads that want another.
func (c *Cache[K, V]) await(q *request[K, V], seats []seat[K, V], staleAt mono.Raw, impatient bool) (lagged int) {
	defer c.leave(seats)
	for _, seat := range seats {
		r, f := seat.read, seat.flight
		if !q.refresh && c.staleOnError(r, mono.Now().Raw()) {
			slow, cancel := context.WithTimeout(q.ctx, min(staleAt, f.job.created+c.opts.MaxWait)-mono.Now().Raw())
			err := c.waitFor(slow, f.job)
			cancel()
			if err != nil && c.serveStale(r) {
				continue
			}
		}
		if err := c.waitFor(q.ctx, f.job); err != nil {
			r.finish(Entry[V]{}, err)
			continue
		}
		c.waitForFill(q.ctx, r, f.job)
		c.land(q, r, f, impatient)
		// A load that a write overtook says nothing against the origin.
		if !r.done && f.job.primary && (c.below(r.floor, f) || !q.accepts(f.Version, f.NotFound)) {
			lagged = max(lagged, r.retries)
		}
	}
	return lagged
}

// waitFor waits until a job has its values.
func (c *Cache[K, V]) waitFor(ctx context.Context, j *job[K, V]) error {
	if closed(j.loaded) {
		return nil
	}
	if lender := loadOf(ctx).lender(c.slots); lender != nil && !closed(j.started) {
		select {
		case lender <- struct{}{}:
			j.offer(ctx, func() { <-lender })
		case <-j.started:
		case <-j.loaded:
		case <-ctx.Done():
		}
	}
	select {
	case <-j.loaded:
		return nil
	case <-ctx.Done():
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) && !closed(j.started) {
		return fmt.Errorf("%w: %w", ErrOverloaded, ctx.Err())
	}
	return ctx.Err()
}

// waitForFill gives Redis its usual time to take or refuse the value, so that the next read finds it there.
func (c *Cache[K, V]) waitForFill(ctx context.Context, r *read[K, V], j *job[K, V]) {
	if closed(j.done) || r.offline && j.online {
		return
	}
	select {
	case <-j.done:
	case <-ctx.Done():
	case <-time.After(j.loadedAt + halfOfDeadline(ctx, c.client.service.opts.RedisTimeout) - mono.Now().Raw()):
	}
}

func closed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// land finishes a read with a flight's result, unless that is too old and there is time to ask again.
func (c *Cache[K, V]) land(q *request[K, V], r *read[K, V], f *flight[K, V], impatient bool) {
	if f.err != nil {
		if !c.serveStale(r) {
			r.finish(Entry[V]{}, f.err)
		}
		return
	}
	behind := f.behind.Load() || c.below(r.floor, f)
	wanted := q.accepts(f.Version, f.NotFound)
	if behind || !wanted {
		// Only a load that was told to use the primary, and began after the call, shows that a version is not there.
		conclusive := wanted || f.job.primary && f.job.beganAfter(q.began)
		if r.retries++; !conclusive || r.retries <= lagRetries && !impatient {
			r.short = true
			return
		}
	}
	switch {
	case !wanted:
		r.finish(Entry[V]{}, ErrBehind)
	case f.NotFound:
		r.finish(Entry[V]{Source: SourceOrigin}, ErrNotFound)
	default:
		r.finish(Entry[V]{Value: f.value, Version: f.Version, Source: SourceOrigin, Behind: behind}, nil)
		c.handOut(r)
	}
}

func (c *Cache[K, V]) below(floor remote.Floor, f *flight[K, V]) bool {
	return c.opts.Version != nil && !f.NotFound && floor.Excludes(f.Version)
}

// refresh replaces expired values in the background. If too many refreshes run already, a later read starts this one.
func (c *Cache[K, V]) refresh(q request[K, V], expired []*read[K, V]) {
	reads := c.flights.claim(expired, c.opts.MaxLoads)
	if len(reads) == 0 {
		return
	}
	c.client.tasks.Go(func(closing context.Context) {
		defer c.flights.unclaim(reads)
		var cancel context.CancelFunc
		q.ctx, cancel = detach(q.ctx, closing)
		defer cancel()
		q.refresh, q.picky = true, false
		c.resolve(&q, reads)
	})
}

// detach keeps a caller's values for work in the background, which ends with the client and is part of no load.
func detach(caller, closing context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(withLoad(context.WithoutCancel(caller), nil))
	stop := context.AfterFunc(closing, cancel)
	return ctx, func() { stop(); cancel() }
}
