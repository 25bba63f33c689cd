package server

import (
	"context"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/nearcache/nearcache/internal/tasks"
)

// expireEvery is how often an embedded server's keys age. With miniredis's own ClockTTL, every command would sort
// all the keys.
const expireEvery = 100 * time.Millisecond

type embedded struct {
	*miniredis.Miniredis
	clock *tasks.Group
}

func startEmbedded() (*embedded, error) {
	m, err := miniredis.Run()
	if err != nil {
		return nil, err
	}
	e := &embedded{m, tasks.NewGroup()}
	e.clock.Go(func(ctx context.Context) {
		for last := time.Now(); tasks.Sleep(ctx, expireEvery); {
			elapsed := time.Since(last)
			m.FastForward(elapsed)
			last = last.Add(elapsed)
		}
	})
	return e, nil
}

func (e *embedded) close() {
	e.clock.Stop(time.Minute)
	e.Close()
}
