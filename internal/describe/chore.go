package describe

import (
	"context"
	"sync"
	"time"

	"github.com/nearcache/nearcache/internal/run/tasks"
)

const (
	every         = 15 * time.Second
	firstRetry    = time.Second // doubled each time, up to every
	closePatience = 2 * time.Second
)

// chore does its work when asked, and from then on at intervals. Until then it has no goroutine.
type chore struct {
	work  func(context.Context) error
	tasks *tasks.Group
	start sync.Once
	wake  chan struct{}

	mu   sync.Mutex    // guards what follows
	owed chan struct{} // closed once a run that began after the last ask has ended
	due  bool          // that run has not begun
}

func newChore(work func(context.Context) error) *chore {
	c := &chore{work: work, tasks: tasks.NewGroup(), wake: make(chan struct{}, 1), owed: make(chan struct{})}
	close(c.owed)
	return c
}

// ask never blocks.
func (c *chore) ask() {
	c.mu.Lock()
	if !c.due {
		c.owed, c.due = make(chan struct{}), true
		c.wake <- struct{}{}
	}
	c.mu.Unlock()
	c.start.Do(func() { c.tasks.Go(c.run) })
}

func (c *chore) run(ctx context.Context) {
	for pause, retry := every, firstRetry; ; {
		done := make(chan struct{})
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		case <-c.wake:
			c.mu.Lock()
			done, c.due = c.owed, false
			c.mu.Unlock()
		}
		if c.work(ctx) == nil {
			pause, retry = every, firstRetry
		} else {
			pause, retry = retry, min(2*retry, every)
		}
		close(done)
	}
}

// await waits until what was asked for has been tried.
func (c *chore) await(ctx context.Context) {
	c.mu.Lock()
	owed := c.owed
	c.mu.Unlock()
	select {
	case <-owed:
	case <-ctx.Done():
	case <-c.tasks.Context().Done():
	}
}

func (c *chore) stop() { c.tasks.Stop(closePatience) }
