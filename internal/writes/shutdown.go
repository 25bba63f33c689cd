package writes

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/nearcache/nearcache/internal/tasks"
)

const (
	closePatience = 2 * time.Second
	keysNamed     = 5 // in the error of Shutdown
)

// Close is Shutdown with two seconds.
func (p *Path) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closePatience)
	defer cancel()
	return p.Shutdown(ctx)
}

// Shutdown stops new writes, and gives those that are under way or deferred until ctx ends to reach Redis.
func (p *Path) Shutdown(ctx context.Context) error {
	p.writing.Stop(0)
	for (p.underWay.Load() > 0 || p.outbox.depth() > 0) && tasks.Sleep(ctx, time.Millisecond) {
	}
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
