package testbed

import (
	"context"
	"fmt"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/run/tasks"
)

// Embedded is a miniredis in this process, whose keys expire with the clock.
type Embedded struct {
	*miniredis.Miniredis
	clock *tasks.Group
}

// StartEmbedded ages keys every tick. A tick of zero is exact, but makes each command sort all the keys.
func StartEmbedded(tick time.Duration) (*Embedded, error) {
	m, err := miniredis.Run()
	if err != nil {
		return nil, fmt.Errorf("testbed: start miniredis: %w", err)
	}
	e := &Embedded{m, tasks.NewGroup()}
	if tick == 0 {
		m.ClockTTL(true)
		return e, nil
	}
	e.clock.Go(func(ctx context.Context) {
		for last := time.Now(); tasks.Sleep(ctx, tick); {
			elapsed := time.Since(last)
			m.FastForward(elapsed)
			last = last.Add(elapsed)
		}
	})
	return e, nil
}

// Client implements Redis.
func (e *Embedded) Client(o ClientOptions) redis.UniversalClient { return o.single(e.Addr()) }

// Addrs implements Redis.
func (e *Embedded) Addrs() []string { return []string{e.Addr()} }

// Close implements Redis.
func (e *Embedded) Close() {
	e.clock.Stop(patience)
	e.Miniredis.Close()
}
