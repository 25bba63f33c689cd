package counter_test

import (
	"context"
	"errors"
	"math"
	"math/big"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/counter"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

func TestDefaultsSendAndSaveUnasked(t *testing.T) {
	t.Parallel()
	testbed.OnEachBubbled(t, func(t *testing.T, server testbed.Redis) {
		w := newWorld(t, server)
		c, err := counter.New(w.admin, counter.Options[string]{Service: "shop", Name: w.name, Save: w.db.save})
		must(w, err)
		for _, n := range []int64{3, 4, -2, 0} {
			must(w, c.Add("a", n))
		}
		testbed.Eventually(w, "a save", func() bool { return c.Stats().Saves == 1 })
		must(w, c.Shutdown(patient(w)))
		w.db.want(totals{"a": 5})
		if left := w.admin.Keys(w.Context(), "*").Val(); len(left) > 0 {
			w.Fatalf("the last instance left %v", left)
		}
	})
}

func TestNewNamesWhatIsWrong(t *testing.T) {
	rdb, ring := redis.NewClient(&redis.Options{Addr: testbed.RunEmbedded(t).Addr()}), redis.NewRing(&redis.RingOptions{})
	defer rdb.Close()
	defer ring.Close()
	type options = counter.Options[int]
	save := newDatabase[int](t).save
	good := options{Service: "s", Name: "n", Save: save}
	for _, c := range []struct {
		rdb  redis.UniversalClient
		opts options
		want string
	}{
		{nil, good, "nil"},
		{(*redis.Client)(nil), good, "nil"},
		{ring, good, "Ring"},
		{rdb, options{Name: "n", Save: save}, "Service"},
		{rdb, options{Service: "s", Save: save}, "Name"},
		{rdb, options{Service: "s", Name: "n"}, "Save"},
		{rdb, options{Service: "s", Name: "n", Save: save, SaveEvery: -time.Second}, "SaveEvery"},
		{rdb, options{Service: "s", Name: "n", Save: save, SaveEvery: 5}, "SaveEvery"},
		{rdb, options{Service: "s", Name: "n", Save: save, MaxKeys: -1}, "MaxKeys"},
	} {
		if _, err := counter.New(c.rdb, c.opts); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q in it", err, c.want)
		}
	}
}

func TestNamesKeepCountersApart(t *testing.T) {
	w := newWorld(t, testbed.RunEmbedded(t))
	for i, names := range [][2]string{{"a", "b:#counter:c"}, {"a:#counter:b", "c"}, {"a", "c"}} {
		in := w.start(func(s *setup) { s.Service, s.Name = names[0], names[1] })
		in.send("k", int64(i+1))
		in.wantPending("k", int64(i+1))
	}
}

func TestSumsOfZeroAreNotSaved(t *testing.T) {
	onEach(t, func(w *world) {
		in := w.start(onSyncOnly)
		in.add("here", 1)
		in.add("here", -1)
		in.send("there", 1)
		in.send("there", -1)
		in.shutdown()
		if w.db.offered() != 0 || w.admin.Exists(w.Context(), w.key()).Val() != 0 {
			w.Fatalf("%d batches were offered, and Redis has %v", w.db.offered(), w.admin.HGetAll(w.Context(), w.key()).Val())
		}
	})
}

func TestManyKeysComeInSeveralBatches(t *testing.T) {
	onEach(t, func(w *world) {
		in, want := w.start(), totals{}
		for i := range 2500 {
			want[strconv.Itoa(i)] = int64(i + 1)
			in.add(strconv.Itoa(i), int64(i+1))
		}
		in.sync()
		if s := in.Stats(); s.UnsentKeys != 0 || s.UnsavedKeys != len(want) {
			w.Fatalf("got %+v", s)
		}
		in.saveAll()
		w.db.want(want)
	})
}

