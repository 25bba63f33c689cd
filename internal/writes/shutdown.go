package writes

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/nearcache/nearcache/internal/run/tasks"
)

const (
	closePatience = 2 * time.Second
	leavePatience = time.Second
	keysNamed     = 5 // in the error of Shutdown
)

// Refuse makes later calls of Write return ErrClosed.
func (p *Path) Refuse() { p.stopped.Store(true) }

// Unsettled is the error for one who stops waiting for a Shutdown that goes on. It is nil if no write is left.
func (p *Path) Unsettled() error {
	if left := int(p.underWay.Load()) + p.outbox.depth(); left > 0 {
		return fmt.Errorf("%w: %d writes are left, and another call of Shutdown still waits for them", ErrDeferred, left)
	}
	return nil
}

// Shutdown stops new writes, and gives those that are under way or deferred until ctx ends to reach Redis.
func (p *Path) Shutdown(ctx context.Context) error {
	p.Refuse()
	p.drain(ctx)
	p.leave(ctx)
	p.outbox.close()
	p.retrying.Stop(closePatience)
	left := p.outbox.depth()
	if left == 0 {
		return nil
	}
	keys := p.outbox.keys()
	slices.Sort(keys)
	keys = keys[:min(len(keys), keysNamed)]
	p.opts.Log.Log(slog.LevelError, "writes were lost at Close; what they cover is stale until its TTL", slog.Attr{},
		slog.Int("writes", left), slog.Any("first", keys))
	if len(keys) == 0 {
		return fmt.Errorf("%w: closed with %d writes that Redis has, but that were not published", ErrDropped, left)
	}
	return fmt.Errorf("%w: closed with %d writes that Redis has not confirmed, among them %q", ErrDropped, left, keys)
}

func (p *Path) drain(ctx context.Context) {
	for (p.underWay.Load() > 0 || p.outbox.depth() > 0) && tasks.Sleep(ctx, time.Millisecond) {
	}
}

// leave repeats what a failover has undone by now, and then tells those who live on that nobody will repeat more.
func (p *Path) leave(ctx context.Context) {
	checking, cancel := context.WithTimeout(ctx, leavePatience)
	defer cancel()
	p.Watch.Check(checking)
	heard := checking.Err() == nil
	p.drain(ctx)

	leaving, cancel := context.WithTimeout(ctx, leavePatience)
	defer cancel()
	if !heard {
		cancel() // one wait for a silent Redis is enough
	}
	if farewell := p.Watch.Stop(leaving); farewell != nil {
		_, _ = p.opts.Bus.Publish(leaving, leavePatience, farewell) // without it, others learn at their next heartbeat
	}
	p.drain(ctx)
	p.opts.Bus.Shutdown(leaving)
}
