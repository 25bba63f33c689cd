package link

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

// hasty is a Timeout that tests wait out. Their callers have far more patience, so only silence ends a wait.
const hasty = 300 * time.Millisecond

func openWith(t testing.TB, r testbed.Redis, o testbed.ClientOptions, timeout time.Duration) *Link {
	return linkTo(t, testbed.Connect(t, r, o), timeout)
}

func linkTo(t testing.TB, client redis.UniversalClient, timeout time.Duration) *Link {
	l, err := New(client, Options{Timeout: timeout, ProbeKey: "probe", Breaker: func(string, error) {}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.Close)
	return l
}

// warm reads until a lone caller would send for itself.
func (l *Link) warm(t *testing.T) {
	testbed.Eventually(t, "the shard to be near", func() bool { return l.get("none").Err == nil && l.single.near.Load() })
}

func (ln *lane) idle() bool { return ln.unfinished.Load() == 0 }

func TestSilenceEndsPatientReadsAndOpensTheBreaker(t *testing.T) {
	t.Parallel()
	proxy := testbed.RunProxy(t)
	l := openWith(t, testbed.RunEmbedded(t), testbed.ClientOptions{Proxy: proxy}, hasty)
	l.warm(t)
	var reading sync.WaitGroup
	var reads atomic.Int64
	for i := range 20 {
		reading.Go(func() {
			for reply := make([]Reply, 1); !errors.Is(reply[0].Err, errOpen); reads.Add(1) {
				// A batch that ran to its own deadline would give an error of go-redis's.
				l.Do(t.Context(), []Class{Read, Lease}[i%2], time.Hour, []Op{{Key: "k"}}, reply)
				if err := reply[0].Err; err != nil && !errors.Is(err, ErrTimeout) && !errors.Is(err, errOpen) {
					t.Error(err)
					return
				}
			}
		})
	}
	testbed.Eventually(t, "traffic", func() bool { return reads.Load() > 100 })
	heal := proxy.Blackhole()
	reading.Wait()
	heal()
	testbed.Eventually(t, "the breaker to close", func() bool { return l.get("k").Err == nil })
}

func TestAHandshakeIsNotSilence(t *testing.T) {
	t.Parallel()
	proxy := testbed.RunProxy(t)
	proxy.Delay(hasty)
	l := openWith(t, testbed.RunServer(t), testbed.ClientOptions{Proxy: proxy}, 3*hasty)
	if reply := l.get("k"); reply.Err != nil || l.single.failures.Load() != 0 {
		t.Errorf("got %+v, and %d failures", reply, l.single.failures.Load())
	}
}

// openToSlowValue returns a link on which the value of "large" takes several Timeouts to arrive.
func openToSlowValue(t *testing.T) (*Link, string) {
	server, value := testbed.RunServer(t), strings.Repeat("x", 1<<20)
	server.Admin().Set(t.Context(), "large", value, 0)
	return openWith(t, testbed.Narrow{Server: server, BytesPerSecond: 1 << 20}, testbed.ClientOptions{}, hasty), value
}

func TestManyBytesAreNotSilence(t *testing.T) {
	t.Parallel()
	l, value := openToSlowValue(t)
	l.warm(t)
	for _, size := range []string{"unexpected", "known"} {
		if reply := l.get("large"); reply.Text != value || l.single.failures.Load() != 0 {
			t.Errorf("%s: got %d bytes, %v, and %d failures", size, len(reply.Text), reply.Err, l.single.failures.Load())
		}
	}
}

func TestAWriteGetsTimeForItsBytes(t *testing.T) {
	t.Parallel()
	value, reply := strings.Repeat("x", 6<<20), make([]Reply, 1)
	l := openWith(t, testbed.Narrow{Server: testbed.RunServer(t), BytesPerSecond: 4 << 20}, testbed.ClientOptions{}, 100*time.Millisecond)
	if l.Do(t.Context(), Fill, l.Patience(Fill, len(value)), []Op{{Verb: Command("set"), Key: "k", Args: []string{value}}}, reply); reply[0].Text != "OK" {
		t.Errorf("got %+v", reply[0])
	}
}

func TestOneDeadConnectionEndsItsReadWhileOthersAreAnswered(t *testing.T) {
	t.Parallel()
	proxy := testbed.RunProxy(t)
	l := openWith(t, testbed.RunEmbedded(t), testbed.ClientOptions{Proxy: proxy}, hasty)
	defer proxy.HoldRequests(func(c testbed.Command) bool { return slices.Contains(c, "stuck") }).Release()
	stuck := make(chan Reply)
	go func() { stuck <- l.get("stuck") }()
	for {
		select {
		case reply := <-stuck:
			if !errors.Is(reply.Err, ErrTimeout) {
				t.Errorf("got %+v", reply)
			}
			return
		case <-time.After(hasty / 10):
			l.get("other")
		}
	}
}

func TestAStarvedWatchCountsOnlyItsOwnSteps(t *testing.T) {
	w := watch{timeout: hasty, step: hasty / watchSteps}
	if onTime, late := w.credit(w.step+time.Millisecond), w.credit(time.Minute); onTime != w.step+time.Millisecond || late != w.step {
		t.Errorf("a step on time counts %v, and a late one %v", onTime, late)
	}
}

func TestAShardThatWasAskedNothingIsNotSilent(t *testing.T) {
	t.Parallel()
	l := openWith(t, testbed.RunEmbedded(t), testbed.ClientOptions{}, hasty)
	lane := &l.single.lanes[Read]
	for range onWire {
		lane.turns <- struct{}{}
	}
	time.AfterFunc(3*hasty, func() { <-lane.turns })
	reply := make([]Reply, 1)
	if l.Do(t.Context(), Read, time.Hour, []Op{{Key: "k"}}, reply); reply[0].Err != nil {
		t.Errorf("a read that waited in our own queue: %v", reply[0].Err)
	}
}

func TestRepliesAreHandedOutWhileTheLaneIsLocked(t *testing.T) {
	t.Parallel()
	proxy := testbed.RunProxy(t)
	l := openWith(t, testbed.RunEmbedded(t), testbed.ClientOptions{Proxy: proxy}, timeout)
	hold, lane := proxy.HoldReplies(testbed.Is("mget")), &l.single.lanes[Read]
	b := l.single.submit(&caller{class: Read}, []Op{{Key: "k"}}, weight{}).batch
	<-hold.Reached
	lane.mu.Lock()
	defer lane.mu.Unlock()
	hold.Release()
	if <-b.ended; !b.answered.Load() {
		t.Error("the batch was given up")
	}
}

func TestAQueueSendsNothingForCallersThatHaveGone(t *testing.T) {
	for _, class := range []Class{Read, Write} {
		l, proxy, _ := open(t, testbed.RunEmbedded(t))
		sent := make(chan testbed.Command, 100)
		lane := &l.single.lanes[class]
		l.get("first")
		proxy.Watch(func(c testbed.Command) {
			if c[0] == "mget" {
				sent <- c
			}
		})
		for range onWire {
			lane.turns <- struct{}{}
		}
		giveUp := func() {
			for i := range 90 {
				l.Do(t.Context(), class, 0, []Op{{Key: strconv.Itoa(i)}}, make([]Reply, 1))
			}
		}
		giveUp()
		testbed.Eventually(t, "deserted batches to end", lane.idle)

		var waiting sync.WaitGroup
		waiting.Go(func() { l.Do(t.Context(), class, timeout/2, []Op{{Key: "awaited"}}, make([]Reply, 1)) })
		testbed.Eventually(t, "a caller to queue", func() bool {
			lane.mu.Lock()
			defer lane.mu.Unlock()
			b := lane.filling.Load()
			return b != nil && b.queued
		})
		giveUp()
		<-lane.turns
		waiting.Wait()
		testbed.Eventually(t, "the queue to empty", lane.idle)
		if first := <-sent; !slices.Equal(first[1:], []string{"awaited"}) || len(sent) > 0 {
			t.Errorf("sent %d keys, and %d more commands", len(first)-1, len(sent))
		}
	}
}

func TestALateReplyKeepsItsConnectionAndIsHandedOver(t *testing.T) {
	t.Parallel()
	server, proxy := testbed.RunEmbedded(t), testbed.RunProxy(t)
	l := openWith(t, server, testbed.ClientOptions{Proxy: proxy}, timeout)
	if err := server.Set("k", "v"); err != nil {
		t.Fatal(err)
	}
	hold := proxy.HoldReplies(testbed.Is("mget"))
	ctx, giveUp := context.WithCancel(t.Context())
	go func() { <-hold.Reached; giveUp() }()
	late := make(chan []Reply)
	l.DoOrLate(ctx, Lease, timeout, []Op{{Key: "k"}}, make([]Reply, 1), func(replies []Reply) { late <- replies })
	hold.Release()
	if got := <-late; got[0].Text != "v" || l.get("k").Text != "v" || server.TotalConnectionCount() != 1 {
		t.Errorf("got %+v, on %d connections", got, server.TotalConnectionCount())
	}
}

func TestRepliesOfKnownSizeAreFetchedInBoundedBatches(t *testing.T) {
	t.Parallel()
	l, proxy, admin := open(t, testbed.RunEmbedded(t))
	const size = 100 << 10
	ops, replies := make([]Op, 40), make([]Reply, 40)
	for i := range ops {
		ops[i].Key = strconv.Itoa(i)
		admin.Set(t.Context(), ops[i].Key, strings.Repeat(ops[i].Key[:1], size), 0)
	}
	l.Do(t.Context(), Read, timeout, ops, replies)
	proxy.Watch(func(c testbed.Command) {
		if keys := len(c) - 1; c[0] == "mget" && keys*size > fullBatchBytes+size {
			t.Errorf("one MGET asks for %d values", keys)
		}
	})
	l.Do(t.Context(), Read, timeout, ops, replies)
	for i, reply := range replies {
		if reply.Text != strings.Repeat(ops[i].Key[:1], size) {
			t.Errorf("key %d got another answer (%v)", i, reply.Err)
		}
	}
}

func TestReadersOfOneLargeRecordShareItsTransfer(t *testing.T) {
	t.Parallel()
	l, proxy, admin := open(t, testbed.RunEmbedded(t))
	const size, readers = 2 << 20, 10
	admin.Set(t.Context(), "large", strings.Repeat("x", size), 0)
	l.get("large")
	lane, before := &l.single.bulkyLanes[Read], proxy.Counts().BytesReceived
	for range bulkyOnWire {
		lane.turns <- struct{}{}
	}
	var reading sync.WaitGroup
	for range readers {
		reading.Go(func() { l.get("large") })
	}
	testbed.Eventually(t, "every read has queued", func() bool {
		lane.mu.Lock()
		defer lane.mu.Unlock()
		b := lane.filling.Load()
		return b != nil && b.callers == readers
	})
	if reply := l.get("small"); reply.Err != nil {
		t.Errorf("a small read behind them: %v", reply.Err)
	}
	<-lane.turns
	reading.Wait()
	if received := proxy.Counts().BytesReceived - before; received >= 2*size {
		t.Errorf("received %d bytes", received)
	}
}

func TestAnImpatientReaderLeavesBeforeTheShardCountsAsSilent(t *testing.T) {
	t.Parallel()
	const timeout = 6 * time.Second
	proxy := testbed.RunProxy(t)
	l := openWith(t, testbed.RunEmbedded(t), testbed.ClientOptions{Proxy: proxy}, timeout)
	defer proxy.HoldReplies(testbed.Is("mget")).Release()
	reply := make([]Reply, 1)
	l.Do(context.Background(), Read, timeout/20, []Op{{Key: "k"}}, reply)
	if !errors.Is(reply[0].Err, ErrTimeout) || l.single.failures.Load() != 0 {
		t.Errorf("got %+v, after %d failures", reply[0], l.single.failures.Load())
	}
}