// It is not parallel, since AllocsPerRun counts the whole process.
func TestAddAllocatesNothingForAKnownKey(t *testing.T) {
	in := newWorld(t, testbed.RunEmbedded(t)).start(onSyncOnly)
	in.send("hot", 1)
	in.Crowd("hot")
	in.send("hot", 1)
	keys := []string{"hot"}
	for i := range 1000 {
		keys = append(keys, strconv.Itoa(i))
		in.add(keys[i+1], 1)
	}
	in.sync()
	// Each key's first add since a send takes the lock, and its second a lane.
	at := 0
	if allocs := testing.AllocsPerRun(len(keys)-1, func() { _, _ = in.Add(keys[at], 1), in.Add(keys[at], 1); at++ }); allocs != 0 {
		t.Fatalf("Add allocates %v times", allocs)
	}
	in.wantPending("hot", 4)
	in.wantPending("999", 3)
}

func TestAHotKeyCostsOneCommandPerSend(t *testing.T) {
	onEach(t, func(w *world) {
		in := w.start(onSyncOnly)
		in.send("hot", 1)
		in.Crowd("hot")
		in.send("hot", 1)
		before := in.proxy.Counts().Commands
		var adding sync.WaitGroup
		for range 4 {
			adding.Go(func() {
				for range 25_000 {
					_ = in.Add("hot", 1) // the total shows a failure
				}
			})
		}
		adding.Wait()
		in.sync()
		if commands := in.proxy.Counts().Commands - before; commands != 1 {
			w.Fatalf("%d commands", commands)
		}
		in.wantPending("hot", 100_002)
	})
}

func TestAddRefusesOverflow(t *testing.T) {
	onEach(t, func(w *world) {
		in := w.start(onSyncOnly)
		in.add("up", math.MaxInt64-1)
		in.add("up", 1)
		in.add("down", math.MinInt64)
		in.add("lane", 1)
		in.add("lane", 1)
		wantErr(w.T, in.Add("up", 1), counter.ErrOverflow)
		wantErr(w.T, in.Add("down", -1), counter.ErrOverflow)
		wantErr(w.T, in.Add("lane", math.MaxInt64-1), counter.ErrOverflow)

		hold := in.proxy.HoldRequests(isSend)
		go func() { _ = in.Sync(w.Context()) }()
		await(w, hold.Reached)
		wantErr(w.T, in.Add("up", 1), counter.ErrOverflow) // the send may come back
		hold.Release()
		in.shutdown()
		w.db.want(totals{"up": math.MaxInt64, "down": math.MinInt64, "lane": 2})
	})
}

func TestASumThatOverflowsInRedisWaitsForASave(t *testing.T) {
	onEach(t, func(w *world) {
		var down atomic.Bool
		down.Store(true)
		var mu sync.Mutex
		saved, sum := map[string]bool{}, new(big.Int)
		save := saving(func(_ context.Context, b counter.Batch[string]) error {
			mu.Lock()
			defer mu.Unlock()
			if down.Load() {
				return errDown
			} else if !saved[b.ID] {
				saved[b.ID] = true
				sum.Add(sum, big.NewInt(b.Deltas["a"]))
			}
			return nil
		})
		in := w.start(save)
		in.send("a", math.MaxInt64)
		in.send("a", math.MaxInt64) // once the first is sealed

		hold := in.proxy.HoldReplies(once(isSend))
		in.add("a", 1)
		await(w, hold.Reached)
		in.proxy.Cut() // the retry must hear of the refusal too
		in.add("b", 1)
		testbed.Eventually(w, "the other key to go on", func() bool { return w.admin.HGet(w.Context(), w.key(), "+b").Val() == "1" })
		testbed.Eventually(w, "Sync to name the cause", func() bool { return errors.Is(in.Sync(brief(w.T)), counter.ErrOverflow) })
		_, err := in.Pending(w.Context(), "a")
		wantErr(w.T, err, counter.ErrOverflow)

		down.Store(false)
		w.start(save, eagerly)
		in.shutdown()
		w.awaitSaved()
		mu.Lock()
		defer mu.Unlock()
		if sum.String() != "18446744073709551615" {
			w.Fatalf("the database has %v", sum)
		}
	})
}

