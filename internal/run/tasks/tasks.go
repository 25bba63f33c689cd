// Package tasks tracks work that a Close must wait for.
//
// Invariant: once a Group has been stopped it starts nothing, so what Stop has waited for is all that there is.
package tasks

import (
	"context"
	"sync"
	"time"
)

// Group is a sync.WaitGroup that may be joined while it is being stopped.
type Group struct {
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex // guards running, and orders Enter with Stop
	running int
	idle    chan struct{} // closed once stopped with nothing running
}

// NewGroup returns a Group that is open for work.
func NewGroup() *Group {
	ctx, cancel := context.WithCancel(context.Background())
	return &Group{ctx: ctx, cancel: cancel, idle: make(chan struct{})}
}

// Context ends when Stop is called.
func (g *Group) Context() context.Context { return g.ctx }

// Enter reports whether work may start. If so, Leave must follow.
func (g *Group) Enter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.running++
	return true
}

// Leave ends what Enter began.
func (g *Group) Leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running--
	if g.running == 0 && g.ctx.Err() != nil {
		close(g.idle)
	}
}

// Go runs work in a goroutine, unless the group has been stopped.
func (g *Group) Go(work func(context.Context)) bool {
	if !g.Enter() {
		return false
	}
	go func() {
		defer g.Leave()
		work(g.ctx)
	}()
	return true
}

// Stop refuses new work, cancels the context, and waits at most patience for what is running.
func (g *Group) Stop(patience time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	g.Shutdown(ctx)
}

// Shutdown is Stop until ctx ends. It reports whether all work has ended.
func (g *Group) Shutdown(ctx context.Context) bool {
	g.mu.Lock()
	if g.ctx.Err() == nil && g.running == 0 {
		close(g.idle)
	}
	g.cancel()
	g.mu.Unlock()
	select {
	case <-g.idle:
	case <-ctx.Done():
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.running == 0
}

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
