package tiered

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

const closePatience = 2 * time.Second

// ending shuts a Client or a Writer down once, however often and from wherever it is asked to.
type ending struct {
	// flush stops writes and retries the deferred ones; stop ends other work. Both give up with their context.
	flush func(context.Context) error
	stop  func(context.Context)
	last  func() // follows both

	once    sync.Once
	begun   atomic.Bool
	err     error
	flushed chan struct{}
	ended   chan struct{}
}

func (e *ending) begin(ctx context.Context) {
	e.once.Do(func() {
		e.begun.Store(true)
		e.flushed, e.ended = make(chan struct{}), make(chan struct{})
		var stopping sync.WaitGroup
		stopping.Go(func() { e.stop(ctx) })
		go func() {
			defer close(e.ended)
			stopping.Wait()
			<-e.flushed
			e.last()
		}()
		defer close(e.flushed)
		e.err = e.flush(ctx)
	})
}

func (e *ending) shutdown(ctx context.Context) error {
	e.begin(ctx)
	select {
	case <-e.ended:
	case <-ctx.Done():
	}
	return e.err
}

func (e *ending) close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closePatience)
	defer cancel()
	e.begin(ctx)
	<-e.ended
	return e.err
}

// Shutdown stops writes, retries the deferred ones and waits for loaders, until ctx ends. Loads that no caller waits
// for are cancelled. If writes are left, its error wraps [ErrDropped], and gives their number and the first few keys.
// Later reads go straight to the loader. It is safe to call twice, and while other calls run.
func (c *Client) Shutdown(ctx context.Context) error {
	c.mode.closed.Store(true)
	return c.ending.shutdown(ctx)
}

// Close is [Client.Shutdown] with two seconds, and then waits for every goroutine of the library to stop.
func (c *Client) Close() error {
	c.mode.closed.Store(true)
	return c.ending.close()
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
func (w *Writer) Shutdown(ctx context.Context) error { return w.ending.shutdown(ctx) }

// Close is like [Client.Close].
func (w *Writer) Close() error { return w.ending.close() }
