package chaos

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
)

// flatterer takes the check of freshness out: each replica seems to show the last beacon that the primary has taken.
type flatterer struct {
	written sync.Map // by key
	edited  atomic.Bool
}

func (f *flatterer) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (f *flatterer) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (f *flatterer) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		for _, cmd := range cmds {
			words := cmd.Args()
			for i, word := range words {
				key := text(word)
				if !strings.HasPrefix(key, service+":#beacon:") || cmd.Err() != nil {
					continue
				}
				if read, ok := cmd.(*redis.SliceCmd); ok {
					read.Val()[i-1], _ = f.written.Load(key)
					f.edited.Store(true)
				} else if strings.HasPrefix(cmd.Name(), "eval") {
					f.written.Store(key, text(words[i+1]))
				}
			}
		}
		return err
	}
}

func text(word any) string {
	if pointer, ok := word.(*string); ok {
		return *pointer
	}
	return fmt.Sprint(word)
}

func catchesAReplicaThatIsTakenForFresh(t *testing.T) {
	t.Parallel()
	cfg := short(Named)
	cfg.onlyFault, cfg.everyFault = laggingReplica, true
	if report := run(t, cfg); report.Err() != nil || report.ReplicaHits == 0 {
		t.Fatalf("with the check: %v, %d replica hits\n%s", report.Err(), report.ReplicaHits, strings.Join(report.Examples, "\n\n"))
	}
	const seeds = 20
	for cfg.Seed = range uint64(seeds) {
		off := new(flatterer)
		cfg.hook = off
		report := run(t, cfg)
		if !off.edited.Load() {
			t.Fatal("no beacon was read")
		}
		if report.Violations > 0 {
			t.Log(report.Examples[0])
			return
		}
	}
	t.Fatalf("no violation in %d rounds", seeds)
}
