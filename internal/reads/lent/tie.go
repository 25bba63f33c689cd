package lent

import (
	"context"
	"sync"
	"time"
)

// Tie binds a closure to the call that gave it. A closure may capture anything, so whatever it does once that call
// has ended may be done with another request's data.
type Tie struct {
	ctx    context.Context
	cancel context.CancelFunc

	mu     sync.Mutex      // guards caller, which is ours only until End
	caller context.Context // nil from then on
}

// NewTie must be called before the caller's call returns, and End when it does.
func NewTie(caller context.Context, values *Context) *Tie {
	t := &Tie{caller: caller}
	// Nothing is derived from the caller's context, which would be watched after its reuse. A call ends when that
	// context does, so End passes a cancellation on.
	if deadline, ok := caller.Deadline(); ok {
		t.ctx, t.cancel = context.WithDeadline(values, deadline)
	} else {
		t.ctx, t.cancel = context.WithCancel(values)
	}
	return t
}

// Context is for the closure. It ends with the call.
func (t *Tie) Context() context.Context { return t.ctx }

// End says that the call is returning.
func (t *Tie) End() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.caller = nil
	t.cancel()
}

// Err is nil while the call goes on and its caller has not given up. It is nil for a nil Tie.
func (t *Tie) Err() error {
	if t == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	// The closure may have met the deadline on a socket, before either context's timer has run.
	if deadline, ok := t.ctx.Deadline(); ok && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	if t.caller == nil {
		return context.Canceled
	}
	return t.caller.Err()
}