func TestRedisAddsExactly(t *testing.T) {
	onEach(t, func(w *world) {
		edges := []int64{1, 999_999_999, 1e9, 1e9 + 1, 1e15 - 1, 1e15, 1<<53 + 1, 1e18, 9223372036e9, math.MaxInt64 - 1, math.MaxInt64}
		for _, n := range edges {
			edges = append(edges, -n)
		}
		edges = append(edges, math.MinInt64)
		var pairs [][2]int64
		for _, a := range edges {
			for _, b := range edges {
				pairs = append(pairs, [2]int64{a, b})
			}
		}
		rng := rand.New(rand.NewPCG(1, 2))
		for range 400 {
			pairs = append(pairs, [2]int64{int64(rng.Uint64()) >> rng.IntN(20), int64(rng.Uint64()) >> rng.IntN(40)})
		}
		// The saver must not make room, so that each refusal stays to be seen.
		in := w.start(onSyncOnly, func(s *setup) { s.proxy.HoldRequests(func(c testbed.Command) bool { return len(c) == 11 }) })
		for side := range 2 {
			for i, pair := range pairs {
				in.add(strconv.Itoa(i), pair[side])
			}
			go func() { _ = in.Sync(w.Context()) }()
			testbed.Eventually(w, "a send", func() bool { return in.Stats().Sends > uint64(side) && (side == 1 || in.Stats().UnsentKeys == 0) })
		}
		held := w.admin.HGetAll(w.Context(), w.key()).Val()
		for i, pair := range pairs {
			want := new(big.Int).Add(big.NewInt(pair[0]), big.NewInt(pair[1]))
			if !want.IsInt64() {
				want.SetInt64(pair[0])
			}
			if got := held["+"+strconv.Itoa(i)]; got != want.String() {
				w.Errorf("%d + %d left %q, want %v", pair[0], pair[1], got, want)
			}
		}
	})
}

func TestAddsGatherUpToTheBoundWhileRedisIsDown(t *testing.T) {
	onEach(t, func(w *world) {
		in := w.start(func(s *setup) { s.MaxKeys = 4; s.proxy.Refuse() })
		long := strings.Repeat("x", 256)
		in.add("a", 1)
		in.add(long, 1)
		wantErr(w.T, in.Add(long+"y", 1), counter.ErrFull)
		in.add("b", 1)
		for i := range 100 {
			wantErr(w.T, in.Add(strconv.Itoa(i), 1), counter.ErrFull)
		}
		in.add("a", 1)
		wantErr(w.T, in.Sync(brief(w.T)), context.DeadlineExceeded)
		if s := in.Stats(); s.UnsentKeys != 4 || s.RefusedAdds != 101 || in.Known() != 3 {
			w.Fatalf("got %+v, with %d keys in memory", s, in.Known())
		}
		in.proxy.Heal()
		in.sync()
		in.add("c", 1)
		in.shutdown()
		w.db.want(totals{"a": 2, long: 1, "b": 1, "c": 1})
	})
}

func TestAddsGatherUpToTheBoundWhileTheDatabaseIsDown(t *testing.T) {
	onEach(t, func(w *world) {
		small := func(s *setup) { s.MaxKeys = 3 }
		in, want := w.start(small, saving(w.db.fail)), totals{}
		for i := range 6 {
			want[strconv.Itoa(i)] = 1
			if in.add(strconv.Itoa(i), 1); i < 3 {
				in.sync()
			}
		}
		testbed.Eventually(w, "Redis to refuse", func() bool { return strings.Contains(in.log.String(), "too many keys") })
		wantErr(w.T, in.Add("more", 1), counter.ErrFull)
		wantErr(w.T, in.Sync(brief(w.T)), context.DeadlineExceeded)
		if ttl := w.admin.TTL(w.Context(), w.key()).Val(); ttl != -1 || in.Stats().UnsavedKeys != 3 {
			w.Fatalf("the TTL is %v, with %+v", ttl, in.Stats())
		}
		w.start(small, eagerly)
		in.sync()
		w.awaitSaved()
		w.db.want(want)
	})
}

func TestIdleKeysAreForgotten(t *testing.T) {
	onEach(t, func(w *world) {
		in := w.start(func(s *setup) { s.Sweep, s.Send = time.Microsecond, time.Millisecond })
		var adding sync.WaitGroup
		for range 2 {
			adding.Go(func() {
				for range 50 {
					if in.Add("a", 1) != nil || in.Sync(w.Context()) != nil {
						w.Error("an add failed")
					}
				}
			})
		}
		adding.Wait()
		testbed.Eventually(w, "an empty table", func() bool { return in.Known() == 0 })
		in.wantPending("a", 100)
	})
}

