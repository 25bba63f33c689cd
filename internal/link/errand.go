package link

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// errand is the round trips that answer some ops. It is their context too, which is how a handshake finds it.
type errand struct {
	context.Context
	server    *server
	class     Class
	began     mono.Time
	eachReply time.Duration // if not zero, the longest wait for a round trip or a step of a handshake

	dialed   atomic.Bool // this round trip has begun a handshake
	fresh    atomic.Bool // this round trip is its connection's first
	received int         // bytes, in the last round trip

	progressAt atomic.Int64 // a mono.Time: when it was sent, or last heard anything
	givenUp    atomic.Bool  // by the watch
}

func (s *server) newErrand(ctx context.Context, class Class) *errand {
	return &errand{Context: ctx, server: s, class: class, began: mono.Now()}
}

type errandKey struct{}

// Value implements context.Context.
func (e *errand) Value(key any) any {
	if key == (errandKey{}) {
		return e
	}
	return e.Context.Value(key)
}

// over reports whether its time has run out. A socket can know that before a context does.
func (e *errand) over() bool {
	end, _ := e.Deadline()
	return time.Until(end) <= 0 || errors.Is(e.Err(), context.Canceled)
}

// timeout is how long its next round trip may take.
func (e *errand) timeout() time.Duration {
	end, _ := e.Deadline()
	if e.eachReply != 0 {
		return min(time.Until(end), e.eachReply)
	}
	return time.Until(end)
}

// ranOut reports whether err is for want of time.
func (e *errand) ranOut(err error) bool { return unreachable(err) && e.over() }

// heard notes that the server has sent something. What comes too late for its own readers keeps no others waiting.
func (e *errand) heard() {
	if !e.givenUp.Load() {
		now := int64(mono.Now())
		e.progressAt.Store(now)
		e.server.heardAt.Store(now)
	}
}

func (s *server) lastHeard() mono.Time { return mono.Time(s.heardAt.Load()) }

// handshakes is a go-redis hook that hears each step of a new connection's handshake.
type handshakes struct{}

func (handshakes) DialHook(next redis.DialHook) redis.DialHook { return next }

// ProcessHook sees nothing but handshakes, since our own commands all go in pipelines.
func (handshakes) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return shake(ctx, func() error { return next(ctx, cmd) })
	}
}

func (handshakes) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if len(cmds) > 0 {
			if _, ours := cmds[0].(*redis.RawWriteToCmd); ours {
				return next(ctx, cmds)
			}
		}
		return shake(ctx, func() error { return next(ctx, cmds) })
	}
}

// shake takes a step of a handshake, unless its errand's time has run out.
func shake(ctx context.Context, step func() error) error {
	e, ok := ctx.Value(errandKey{}).(*errand)
	if !ok {
		return step()
	}
	e.dialed.Store(true)
	if e.over() {
		return context.DeadlineExceeded
	}
	err := step()
	if !unreachable(err) {
		e.fresh.Store(true)
		e.heard()
	}
	return err
}

// unreachable tells a server that cannot be talked to from one that answers with an error.
func unreachable(err error) bool {
	if err == nil {
		return false
	}
	_, answered := errors.AsType[redis.Error](err)
	return !answered || redis.IsAuthError(err) || redis.IsMaxClientsError(err)
}

// deadline hands out contexts that end after a timeout, or a little sooner: errands that start close together share one.
// Setting a timer can wake a thread, which would cost a lone read more than all else here.
type deadline struct {
	ctx     context.Context
	cancel  context.CancelFunc // never called: errands may be using ctx until it ends
	renewAt mono.Time
}

// deadlineSteps is how many contexts a deadline makes in one timeout, at most.
const deadlineSteps = 32

func (d *deadline) after(timeout time.Duration, now mono.Time) context.Context {
	if now >= d.renewAt {
		d.ctx, d.cancel = context.WithTimeout(context.Background(), timeout)
		d.renewAt = now.Add(timeout / deadlineSteps)
	}
	return d.ctx
}
