package counter_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/counter"
)

func TestEachShutdownKeepsItsOwnDeadline(t *testing.T) {
	inBubble(t, func(w *world) {
		in, first := w.start(byDefault), make(chan error)
		in.proxy.Blackhole()
		in.add("a", 1)
		go func() { first <- in.Shutdown(patient(w)) }()
		time.Sleep(time.Second)

		began := time.Now()
		wantErr(w.T, in.Shutdown(brief(w.T)), context.DeadlineExceeded)
		if took := time.Since(began); took > time.Second {
			w.Errorf("the second took %v", took)
		}
		wantErr(w.T, <-first, counter.ErrDropped)
		wantErr(w.T, in.Shutdown(brief(w.T)), counter.ErrDropped)
	})
}

func TestShutdownWithNothingToSendWaitsForASilentRedisOnce(t *testing.T) {
	inBubble(t, func(w *world) {
		in := w.start(byDefault)
		in.send("a", 1)
		in.proxy.Blackhole()
		time.Sleep(6 * time.Second) // a round is under way
		began := time.Now()
		in.shutdown()
		if took := time.Since(began); took > 5*time.Second {
			w.Errorf("it took %v", took)
		}
	})
}

func TestACounterGoesOnOnceRedisStopsRefusing(t *testing.T) {
	for _, refused := range []string{"time", "evalsha"} {
		inBubble(t, func(w *world) {
			var granted atomic.Bool
			in := w.start(byDefault, func(s *setup) {
				s.hook = hook(func(ctx context.Context, cmd redis.Cmder, next redis.ProcessHook) error {
					if cmd.Name() == refused && !granted.Load() {
						return errors.New("NOPERM this user has no permissions")
					}
					return next(ctx, cmd)
				})
			})
			in.add("a", 1)
			time.Sleep(12 * time.Second)
			w.db.want(totals{})
			granted.Store(true)
			time.Sleep(12 * time.Second)
			w.db.want(totals{"a": 1})
		})
	}
}
