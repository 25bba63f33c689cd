package pgcdc

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/nearcache/nearcache/internal/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func TestTargetsShareOneLimitOnPartsInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inFlight := semaphore.NewWeighted(partsInFlight)
		keys := map[tiered.KeyParts]bool{}
		for i := range parallelParts * partKeys {
			keys[tiered.KeyOf(strconv.Itoa(i))] = true
		}
		var begun, sent atomic.Int64
		var targets sync.WaitGroup
		answer := make(chan struct{})
		for range parallelTargets {
			targets.Go(func() {
				err := inParts(t.Context(), inFlight, keys, func(_ context.Context, part map[tiered.KeyParts]bool) error {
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

// Each further part would wait out a timeout of its own, before the fault is reported and the batch tried again.
func TestAnAttemptBeginsNoPartAfterOneHasFailed(t *testing.T) {
	proxy := testbed.RunProxy(t)
	rdb := testbed.Connect(t, testbed.RunEmbedded(t), testbed.ClientOptions{Proxy: proxy})
	var rules []*rule
	writes := writeSet{}
	for i := range parallelTargets {
		id := cacheID{service: "shop", name: "cache" + strconv.Itoa(i)}
		rules = append(rules, &rule{cache: id})
		for key := range parallelParts * partKeys {
			writes.add([]write{{target: target{cache: id}, kind: invalidation, key: tiered.KeyOf(strconv.Itoa(key)), version: 1}})
		}
	}
	proxy.Blackhole()
	s, err := openSink(rdb, Options{RedisTimeout: 20 * time.Millisecond, Logger: slog.New(slog.DiscardHandler)}, rules, nil)
	if err != nil {
		t.Fatal(err)
	}
	if err := s.send(t.Context(), writes); !errors.Is(err, tiered.ErrDeferred) {
		t.Errorf("got %v, want ErrDeferred", err)
	}
	var begun int
	left := fmt.Sprint(s.services["shop"].Close())
	if _, err := fmt.Sscanf(left, tiered.ErrDropped.Error()+": closed with %d writes", &begun); err != nil || begun > partsInFlight*partKeys {
		t.Errorf("Close says %q, want at most %d writes", left, partsInFlight*partKeys)
	}
}
