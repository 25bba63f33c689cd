package counter_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/counter"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

const badKey = "bad\x00"

// picky is a Save that refuses any key with a zero byte, until it is mended.
func (w *world) picky(mended *atomic.Bool) func(context.Context, counter.Batch[string]) error {
	return func(ctx context.Context, b counter.Batch[string]) error {
		for key := range b.Deltas {
			if strings.Contains(key, "\x00") && !mended.Load() {
				w.db.see(b)
				return errors.New("invalid byte sequence")
			}
		}
		return w.db.save(ctx, b)
	}
}

// byDefault leaves every wait as users have it.
func byDefault(s *setup) { s.SaveEvery, s.Timing = 0, counter.Timing{} }

func inBubble(t *testing.T, test func(*world)) {
	testbed.InBubble(t, func(t *testing.T, server testbed.Redis) { test(newWorld(t, server)) })
}

func (w *world) wantNothingLeft() {
	w.Helper()
	if fields := w.admin.HGetAll(w.Context(), w.key()).Val(); len(fields) > 0 {
		w.Fatalf("Redis still has %.40q", fields)
	}
}

func TestAKeyThatCannotBeSavedHoldsUpNoOther(t *testing.T) {
	onEach(t, func(w *world) {
		var mended atomic.Bool
		in, want := w.start(eagerly, onSyncOnly, saving(w.picky(&mended))), totals{}
		addAll := func(n int64, keys ...string) {
			for i := range 40 {
				keys = append(keys, "k"+strconv.Itoa(i))
			}
			for _, key := range keys {
				in.add(key, n)
				want[key] += n
			}
			in.sync()
		}
		addAll(1, badKey)
		testbed.Eventually(w, "the first batch to fail", func() bool { return in.Stats().SaveErrors > 0 })
		for _, n := range []int64{10, 100} {
			addAll(n, badKey, "late")
			testbed.Eventually(w, "all the others to be saved", func() bool {
				saved := w.db.totals()
				for key, sum := range want {
					if key != badKey && saved[key] < sum-1 {
						return false
					}
				}
				return true
			})
		}
		testbed.Eventually(w, "the log to single the key out", func() bool { return strings.Contains(in.log.String(), `keys="[bad\x00]"`) })
		in.wantPending(badKey, 111)
		if got := in.Stats().AsideKeys; got != 42 || !strings.Contains(in.log.String(), "k39") {
			w.Fatalf("%d keys are aside, and the log has %s", got, in.log.String())
		}

		mended.Store(true)
		w.awaitSaved()
		in.shutdown()
		w.db.want(want)
		in.wantAlarms(0, 0)
		w.wantNothingLeft()
	})
}

// The hash is larger than one seal looks at.
func TestAStuckBatchOfTheReleaseIsSetAsideWhole(t *testing.T) {
	w := newWorld(t, testbed.RunServer(t))
	const id, sealed, open = "0123456789abcdef0123456789abcdef01234567", 1000, 3000
	fields, want := map[string]string{"#": fmt.Sprintf("nc1|%d|7|%s||12|0|DEAD.40", sealed+open, id)}, totals{}
	for i := range open {
		key := strconv.Itoa(i)
		if i == 0 {
			key = badKey
		}
		fields["+"+key], want[key] = "2", 2
		if i < sealed {
			fields["="+key], fields["#batch"], want[key] = "-9007199254740993", fields["#batch"]+key+"#", 2-9007199254740993
		}
	}
	must(t, w.admin.HSet(t.Context(), w.key(), fields).Err())
	var mended atomic.Bool
	in := w.start(eagerly, saving(w.picky(&mended)))
	testbed.Eventually(t, "the later adds to be saved", func() bool { return in.Stats().Saves > sealed && len(w.db.totals()) == open-1 })
	in.wantPending(badKey, want[badKey])
	mended.Store(true)
	w.awaitSaved()
	in.shutdown()
	w.db.want(want)
	if !w.db.applied[id] {
		t.Error("the batch lost its ID")
	}
	w.wantNothingLeft()
}

func TestWhatIsAsideLeavesRoomForOtherKeys(t *testing.T) {
	inBubble(t, func(w *world) {
		in := w.start(byDefault, saving(w.picky(new(atomic.Bool))), func(s *setup) { s.MaxKeys = 2 })
		in.add("a", 1)
		in.send(badKey, 1)
		in.add("b", 1)
		in.add("c", 1)
		time.Sleep(30 * time.Second)
		w.db.want(totals{"b": 1, "c": 1})
	})
}

func TestNewBadKeysDoNotKeepTakingAHotKeyWithThem(t *testing.T) {
	inBubble(t, func(w *world) {
		in := w.start(byDefault, saving(w.picky(new(atomic.Bool))))
		for i := range 120 {
			in.add(badKey+strconv.Itoa(i), 1)
			in.send("hot", 1)
			time.Sleep(time.Second)
		}
		if got := w.db.totals()["hot"]; got < 95 {
			w.Fatalf("%d of 120 adds are saved", got)
		}
	})
}

func TestABadKeyThatHangsLeavesTimeForTheOthers(t *testing.T) {
	inBubble(t, func(w *world) {
		in := w.start(byDefault, saving(func(ctx context.Context, b counter.Batch[string]) error {
			if b.Deltas[badKey] != 0 {
				<-ctx.Done()
				return ctx.Err()
			}
			return w.db.save(ctx, b)
		}))
		in.send(badKey, 1)
		for range 200 {
			time.Sleep(2 * time.Second)
			in.send("a", 1)
		}
		if got := in.Stats().Saves; got < 40 {
			w.Fatalf("%d of 80 rounds saved", got)
		}
	})
}

func TestAnOutageSetsFewBatchesAsideAndTheyGoFirst(t *testing.T) {
	inBubble(t, func(w *world) {
		var up, sawNew atomic.Bool
		in, want := w.start(byDefault, saving(func(ctx context.Context, b counter.Batch[string]) error {
			if !up.Load() {
				return w.db.fail(ctx, b)
			}
			w.db.mu.Lock()
			_, old := w.db.batches[b.ID]
			w.db.mu.Unlock()
			if sawNew.CompareAndSwap(false, !old); old && sawNew.Load() {
				w.Error("a new batch was saved before one that may have committed")
			}
			return w.db.save(ctx, b)
		})), totals{}
		for range 24 {
			for i := range 50 {
				in.add(strconv.Itoa(i), 1)
				want[strconv.Itoa(i)]++
			}
			time.Sleep(5*time.Second + time.Millisecond)
		}
		up.Store(true)
		time.Sleep(10 * time.Second)
		w.db.want(want)
		if got := in.Stats().Saves; got > 25 {
			w.Fatalf("two minutes left %d batches", got)
		}
	})
}

func TestInstancesThatLiveBrieflyGetPastABadKey(t *testing.T) {
	inBubble(t, func(w *world) {
		for _, key := range []string{badKey, "a"} {
			in := w.start(byDefault, saving(w.picky(new(atomic.Bool))))
			in.add(key, 1)
			in.shutdown()
			time.Sleep(time.Minute)
		}
		w.db.want(totals{"a": 1})
	})
}
