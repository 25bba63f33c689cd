package tiered

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/writes"
)

const closePatience = 2 * time.Second

// ending shuts a Client or a Writer down once, however often and from wherever it is asked to. Each caller keeps its own
// deadline, and the work goes on for as long as any of them waits.
type ending struct {
	// flush stops writes and retries the deferred ones; stop ends other work. Both give up with their context.
	flush func(context.Context) error
	stop  func(context.Context)
	last  func() // follows both

	begun   atomic.Bool
	err     error // set before flushed is closed
	flushed chan struct{}
	ended   chan struct{}

	mu      sync.Mutex // guards what follows, and the start
	waiting int
	giveUp  context.CancelFunc
}

func (e *ending) join() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.waiting++
	if e.begun.Swap(true) {
		return
	}
	e.flushed, e.ended = make(chan struct{}), make(chan struct{})
	var ctx context.Context
	ctx, e.giveUp = context.WithCancel(context.Background())
	go func() {
		defer close(e.ended)
		var stopping sync.WaitGroup
		stopping.Go(func() { e.stop(ctx) })
		e.err = e.flush(ctx)
		close(e.flushed)
		stopping.Wait()
		e.last()
	}()
}

// leave reports whether its caller was the last, and so has ended the work.
func (e *ending) leave() (last bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.waiting--
	if e.waiting == 0 {
		e.giveUp()
	}
	return e.waiting == 0
}

// await waits until ctx ends. It returns the outcome of the writes, and whether the work is over or has been told to end.
func (e *ending) await(ctx context.Context, path *writes.Path) (over bool, err error) {
	path.Refuse()
	e.join()
	select {
	case <-e.ended:
	case <-ctx.Done():
	}
	if e.leave() {
		<-e.flushed
		return true, e.err
	}
	select {
	case <-e.flushed:
		return false, e.err
	default:
		return false, path.Unsettled()
	}
}

func (e *ending) shutdown(ctx context.Context, path *writes.Path) error {
	_, err := e.await(ctx, path)
	return err
}

func (e *ending) close(path *writes.Path) error {
	ctx, cancel := context.WithTimeout(context.Background(), closePatience)
	defer cancel()
	over, err := e.await(ctx, path)
	if over {
		<-e.ended
	}
	return err
}

// Shutdown stops writes, retries the deferred ones and waits for loaders, until ctx ends. Loads that no caller waits
// for are cancelled. If writes are left, its error wraps [ErrDropped], and gives their number and the first few keys.
// Later reads go straight to the loader. It is safe to call while other calls run.
//
// Several calls each keep their own deadline, and the retries go on until the last has ended. One that ends earlier with
// writes left returns [ErrDeferred].
func (c *Client) Shutdown(ctx context.Context) error {
	c.mode.closed.Store(true)
	return c.ending.shutdown(ctx, c.service.writes)
}

// Close is [Client.Shutdown] with two seconds, and then waits for every goroutine of the library to stop, unless a
// Shutdown is still waiting.
func (c *Client) Close() error {
	c.mode.closed.Store(true)
	return c.ending.close(c.service.writes)
}

func (c *Client) stop(ctx context.Context) {
	c.tier.Close()
	var stopping sync.WaitGroup
	stopping.Go(c.listener.Close)
	stopping.Go(c.announcer.Close)
	if c.replicas != nil {
		stopping.Go(c.replicas.Close)
	}
	if !c.tasks.Shutdown(ctx) {
		c.log.Always(slog.LevelWarn, "shut down while a loader was still running")
	}
	stopping.Wait()
}

// Shutdown is like [Client.Shutdown].
func (w *Writer) Shutdown(ctx context.Context) error { return w.ending.shutdown(ctx, w.service.writes) }

// Close is like [Client.Close].
func (w *Writer) Close() error { return w.ending.close(w.service.writes) }
