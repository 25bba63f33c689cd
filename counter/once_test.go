package counter_test

import (
	"context"
	"fmt"
	"runtime"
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

var (
	isSend = testbed.Is("counter-send")
	isTurn = testbed.Is("counter-turn")
)

// A turn's arguments follow the script, the number of keys, the key, the token and the last batch's number.
func isSeal(c testbed.Command) bool   { return isTurn(c) && c[6] == "" && c[7] == "take" }
func isFinish(c testbed.Command) bool { return isTurn(c) && c[6] != "" }

func once(match func(testbed.Command) bool) func(testbed.Command) bool {
	var done atomic.Bool
	return func(c testbed.Command) bool { return match(c) && done.CompareAndSwap(false, true) }
}

func TestExactlyOnce(t *testing.T) {
	t.Parallel()
	for name, run := range map[string]func(*testing.T) testbed.Redis{
		"miniredis":   func(t *testing.T) testbed.Redis { return testbed.RunEmbedded(t) },
		"redis":       func(t *testing.T) testbed.Redis { return testbed.RunServer(t) },
		"cluster":     func(t *testing.T) testbed.Redis { return testbed.RunCluster(t, false) },
		"one address": func(t *testing.T) testbed.Redis { return testbed.RunOneAddress(t) },
		"gateway":     func(t *testing.T) testbed.Redis { return testbed.RunGateway(t, testbed.CrossSlotScripts) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := run(t)
			teachScripts(newWorld(t, server))
			for name, history := range histories() {
				t.Run(name, func(t *testing.T) { history(newWorld(t, server)) })
			}
		})
	}
}

// teachScripts loads the scripts on every server, so that no history meets a NOSCRIPT in place of its step.
func teachScripts(w *world) {
	var sources sync.Map
	first := w.start(func(s *setup) {
		s.proxy.Watch(func(c testbed.Command) {
			if c[0] == "eval" {
				sources.Store(c[1], true)
			}
		})
	})
	first.send("a", 1)
	first.shutdown()
	for _, addr := range w.server.Addrs() {
		node := redis.NewClient(&redis.Options{Addr: addr})
		w.Cleanup(func() { node.Close() })
		for source := range sources.Range {
			if err := node.ScriptLoad(w.Context(), source.(string)).Err(); err != nil {
				w.Fatal(err)
			}
		}
	}
}

func histories() map[string]func(*world) {
	all := map[string]func(*world){
		"a send arrives after later ones":          lateSend,
		"a send arrives after Shutdown":            sendAfterShutdown,
		"a join is not repeated":                   joinOnce,
		"a seal arrives after its batch was saved": lateSeal,
		"a stalled saver wakes after a takeover":   stalledSaver,
		"a fleet works through cut connections":    cutFleet,
	}
	holds := map[string]func(*testbed.Proxy, func(testbed.Command) bool) testbed.Hold{
		"request": (*testbed.Proxy).HoldRequests, "reply": (*testbed.Proxy).HoldReplies,
	}
	steps := map[string]func(testbed.Command) bool{"join": testbed.Is("counter-join"), "send": isSend, "seal": isSeal, "finish": isFinish}
	for side, hold := range holds {
		for step, match := range steps {
			at := func(p *testbed.Proxy) testbed.Hold { return hold(p, once(match)) }
			all[fmt.Sprintf("a %s's %s is lost", step, side)] = func(w *world) { lose(w, at) }
			confirmed := step == "seal" || step == "finish" || step == "send" && side == "reply"
			all[fmt.Sprintf("killed at a %s's %s", step, side)] = func(w *world) { kill(w, at, confirmed) }
		}
	}
	for name, end := range map[string]func() error{
		"fails":  func() error { return errDown },
		"panics": func() error { panic("boom") },
		"exits":  func() error { runtime.Goexit(); return nil },
	} {
		all["Save "+name+" before its commit"] = func(w *world) { badSave(w, false, end) }
		all["Save "+name+" after its commit"] = func(w *world) { badSave(w, true, end) }
	}
	all["killed in Save before its commit"] = func(w *world) { killInSave(w, false) }
	all["killed in Save after its commit"] = func(w *world) { killInSave(w, true) }
	return all
}

// reach starts an instance, and takes an add of 5 as far as the hold.
func reach(w *world, at func(*testbed.Proxy) testbed.Hold) (in *instance, hold testbed.Hold) {
	in = w.start(func(s *setup) { hold, s.Lease = at(s.proxy), 100*time.Millisecond })
	in.add("a", 5)
	go func() {
		if in.Sync(w.Context()) == nil {
			in.Hurry()
		}
	}()
	await(w, hold.Reached)
	return in, hold
}

func lose(w *world, at func(*testbed.Proxy) testbed.Hold) {
	in, _ := reach(w, at)
	in.add("a", 2)
	in.proxy.Cut()
	in.shutdown()
	w.db.want(totals{"a": 7})
	in.wantAlarms(0, 0)
}

func kill(w *world, at func(*testbed.Proxy) testbed.Hold, inRedis bool) {
	in, _ := reach(w, at)
	in.Kill()
	in.proxy.Refuse()
	survive(w, inRedis)
}

func survive(w *world, inRedis bool) {
	other := w.start(eagerly)
	other.send("a", 2)
	w.awaitSaved()
	other.shutdown()
	w.db.want(totals{"a": map[bool]int64{true: 7, false: 2}[inRedis]})
	other.wantAlarms(0, 0)
}

