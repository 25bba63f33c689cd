package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/counter"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

const (
	counterName = "views"
	counterKey  = service + ":#counter:" + counterName
	saveEvery   = 20 * time.Millisecond
	keyLife     = 20 * time.Millisecond // all instances add to one key for this long
	badEvery    = 16                    // one key in so many is bad
	adders      = 4                     // on each instance
)

var errSave = errors.New("injected failure of Save")

// counters is one write-behind counter, with a process beside each instance that shares that instance's network.
type counters struct {
	round     *round
	ledger    *ledger
	processes []atomic.Pointer[process] // by instance
	failing   atomic.Bool               // Save
	refusing  atomic.Bool               // Save refuses any batch that has a bad key
	adding    *tasks.Group
}

// process is a counter that can be killed.
type process struct {
	*counter.Counter[int64]
	rdb  redis.UniversalClient
	life context.Context
	die  context.CancelFunc
}

func (p *process) noticedOrDied() bool { return p.life.Err() != nil || p.Stats().Losses > 0 }

// kill closes the client first, so that Shutdown only ends the goroutines.
func (p *process) kill() {
	p.rdb.Close()
	p.die()
	_ = p.Shutdown(p.life)
}

func (r *round) newCounters() (*counters, error) {
	c := &counters{round: r, ledger: newLedger(), processes: make([]atomic.Pointer[process], len(r.instances)), adding: tasks.NewGroup()}
	for id := range c.processes {
		if err := c.spawn(id); err != nil {
			return c, err
		}
	}
	return c, nil
}

// spawn starts an instance's process, and kills the one before it.
func (c *counters) spawn(id int) (err error) {
	p := &process{rdb: c.round.servers.Client(testbed.ClientOptions{Proxy: c.round.instances[id].proxy, Protocol: 2 + id%2})}
	if c.round.hook != nil {
		p.rdb.AddHook(c.round.hook)
	}
	p.Counter, err = counter.New(p.rdb, counter.Options[int64]{Service: service, Name: counterName, Save: c.save, SaveEvery: saveEvery, Logger: options.Logger})
	if err != nil {
		return errors.Join(err, p.rdb.Close())
	}
	p.life, p.die = context.WithCancel(context.Background())
	if old := c.processes[id].Swap(p); old != nil {
		old.kill()
	}
	return nil
}

func (c *counters) save(_ context.Context, b counter.Batch[int64]) error {
	if !c.ledger.offer(b) {
		c.round.checker.wrong("counter batch %s was offered again with other deltas", b.ID)
	}
	for key := range b.Deltas {
		if key%badEvery == 0 && c.refusing.Load() {
			return errSave
		}
	}
	failing := c.failing.Load()
	if !failing || rand.IntN(2) == 0 {
		c.ledger.commit(b)
	}
	if !failing {
		return nil
	} else if rand.IntN(4) == 0 {
		panic(errSave)
	}
	return errSave
}

func (c *counters) lane() lane {
	// late keeps back one kind of command, and then delivers it or cuts it off.
	late := func(name string, hold func(*testbed.Proxy, func(testbed.Command) bool) testbed.Hold) fault {
		return lasting(name, func(rng *rand.Rand) func() {
			p, cut := c.round.instances[rng.IntN(len(c.processes))].proxy, rng.IntN(3) > 0
			held := hold(p, testbed.Is([]string{"counter-send", "counter-send", "counter-turn"}[rng.IntN(3)]))
			return func() {
				if cut {
					p.Cut()
				}
				held.Release()
			}
		})
	}
	return lane{"the counter", time.Second / 2, []fault{
		late("late or lost counter requests", (*testbed.Proxy).HoldRequests),
		late("late or lost counter replies", (*testbed.Proxy).HoldReplies),
		lasting("failing Save", func(*rand.Rand) func() {
			c.failing.Store(true)
			return func() { c.failing.Store(false) }
		}),
		lasting("keys that Save refuses", func(*rand.Rand) func() {
			c.refusing.Store(true)
			return func() { c.refusing.Store(false) }
		}),
		{"killed counter", func(_ context.Context, rng *rand.Rand) error { return c.spawn(rng.IntN(len(c.processes))) }},
	}}
}

// start runs the adders until calm. Each finishes the key that it has begun.
func (c *counters) start() {
	for id := range c.processes {
		for range adders {
			rng := c.round.random()
			c.adding.Go(func(ctx context.Context) {
				for tasks.Sleep(ctx, between(rng, 0, 4*keyLife)) {
					c.count(c.processes[id].Load(), rng)
				}
			})
		}
	}
}

// count adds to the key of the moment, and follows the adds until Redis no longer holds them.
func (c *counters) count(p *process, rng *rand.Rand) {
	key, accepted := int64(mono.Now())/int64(keyLife), int64(0)
	c.ledger.note(key, func(t *tally) { t.open, t.adders = t.open+1, append(t.adders, p) })
	for range 1 + rng.IntN(100) {
		if err := p.Add(key, 1); err == nil {
			accepted++
		} else if p.life.Err() == nil {
			c.round.checker.wrong("a counter refused an add: %v", err)
		}
	}
	c.ledger.note(key, func(t *tally) { t.accepted += accepted })
	if p.Sync(p.life) != nil {
		return // it was killed
	}
	c.ledger.note(key, func(t *tally) { t.confirmed += accepted })
	if p.awaitSaved(p.life, key) {
		c.ledger.note(key, func(t *tally) { t.open, t.to = t.open-1, mono.Now() })
	}
}

func (p *process) awaitSaved(ctx context.Context, key int64) bool {
	for tasks.Sleep(ctx, 2*saveEvery) {
		if n, err := p.Pending(ctx, key); err == nil && n == 0 {
			return true
		}
	}
	return false
}

// calm checks that everything gets saved once the faults have ended, and judges the totals.
func (c *counters) calm(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	defer context.AfterFunc(ctx, c.kill)()
	c.adding.Stop(patience)
	// A process that was killed may have left keys that nobody follows.
	for _, key := range c.ledger.unfollowed() {
		c.processes[0].Load().awaitSaved(ctx, key)
	}
	errs := make([]error, len(c.processes))
	var ending sync.WaitGroup
	for id := range c.processes {
		ending.Go(func() { errs[id] = c.processes[id].Load().Shutdown(ctx) })
	}
	ending.Wait()
	if err := errors.Join(append(errs, ctx.Err())...); err != nil {
		return fmt.Errorf("the counter was not saved after the last fault: %w", err)
	}
	c.ledger.judge(c.round.checker)
	return nil
}

func (c *counters) kill() {
	for id := range c.processes {
		if p := c.processes[id].Load(); p != nil {
			p.kill()
		}
	}
}

func (c *counters) close() {
	c.kill()
	c.adding.Stop(patience)
}
