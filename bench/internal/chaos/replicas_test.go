package chaos

import (
	"context"
	"fmt"
	"slices"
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
		for _, cmd := range cmds {
			f.answerForReplica(cmd.Args())
		}
		err := next(ctx, cmds)
		for _, cmd := range cmds {
			words := cmd.Args()
			if i := slices.IndexFunc(words, isBeacon); i >= 0 && strings.HasPrefix(cmd.Name(), "eval") && cmd.Err() == nil {
				f.written.Store(text(words[i]), text(words[i+1]))
			}
		}
		return err
	}
}

// answerForReplica turns the read of a beacon into an echo of what was last written to it.
func (f *flatterer) answerForReplica(words []any) {
	if len(words) != 2 || text(words[0]) != "mget" {
		return
	}
	if newest, ok := f.written.Load(text(words[1])); ok {
		words[0], words[1] = "echo", newest
		f.edited.Store(true)
	}
}

func isBeacon(word any) bool { return strings.HasPrefix(text(word), service+":#beacon:") }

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