func TestPendingFollowsAnAddToTheDatabase(t *testing.T) {
	onEach(t, func(w *world) {
		entered, resume := make(chan struct{}), make(chan struct{})
		other := w.start()
		other.send("a", 1)
		in := w.start(onSyncOnly, saving(func(context.Context, counter.Batch[string]) error {
			close(entered)
			<-resume
			return nil
		}))
		in.wantPending("never", 0)
		in.send("a", 2)
		want := int64(3)
		for _, hold := range []func(func(testbed.Command) bool) testbed.Hold{in.proxy.HoldRequests, in.proxy.HoldReplies} {
			in.add("a", 10)
			in.wantPending("a", want+10)
			held := hold(isSend)
			go func() { _ = in.Sync(w.Context()) }()
			await(w, held.Reached)
			in.add("a", 100)
			want += 110
			in.wantPending("a", want)
			held.Release()
			in.sync()
		}

		// Sends pass while Pending's command is on its way there, or back.
		for _, hold := range []func(func(testbed.Command) bool) testbed.Hold{in.proxy.HoldRequests, in.proxy.HoldReplies} {
			for sends := 1; sends <= 2; sends++ {
				in.add("a", 1000)
				held, got := hold(once(testbed.Is("counter-pending"))), make(chan int64, 1)
				go func() { n, _ := in.Pending(w.Context(), "a"); got <- n }()
				await(w, held.Reached)
				for range sends {
					in.send("a", 1)
				}
				held.Release()
				if want += 1000 + int64(sends); await(w, got) != want {
					w.Fatalf("wrong after %d sends", sends)
				}
			}
		}

		in.Hurry()
		await(w, entered)
		other.send("a", 7)
		in.wantPending("a", want+7)
		close(resume)
		testbed.Eventually(w, "the batch to leave", func() bool { n, _ := in.Pending(w.Context(), "a"); return n == 7 })
	})
}

func TestCallsHeedTheirContextWhileRedisIsSilent(t *testing.T) {
	onEach(t, func(w *world) {
		in := w.start()
		in.send("kept", 1)
		in.proxy.Blackhole()
		in.sync() // with nothing to send
		in.add("lost", 1)
		_, err := in.Pending(brief(w.T), "lost")
		wantErr(w.T, err, context.DeadlineExceeded)
		wantErr(w.T, in.Sync(brief(w.T)), context.DeadlineExceeded)

		err = in.Shutdown(brief(w.T))
		wantErr(w.T, err, counter.ErrDropped, context.DeadlineExceeded)
		if !strings.Contains(err.Error(), `1 keys, such as ["lost"]`) {
			w.Fatal(err)
		}
		wantErr(w.T, in.Add("lost", 1), counter.ErrClosed)
		wantErr(w.T, in.Sync(patient(w)), counter.ErrClosed)
		wantErr(w.T, in.Shutdown(patient(w)), counter.ErrDropped)
	})
}

func TestShutdownEndsIfTheClientIsClosed(t *testing.T) {
	in := newWorld(t, testbed.RunEmbedded(t)).start()
	must(t, in.rdb.Close())
	in.add("a", 1)
	wantErr(t, in.Shutdown(patient(t)), counter.ErrDropped, redis.ErrClosed)
}

func TestShutdownKeepsEveryAddThatWasAccepted(t *testing.T) {
	onEach(t, func(w *world) {
		in := w.start()
		var accepted atomic.Int64
		var adding sync.WaitGroup
		for range 3 {
			adding.Go(func() {
				for in.Add("a", 1) == nil {
					accepted.Add(1)
				}
			})
		}
		testbed.Eventually(w, "a send", func() bool { return in.Stats().Sends > 0 })
		in.shutdown()
		adding.Wait()
		w.db.want(totals{"a": accepted.Load()})
	})
}

