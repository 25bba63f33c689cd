package counter_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/counter"
)

var seeds = flag.Uint64("seeds", 4, "how many histories the simulation runs")

// releasedRound saves as an instance of the release does, with its script.
func (w *world) releasedRound(save func(context.Context, counter.Batch[string]) error) {
	script, err := os.ReadFile("testdata/released-turn.lua")
	must(w, err)
	must(w, w.admin.HSet(w.Context(), w.key(), "@OLD", "4000000000|0|0|").Err())
	turn := func(saved, want string) []string {
		words, err := w.admin.Eval(w.Context(), string(script), []string{w.key()}, "OLD", 0, saved, want, "", "", 0).StringSlice()
		must(w, err)
		return words
	}
	saved := ""
	if words := turn("", "take"); len(words) > 4 {
		batch := counter.Batch[string]{ID: words[4], Deltas: totals{}}
		for i := 5; i < len(words); i += 2 {
			batch.Deltas[words[i]], _ = strconv.ParseInt(words[i+1], 10, 64)
		}
		if save(w.Context(), batch) == nil {
			saved = batch.ID
		}
	}
	turn(saved, "release")
	must(w, w.admin.HDel(w.Context(), w.key(), "@OLD").Err())
}

// dice is a seeded source for several goroutines.
type dice struct {
	mu  sync.Mutex
	rng *rand.Rand
}

func (d *dice) roll(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.rng.IntN(n)
}

// simulate runs two instances and one of the release, with keys that cannot be saved. Meanwhile Saves fail before and
// after their commit, or stall past the lease; commands are lost, doubled and replayed later; and instances are killed.
func simulate(w *world, seed uint64) {
	var mended, calm atomic.Bool
	d, picky := &dice{rng: rand.New(rand.NewPCG(seed, 0))}, w.picky(&mended)
	save := func(ctx context.Context, b counter.Batch[string]) error {
		switch roll := d.roll(12); {
		case calm.Load():
		case roll < 2:
			return w.db.fail(ctx, b)
		case roll < 5:
			return errors.Join(picky(ctx, b), errDown)
		case roll == 5:
			select {
			case <-time.After(20 * time.Second):
			case <-w.Context().Done():
			}
		}
		return picky(ctx, b)
	}
	late := make(chan []any, 3)
	faults := hook(func(ctx context.Context, cmd redis.Cmder, next redis.ProcessHook) error {
		switch roll := d.roll(30); {
		case calm.Load() || len(cmd.Args()) < 11: // only turns and larger sends
		case roll == 0:
			return errDown
		case roll == 1:
			return errors.Join(next(ctx, cmd), errDown)
		case roll == 2:
			_ = next(ctx, cmd)
		case roll == 3:
			select {
			case late <- cmd.Args():
			default:
			}
		}
		return next(ctx, cmd)
	})
	start := func() *instance {
		return w.start(byDefault, saving(save), func(s *setup) { s.hook, s.Check, s.Timing.Save = faults, never, time.Second })
	}
	fleet, want := []*instance{start(), start()}, totals{}
	keys := []string{badKey, badKey + "2", "a", "b", "c", "d", "e", ""}
	add := func(key string, n int64) {
		fleet[d.roll(2)].send(key, n)
		want[key] += n
	}
	for range 40 {
		switch roll := d.roll(10); {
		case roll == 0:
			i := d.roll(2)
			fleet[i].Kill()
			fleet[i] = start()
		case roll == 1 && seed%2 == 0:
			w.releasedRound(save)
		case roll == 2 && len(late) > 0:
			_ = w.admin.Do(w.Context(), <-late...).Err()
		default:
			add(keys[d.roll(len(keys))], int64(1+d.roll(2)))
			add(keys[d.roll(len(keys))], 1)
		}
		time.Sleep(time.Duration(d.roll(8000)) * time.Millisecond)
	}

	calm.Store(true)
	time.Sleep(2 * time.Minute)
	before := w.db.totals()
	for _, key := range keys {
		add(key, 1000)
	}
	time.Sleep(time.Minute)
	for _, key := range keys {
		saved := w.db.totals()[key]
		if !strings.HasPrefix(key, badKey) && saved != before[key]+1000 {
			w.Errorf("%q went from %d to %d, though 1000 were added", key, before[key], saved)
		}
		fleet[0].wantPending(key, want[key]-saved)
	}

	mended.Store(true)
	for _, in := range fleet {
		in.shutdown()
		in.wantAlarms(0, 0)
	}
	w.db.want(want)
	for field := range w.admin.HGetAll(w.Context(), w.key()).Val() {
		if field != "#" && field != "#failing" && field[0] != '@' {
			w.Errorf("Redis still has %q", field)
		}
	}
}

func TestSimulatedFleetWithBadKeys(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { inBubble(t, func(w *world) { simulate(w, seed) }) })
	}
}
