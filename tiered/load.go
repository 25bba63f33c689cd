package tiered

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"

	"github.com/nearcache/nearcache/internal/mono"
	"github.com/nearcache/nearcache/remote"
)

// job is one loader call, for one flight or many. It runs apart from its callers, who may give up.
type job[K comparable, V any] struct {
	q       request[K, V]
	flights []*flight[K, V]
	primary bool
	online  bool // some flight has a lease to fill under
	created mono.Raw

	ctx       context.Context
	cancel    context.CancelFunc
	waiters   int
	abandoned bool

	borrowed chan func()   // takes a waiting loader's slot, as the way to give it back
	started  chan struct{} // closed when it has a slot
	beganAt  atomic.Int64
	loaded   chan struct{} // closed when every flight has a value or an error
	loadedAt mono.Raw
	done     chan struct{} // closed after the fill
}

// loaded is what the origin said of one key.
type loaded[V any] struct {
	remote.Value
	value   V // as decoded from Bytes
	version int64
	err     error
}

func (c *Cache[K, V]) newJob(q *request[K, V]) *job[K, V] {
	j := &job[K, V]{
		q: *q, created: mono.Now().Raw(),
		borrowed: make(chan func()), started: make(chan struct{}), loaded: make(chan struct{}), done: make(chan struct{}),
	}
	j.ctx, j.cancel = context.WithTimeout(context.WithoutCancel(q.ctx), c.opts.LoadTimeout)
	return j
}

func (j *job[K, V]) beganAfter(t mono.Raw) bool {
	began := mono.Raw(j.beganAt.Load())
	return began == 0 || began > t
}

// offer lends the job a slot, or gives that back if the job has no use for it.
func (j *job[K, V]) offer(ctx context.Context, release func()) {
	select {
	case j.borrowed <- release:
		return
	case <-j.started:
	case <-j.loaded:
	case <-ctx.Done():
	}
	release()
}

func (c *Cache[K, V]) keysPerLoad(q *request[K, V], keys int) int {
	if q.load == nil && c.opts.LoadMany != nil && keys > 1 {
		return c.opts.MaxBatch
	}
	return 1
}

// start takes a free slot before it returns, so that a caller who gives up at once does not abandon the job.
func (c *Cache[K, V]) start(j *job[K, V]) {
	holding := c.slots.tryAcquire()
	if holding {
		close(j.started)
	}
	go func() {
		defer j.cancel()
		defer context.AfterFunc(c.client.tasks.Context(), func() {
			c.flights.mu.Lock()
			defer c.flights.mu.Unlock()
			c.abandonIfUnwanted(j)
		})()
		results, err := c.run(j, holding)
		for i, f := range j.flights {
			if err != nil {
				c.prepare(f, loaded[V]{err: err})
			} else {
				c.prepare(f, results[i])
			}
		}
		j.loadedAt = mono.Now().Raw()
		close(j.loaded)
		c.fill(j)
		c.flights.remove(j)
		close(j.done)
	}()
}

// run waits for a slot and calls the loader, both within LoadTimeout.
func (c *Cache[K, V]) run(j *job[K, V], holding bool) ([]loaded[V], error) {
	release := c.slots.release
	if !holding {
		select {
		case c.slots.taken <- struct{}{}:
		case release = <-j.borrowed:
		case <-j.ctx.Done():
			c.counts.shed.Add(1)
			return nil, ErrOverloaded
		}
		close(j.started)
	}
	reads := make([]*read[K, V], len(j.flights))
	for i, f := range j.flights {
		reads[i] = &f.read
	}
	c.counts.loads.Add(1)
	ctx, end := c.client.service.hooks.start(j.ctx, Operation{OperationLoad, c.keys.Name, len(reads)})
	j.beganAt.Store(int64(mono.Now().Raw()))
	results, err := c.callOrigin(ctx, &j.q, reads, j.primary, release)

	outcome := err
	for _, result := range results {
		if result.err != nil {
			outcome = result.err
		}
	}
	if outcome != nil {
		c.counts.loadErrors.Add(1)
	} else if len(results) == 1 && results[0].NotFound {
		outcome = ErrNotFound
	}
	end(outcome)
	return results, err
}

