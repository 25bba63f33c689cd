package overload

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/nearcache/nearcache/bench/internal/rivals"
	"github.com/nearcache/nearcache/internal/run/tasks"
)

const originPool = 64 // connections to the database

var padding = strings.Repeat(" row", 64)

func valueOf(key int) string { return strconv.Itoa(key) + padding }

// instance is one process of a service, with its own origin.
type instance struct {
	Config
	get   rivals.Getter
	pool  *semaphore.Weighted
	loads atomic.Int64
}

func newInstance(cfg Config) *instance {
	return &instance{Config: cfg, pool: semaphore.NewWeighted(originPool)}
}

func (in *instance) load(ctx context.Context, key int) (string, error) {
	in.loads.Add(1)
	if err := in.pool.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer in.pool.Release(1)
	if !tasks.Sleep(ctx, in.OriginLatency) {
		return "", ctx.Err()
	}
	return valueOf(key), nil
}

// read is nil for the right value in time.
func (in *instance) read(ctx context.Context, key int, due time.Time) error {
	deadline := due.Add(in.Deadline)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	switch value, err := in.get(ctx, key); {
	case err != nil:
		return err
	case strings.TrimSuffix(value, padding) != strconv.Itoa(key):
		return fmt.Errorf("key %d read as %q", key, value)
	case time.Now().After(deadline):
		return context.DeadlineExceeded
	}
	return nil
}