func TestShutdownLeavesWhatItCannotSaveToTheNextInstance(t *testing.T) {
	onEach(t, func(w *world) {
		in := w.start(saving(w.db.fail))
		in.add("a", 1)
		in.shutdown()
		w.start().shutdown()
		w.db.want(totals{"a": 1})
	})
}

func TestOneSavesAtATimeAndShutdownWaitsItsTurn(t *testing.T) {
	onEach(t, func(w *world) {
		entered, resume := make(chan struct{}), make(chan struct{})
		first := w.start(func(s *setup) { s.Lease = 50 * time.Millisecond }, saving(func(ctx context.Context, b counter.Batch[string]) error {
			close(entered)
			<-resume
			return w.db.save(ctx, b)
		}))
		first.send("a", 1)
		first.Hurry()
		await(w, entered)
		state := w.admin.HGet(w.Context(), w.key(), "#").Val()
		testbed.Eventually(w, "a renewal", func() bool { return w.admin.HGet(w.Context(), w.key(), "#").Val() != state })

		second, ended := w.start(), make(chan error, 1)
		var turns atomic.Int32
		second.proxy.Watch(func(c testbed.Command) {
			if isTurn(c) {
				turns.Add(1)
			}
		})
		second.add("a", 2)
		go func() { ended <- second.Shutdown(patient(w)) }()
		testbed.Eventually(w, "the second to ask twice", func() bool { return turns.Load() >= 2 })
		if w.db.offered() != 0 {
			w.Fatal("two saved at once")
		}
		close(resume)
		must(w, await(w, ended))
		w.db.want(totals{"a": 3})
	})
}

func TestAnInstanceSkipsARoundAfterAnothersSave(t *testing.T) {
	onEach(t, func(w *world) {
		first := w.start()
		first.send("warm", 1)
		first.saveAll()

		// The second instance takes each turn only when the test says so.
		step, asked := make(chan struct{}), make(chan struct{}, 8)
		w.start(eagerly, func(s *setup) {
			s.hook = hook(func(ctx context.Context, cmd redis.Cmder, next redis.ProcessHook) error {
				if args := cmd.Args(); len(args) == 11 && args[7] == "take" {
					asked <- struct{}{}
					select {
					case <-step:
					case <-ctx.Done():
					}
				}
				return next(ctx, cmd)
			})
		})
		turn := func() { step <- struct{}{}; await(w, asked) }
		await(w, asked)
		turn()
		first.send("a", 1)
		first.saveAll()
		first.send("a", 2)
		turn()
		w.db.want(totals{"warm": 1, "a": 1})
		turn()
		w.db.want(totals{"warm": 1, "a": 3})
	})
}

func TestACallThatRedisDoesNotAnswerIsTriedAgain(t *testing.T) {
	testbed.InBubble(t, func(t *testing.T, server testbed.Redis) {
		w := newWorld(t, server)
		var hung atomic.Bool
		in := w.start(func(s *setup) {
			s.Call = time.Second
			s.hook = hook(func(ctx context.Context, cmd redis.Cmder, next redis.ProcessHook) error {
				if cmd.Name() == "time" && hung.CompareAndSwap(false, true) {
					<-t.Context().Done()
				}
				return next(ctx, cmd)
			})
		})
		in.send("a", 1)
		if !strings.Contains(in.log.String(), "no answer from Redis") {
			t.Fatalf("the log has %q", in.log.String())
		}
	})
}

func TestAPanicInAHookIsARedisError(t *testing.T) {
	w := newWorld(t, testbed.RunEmbedded(t))
	var panicked atomic.Bool
	in := w.start(func(s *setup) {
		s.hook = hook(func(ctx context.Context, cmd redis.Cmder, next redis.ProcessHook) error {
			if cmd.Name() == "evalsha" && panicked.CompareAndSwap(false, true) {
				panic("boom")
			}
			return next(ctx, cmd)
		})
	})
	in.add("a", 1)
	in.shutdown()
	w.db.want(totals{"a": 1})
	if in.Stats().RedisErrors != 1 || !strings.Contains(in.log.String(), "boom") {
		t.Fatalf("got %+v, and the log has %q", in.Stats(), in.log.String())
	}
}
