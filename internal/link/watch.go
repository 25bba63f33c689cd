package link

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
)

const (
	watchSteps = 10 // in a Timeout
	// A batch that hears nothing for this many Timeouts, while others do, is on a dead connection.
	stuckTimeouts = 5
)

// watch ends the wait for batches of reads whose server is silent. It runs only while there are any.
//
// A reply that has arrived is not heard until its goroutine runs, which in a burst can take longer than Timeout. So the
// watch measures silence in its own steps: before each it queues behind every goroutine that is ready, and a step that
// came late counts as one that did not.
type watch struct {
	timeout, step time.Duration

	mu      sync.Mutex // guards what follows, and the watched part of each batch
	batches map[*batch]struct{}
	running bool
}

// watched is what the watch knows of a batch.
type watched struct {
	roused chan struct{} // closed when it has ended, or is about to have taken a Timeout
	ended  chan struct{} // closed when it has replies, or is given up

	isRoused, isEnded bool
	carried           time.Duration // silence from before it began
	quiet, stuck      time.Duration // the server's silence, and its own connection's
}

func (b *watched) rouse() {
	if !b.isRoused {
		b.isRoused = true
		close(b.roused)
	}
}

func (b *watched) finish() {
	b.rouse()
	if !b.isEnded {
		b.isEnded = true
		close(b.ended)
	}
}

func (w *watch) add(b *batch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.batches[b] = struct{}{}
	if !w.running {
		s := b.server
		w.running = s.link.tasks.Go(func(ctx context.Context) { w.run(ctx, s) })
	}
	if !w.running { // the link has closed
		b.rouse()
	}
}

// busy reports whether it is timing any batch.
func (w *watch) busy() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.batches) > 0
}

func (w *watch) end(b *batch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.batches, b)
	b.finish()
}

func (w *watch) run(ctx context.Context, s *server) {
	for last, more := mono.Now(), true; more; {
		open := tasks.Sleep(ctx, w.step)
		runtime.Gosched()
		now := mono.Now()
		passed := w.credit(now.Sub(last))
		last = now
		if s.owes.Load() == 0 {
			passed = 0 // nothing has been asked: the wait is all our own
		}
		var silent []*batch
		silent, more = w.look(now, passed, s.lastHeard(), open)
		for _, b := range silent {
			// Its connection stays, in case the reply is only late, but holds up no other batch.
			if b.endTurn() {
				s.failed(ErrTimeout)
			}
			w.end(b)
		}
	}
}

// credit is how much silence a step counts for.
func (w *watch) credit(took time.Duration) time.Duration {
	if took > 2*w.step {
		return w.step
	}
	return took
}

// look takes one step, and returns the batches that it gives up. Once the link is closed, callers mind their own time.
func (w *watch) look(now mono.Time, passed time.Duration, heard mono.Time, open bool) (silent []*batch, more bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for b := range w.batches {
		if heard > b.began {
			b.carried = 0
		}
		b.quiet = min(b.quiet+passed, now.Sub(max(b.began, heard)))
		if progress := mono.Time(b.progressAt.Load()); progress != 0 {
			b.stuck = min(b.stuck+passed, now.Sub(progress))
		}
		if b.carried+b.quiet >= w.timeout || b.stuck >= stuckTimeouts*w.timeout {
			b.givenUp.Store(true)
			silent = append(silent, b)
		} else if !open || now.Sub(b.began) >= w.timeout-w.step {
			b.rouse()
		}
	}
	w.running = open && len(w.batches) > 0
	return silent, w.running
}
