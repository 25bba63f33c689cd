package loads

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nearcache/nearcache/internal/reads"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
)

// gated is a Work whose loaders return when it is closed.
type gated chan struct{}

func (gated) Data(int) struct{}        { return struct{}{} }
func (gated) Context() context.Context { return context.Background() }
func (gated) Store(*Batch[struct{}])   {}

func (g gated) Load(ctx context.Context, _ *Batch[struct{}], permit *Permit) {
	if permit != nil {
		_, _ = permit.Run(ctx, nil, false, func(context.Context) error { <-g; return nil })
	}
}

func TestKeyWhoseLoadersHangHoldsUpNoOtherBusyKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGroup[struct{}](Options{Limiter: NewLimiter(64, tasks.NewGroup()), Timeout: time.Hour})
		// Each call may share no load that has begun.
		read := func(work gated, keys ...string) []*Load[struct{}] {
			var wants []Want
			for _, key := range keys {
				wants = append(wants, Want{Exact: true, Key: key, Began: mono.Now().Add(time.Hour), State: &reads.State{Trust: reads.Offline, Start: reads.StartAlways}})
			}
			defer synctest.Wait()
			return g.Enter(wants, len(keys), work)
		}
		hung, slow := make(gated), make(gated)
		defer close(hung)
		for range maxPerKey {
			read(hung, "hung")
			read(slow, "a", "b")
		}
		next := read(slow, "a", "hung", "b")
		close(slow)
		synctest.Wait()
		if !closed(next[0].Batch.loaded) || closed(next[1].Batch.permitted) {
			t.Error("a must be loaded, while hung waits for room")
		}
		if next[0].Batch != next[2].Batch {
			t.Error("keys that wait for the same loaders were loaded apart")
		}
	})
}
