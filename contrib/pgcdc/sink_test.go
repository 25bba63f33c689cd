package pgcdc

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/tiered"
)

func TestTargetsShareOneLimitOnPartsInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := openSink(nil, Options{}, nil, nil)
		if err != nil {
			t.Fatal(err)
		}
		keys := map[tiered.KeyParts]bool{}
		for i := range parallelParts * partKeys {
			keys[tiered.KeyOf(strconv.Itoa(i))] = true
		}
		var begun, sent atomic.Int64
		var targets sync.WaitGroup
		answer := make(chan struct{})
		for range parallelTargets {
			targets.Go(func() {
				err := inParts(t.Context(), s.parts, keys, func(_ context.Context, part map[tiered.KeyParts]bool) error {
					begun.Add(1)
					<-answer
					sent.Add(int64(len(part)))
					return nil
				})
				if err != nil {
					t.Error(err)
				}
			})
		}
		if synctest.Wait(); begun.Load() != partsInFlight {
			t.Errorf("%d parts are in flight, want %d", begun.Load(), partsInFlight)
		}
		close(answer)
		if targets.Wait(); int(sent.Load()) != parallelTargets*len(keys) {
			t.Errorf("%d keys were sent, want %d", sent.Load(), parallelTargets*len(keys))
		}
	})
}

func runRedis(t *testing.T) (*miniredis.Miniredis, *redis.Client) {
	server := miniredis.RunT(t)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	t.Cleanup(func() { rdb.Close() })
	return server, rdb
}

// gate is a go-redis hook that sees the text of each command, and may delay or fail it.
type gate func(text string) error

func (g gate) DialHook(next redis.DialHook) redis.DialHook { return next }

func (g gate) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if err := g(fmt.Sprint(cmd.Args())); err != nil {
			return err
		}
		return next(ctx, cmd)
	}
}

func (g gate) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			if err := g(fmt.Sprint(cmd.Args())); err != nil {
				return err
			}
		}
		return next(ctx, cmds)
	}
}

func TestATargetThatHasBegunOutlastsAnothersFailure(t *testing.T) {
	server, rdb := runRedis(t)
	begun, failed := make(chan struct{}), make(chan struct{})
	begin, fail := sync.OnceFunc(func() { close(begun) }), sync.OnceFunc(func() { close(failed) })
	rdb.AddHook(gate(func(text string) error {
		switch {
		case strings.Contains(text, "good:c:first"):
			begin()
			<-failed
			time.Sleep(200 * time.Millisecond) // for the failure to reach the attempt
		case strings.Contains(text, "bad:c:first"):
			<-begun
			fail()
			return errors.New("refused")
		}
		return nil
	}))
	good, bad := cacheID{service: "good", name: "c"}, cacheID{service: "bad", name: "c"}
	opts := Options{RedisTimeout: time.Second, Logger: slog.New(slog.DiscardHandler)}
	s, err := openSink(rdb, opts, []*rule{{cache: good}, {cache: bad}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer s.close()
	writes := writeSet{}
	writes.add([]write{
		{target: target{cache: bad}, kind: deletion, key: tiered.KeyOf("first")},
		{target: target{cache: good}, kind: deletion, key: tiered.KeyOf("first")},
		{target: target{cache: good}, kind: invalidation, key: tiered.KeyOf("second"), version: 1},
	})
	if err := s.send(t.Context(), writes); !errors.Is(err, tiered.ErrDeferred) {
		t.Errorf("got %v, want ErrDeferred", err)
	}
	if !server.Exists("good:c:second") {
		t.Error("the healthy cache's later write was not sent")
	}
}