// callOrigin loads and encodes reads' keys, and stops waiting when ctx ends. A loader that ignores that keeps its
// slot, so a stuck origin cannot gather more than MaxLoads calls.
func (c *Cache[K, V]) callOrigin(ctx context.Context, q *request[K, V], reads []*read[K, V], primary bool, release func()) ([]loaded[V], error) {
	l := &load{parent: loadOf(ctx), slots: c.slots, primary: primary, lent: make(chan struct{}, 1), keys: make([]string, len(reads))}
	keys := make([]K, len(reads))
	for i, r := range reads {
		keys[i], l.keys[i] = r.key, r.Key
	}
	defer l.ended.Store(true)

	var results []loaded[V]
	failure := make(chan error, 1)
	go guard(func() (err error) {
		results, err = c.callLoader(withLoad(ctx, l), q, keys)
		return err
	}, func(err error) {
		l.vacate(release)
		failure <- err
	})
	select {
	case err := <-failure:
		return results, err
	case <-ctx.Done():
		return nil, c.keys.Errorf("load abandoned after LoadTimeout (%v): %w", c.opts.LoadTimeout, ctx.Err())
	}
}

// guard runs a user's code, and reports how it ended even if that was a panic or runtime.Goexit.
func guard(work func() error, report func(error)) {
	var err error
	returned := false
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("tiered: loader panicked: %v\n\n%s", cause, debug.Stack())
		} else if !returned {
			err = fmt.Errorf("tiered: loader called runtime.Goexit\n\n%s", debug.Stack())
		}
		report(err)
	}()
	err = work()
	returned = true
}

func (c *Cache[K, V]) callLoader(ctx context.Context, q *request[K, V], keys []K) ([]loaded[V], error) {
	load := q.load
	if load == nil && (c.opts.LoadMany == nil || len(keys) == 1 && !q.many) {
		load = c.opts.Load
	}
	if load != nil {
		value, err := load(ctx, keys[0])
		if err != nil && !c.isNotFound(err) {
			return nil, err
		}
		return []loaded[V]{c.digest(keys[0], value, err == nil)}, nil
	}
	values, err := c.opts.LoadMany(ctx, append([]K(nil), keys...)) // a loader may sort its argument
	if err != nil && !c.isNotFound(err) {
		return nil, err
	}
	results := make([]loaded[V], len(keys))
	for i, key := range keys {
		value, found := values[key]
		if results[i] = c.digest(key, value, found); err != nil && !found && len(keys) > 1 {
			// It may have stopped at the first key that is missing, so this says nothing of the others.
			results[i] = loaded[V]{err: c.keys.Errorf("LoadMany must leave missing keys out, not fail with %q", err)}
		}
	}
	return results, nil
}

func (c *Cache[K, V]) isNotFound(err error) bool {
	return errors.Is(err, ErrNotFound) || c.opts.IsNotFound(err)
}

// digest takes a loaded value through the codec and back, so that a miss and a hit give the same.
func (c *Cache[K, V]) digest(key K, value V, found bool) (l loaded[V]) {
	if !found {
		return loaded[V]{Value: c.notFound()}
	}
	if c.opts.Version != nil {
		if l.version = c.opts.Version(value); l.version < 0 {
			return loaded[V]{err: c.keys.Errorf("Version returned %d, which is negative", l.version)}
		}
	}
	if l.Value, l.err = c.encode(key, value); l.err != nil {
		return l
	}
	if l.value, l.err = c.decode(l.Bytes); l.err != nil {
		return loaded[V]{err: c.keys.Errorf("cannot decode a value that was just encoded: %w", l.err)}
	}
	return l
}
