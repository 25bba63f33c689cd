package outage

import (
	"context"
	"strconv"
	"sync/atomic"

	"github.com/nearcache/nearcache/bench/internal/rivals"
	"github.com/nearcache/nearcache/internal/run/tasks"
)

// subject is a way to cache, with its own instances and its own origin.
type subject struct {
	Config
	meter     *meter
	instances []rivals.Getter
}

func valueOf(key int) string { return "row " + strconv.Itoa(key) }

// origins returns a loader for each instance.
func (s *subject) origins() (loaders []rivals.Getter) {
	for range s.Instances {
		var running atomic.Int64
		loaders = append(loaders, func(ctx context.Context, key int) (string, error) {
			s.meter.load(running.Add(1))
			defer running.Add(-1)
			if !tasks.Sleep(ctx, s.OriginLatency) {
				return "", ctx.Err()
			}
			return valueOf(key), nil
		})
	}
	return loaders
}
