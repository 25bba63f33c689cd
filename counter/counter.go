package counter

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// An Add that returns an error has added nothing, and has lost nothing that was accepted before.
var (
	// ErrFull means that MaxKeys keys are waiting, as they do while Redis or the database is down.
	ErrFull = errors.New("too many keys are waiting to be saved")
	// ErrOverflow means that a key's unsaved sum would not fit an int64.
	ErrOverflow = errors.New("the sum would overflow an int64")
	// ErrClosed means that Shutdown has been called.
	ErrClosed = errors.New("the counter has been shut down")
	// ErrDropped means that Shutdown ended before Redis had confirmed every add.
	ErrDropped = errors.New("adds were dropped")
)

// Counter is one instance's handle on a set of counts, one for each K. It is safe for concurrent use.
type Counter[K comparable] struct {
	report *report
	table  *table[K]
	member *member
	sender *sender[K]
	saver  *saver[K]

	stop    context.CancelFunc
	running sync.WaitGroup
	ending  atomic.Bool
	ended   chan struct{}
	result  error // of Shutdown, once ended is closed
}

// New starts a counter, without waiting for Redis. End it with [Counter.Shutdown].
//
// K must be readable from its spelling: a string, an integer, a bool, a type with MarshalText and UnmarshalText, or an
// array or struct of those.
func New[K comparable](rdb redis.UniversalClient, opts Options[K]) (*Counter[K], error) {
	return start(rdb, opts, defaultTiming)
}

func start[K comparable](rdb redis.UniversalClient, opts Options[K], pace timing) (*Counter[K], error) {
	err := errors.Join(opts.complete(), checkClient(rdb))
	spelling, keyErr := newSpelling[K]()
	if err := errors.Join(err, keyErr); err != nil {
		return nil, fmt.Errorf("counter %q: %w", opts.Name, err)
	}
	c := &Counter[K]{report: newReport(opts.Service, opts.Name, opts.Logger), ended: make(chan struct{})}
	c.table = newTable(spelling, opts.MaxKeys)
	c.member = newMember(newStore(rdb, opts.Service, opts.Name, pace.call), c.report)
	c.saver = newSaver(c.member, spelling, opts, pace)
	c.sender = newSender(c.member, c.table, c.saver.hurry, pace)

	ctx, stop := context.WithCancel(context.Background())
	c.stop = stop
	c.running.Go(func() { c.sender.run(ctx) })
	c.running.Go(func() { c.saver.run(ctx) })
	c.running.Go(func() { c.table.run(ctx, pace.sweep) })
	return c, nil
}

// Add adds n, which may be negative, to a key's count. It works in memory and never waits for Redis. For a key that
// was added to in the last 30 seconds it allocates nothing. The caller may reuse the key's memory once it returns.
//
// It fails with [ErrFull], [ErrOverflow] or [ErrClosed], or for a key whose spelling is over 8 KiB or does not read
// back as that key.
func (c *Counter[K]) Add(key K, n int64) error {
	if err := c.table.add(key, n); err != nil {
		c.report.refused.Add(1)
		return c.report.wrap(err)
	}
	return nil
}

// Sync returns once Redis holds every add that this instance accepted before the call. If ctx ends first, the adds
// stay and are still sent: do not add them again.
func (c *Counter[K]) Sync(ctx context.Context) error {
	return c.report.wrap(c.sender.sync(ctx))
}

// Pending returns what has been added to a key and not yet saved: all that Redis holds, and what this instance has yet
// to send. A batch is pending until Redis hears that it was saved, a moment after the database has it.
func (c *Counter[K]) Pending(ctx context.Context, key K) (int64, error) {
	n, err := c.pending(ctx, key)
	return n, c.report.wrap(err)
}

func (c *Counter[K]) pending(ctx context.Context, key K) (int64, error) {
	_, spelled, err := c.table.spelling.own(key)
	if err != nil {
		return 0, err
	}
	for {
		cell, _ := c.table.cells.Load(key)
		token, confirmed := c.member.token(), c.sender.confirmed.Load()
		held, err := c.member.store.pending(ctx, token, spelled)
		if err != nil {
			return 0, err
		}
		if held.receipt.seq < confirmed { // what Redis has lost is not pending
			held.receipt = receipt{seq: confirmed}
		}
		// Sends go on meanwhile, so the receipt says which of them Redis's sums include.
		unsent, known := cell.beyond(held.receipt)
		if !known || token != c.member.token() {
			continue
		}
		sum := new(big.Int)
		for _, n := range append(held.sums, unsent[:]...) {
			sum.Add(sum, big.NewInt(n))
		}
		if !sum.IsInt64() {
			return 0, ErrOverflow
		}
		return sum.Int64(), nil
	}
}

// Shutdown refuses further adds, sends those that are left, and offers what Redis holds to Save once more, all until
// ctx ends. It leaves the Redis client open.
//
// Its error wraps [ErrDropped], and names the keys whose adds Redis had not confirmed. Counts that are in Redis but
// could not be saved are no error: any other instance, or the next to start, saves them.
//
// A later call waits for the first, until its own ctx ends, and returns the same result.
func (c *Counter[K]) Shutdown(ctx context.Context) error {
	if c.ending.CompareAndSwap(false, true) {
		c.result = c.report.wrap(c.shutdown(ctx))
		close(c.ended)
	}
	select {
	case <-c.ended:
	case <-ctx.Done():
	}
	select {
	case <-c.ended:
		return c.result
	default:
		return c.report.wrap(fmt.Errorf("an earlier Shutdown is still at work: %w", ctx.Err()))
	}
}

func (c *Counter[K]) shutdown(ctx context.Context) error {
	c.table.close()
	err := c.sender.sync(ctx)

	// Another instance can do all that is left, so it is not worth a second wait for a silent Redis.
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	c.member.onSilence.Store(&giveUp)
	if err == nil {
		c.saver.finish(ctx)
	}
	c.stop()
	c.running.Wait()
	if count, first := c.sender.unconfirmed(); count > 0 {
		return fmt.Errorf("%w: Redis had not confirmed those of %d keys, such as %q: %w", ErrDropped, count, first, err)
	}
	if ctx.Err() == nil && c.member.token() != "" && c.sender.check(ctx) == nil {
		c.member.leave(ctx)
	}
	return nil
}

// Stats reads the counter's own figures, without I/O.
func (c *Counter[K]) Stats() Stats { return c.report.stats(c.table.waiting()) }