func killInSave(w *world, committed bool) {
	entered := make(chan struct{})
	in := w.start(saving(func(ctx context.Context, b counter.Batch[string]) error {
		if w.db.see(b); committed {
			_ = w.db.save(ctx, b)
		}
		close(entered)
		<-ctx.Done()
		return ctx.Err()
	}))
	in.send("a", 5)
	in.Hurry()
	await(w, entered)
	in.proxy.Refuse()
	in.Kill()
	survive(w, true)
}

func badSave(w *world, committed bool, end func() error) {
	var calls atomic.Int32
	var in *instance
	in = w.start(eagerly, saving(func(ctx context.Context, b counter.Batch[string]) error {
		if calls.Add(1) > 2 {
			return w.db.save(ctx, b)
		}
		if w.db.see(b); committed {
			_ = w.db.save(ctx, b)
		}
		clear(b.Deltas) // the next offer must not show it
		if err := in.Add("a", 1); err != nil {
			w.Error(err)
		}
		return end()
	}))
	in.send("a", 5)
	testbed.Eventually(w, "a third offer", func() bool { return calls.Load() > 2 })
	in.shutdown()
	w.db.want(totals{"a": 7})
	if got := in.Stats().SaveErrors; got != 2 || !strings.Contains(in.log.String(), "not being saved") {
		w.Fatalf("%d errors of Save were counted, and the log has %q", got, in.log.String())
	}
}

// record returns a way to run the next matching command again, as when a retry has overtaken it.
func record(in *instance, match func(testbed.Command) bool) (replay func()) {
	seen, match := make(chan testbed.Command, 1), once(match)
	in.proxy.Watch(func(c testbed.Command) {
		if match(c) {
			seen <- c
		}
	})
	return func() {
		var words []any
		for _, word := range await(in.w, seen) {
			words = append(words, word)
		}
		must(in.w, in.w.admin.Do(in.w.Context(), words...).Err())
	}
}

func lateSend(w *world) {
	in := w.start()
	replay := record(in, isSend)
	in.send("a", 5)
	in.send("a", 2)
	in.saveAll()
	replay()
	in.shutdown()
	w.db.want(totals{"a": 7})
	in.wantAlarms(0, 0)
}

func sendAfterShutdown(w *world) {
	in := w.start()
	replay := record(in, isSend)
	in.send("a", 5)
	in.shutdown()
	replay()
	survive(w, true)
}

func joinOnce(w *world) {
	var tokens sync.Map
	in, _ := reach(w, func(p *testbed.Proxy) testbed.Hold {
		p.Watch(func(c testbed.Command) {
			if c.Script() == "counter-join" {
				if _, again := tokens.LoadOrStore(c[4], true); again {
					w.Errorf("the token %s joined twice", c[4])
				}
			}
		})
		return p.HoldReplies(once(testbed.Is("counter-join")))
	})
	in.proxy.Cut()
	in.shutdown()
	w.db.want(totals{"a": 5})
}

func lateSeal(w *world) {
	in := w.start()
	in.send("a", 5)
	replaySeal, replayFinish := record(in, isSeal), record(in, isFinish)
	in.saveAll()
	in.send("a", 2)
	replaySeal()
	replayFinish()
	in.wantPending("a", 2)
	in.shutdown()
	w.db.want(totals{"a": 7})
	in.wantAlarms(0, 0)
}

// stalledSaver has the first saver report its batch saved while a later one is sealed.
func stalledSaver(w *world) {
	entered, resume := make(chan struct{}), make(chan struct{})
	first := w.start(func(s *setup) { s.Lease, s.Timing.Save = 100*time.Millisecond, time.Millisecond },
		saving(func(ctx context.Context, b counter.Batch[string]) error {
			if b.Deltas["a"] == 5 {
				close(entered)
				<-resume
			}
			return w.db.save(ctx, b)
		}))
	first.send("a", 5)
	first.Hurry()
	await(w, entered)

	failing := make(chan struct{}, 1)
	second := w.start(eagerly, saving(func(ctx context.Context, b counter.Batch[string]) error {
		if b.Deltas["a"] == 5 {
			return w.db.save(ctx, b)
		}
		select {
		case failing <- struct{}{}:
		default:
		}
		return w.db.fail(ctx, b)
	}))
	second.send("a", 2)
	await(w, failing)
	second.shutdown()
	close(resume)
	first.shutdown()
	w.db.want(totals{"a": 7})
}

func cutFleet(w *world) {
	const instances, workers, adds, keys = 3, 2, 600, 6
	var fleet []*instance
	var working sync.WaitGroup
	for range instances {
		in := w.start(eagerly)
		fleet = append(fleet, in)
		var commands atomic.Int32
		in.proxy.Watch(func(c testbed.Command) {
			if c.Script() != "" && commands.Add(1)%7 == 0 {
				go in.proxy.Cut()
			}
		})
		for range workers {
			working.Go(func() {
				for i := range adds {
					err := in.Add(strconv.Itoa(i%keys), 1)
					if i%100 == 0 && err == nil {
						err = in.Sync(w.Context())
					}
					if err != nil {
						w.Error(err)
					}
				}
			})
		}
	}
	working.Wait()
	for _, in := range fleet {
		in.sync()
	}
	w.awaitSaved()
	want := totals{}
	for key := range keys {
		want[strconv.Itoa(key)] = instances * workers * adds / keys
	}
	w.db.want(want)
	for _, in := range fleet {
		in.wantAlarms(0, 0)
	}
}
