package link

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const timeout = time.Minute

func open(t *testing.T, r testbed.Redis) (*Link, *testbed.Proxy, redis.UniversalClient) {
	proxy := testbed.RunProxy(t)
	return openWith(t, r, testbed.ClientOptions{Proxy: proxy}, timeout), proxy, testbed.Connect(t, r, testbed.ClientOptions{})
}

func (l *Link) get(key string) Reply {
	var reply [1]Reply
	l.Do(context.Background(), Read, timeout, []Op{{Key: key}}, reply[:])
	return reply[0]
}

func TestReadsBehindABatchLeaveTogetherEachKeyOnce(t *testing.T) {
	testbed.OnEach(t, func(t *testing.T, r testbed.Redis) {
		l, proxy, admin := open(t, r)
		admin.MSet(t.Context(), "0", "v0", "1", "v1", "2", "v2")
		sent := make(chan testbed.Command, 100)
		proxy.Watch(func(c testbed.Command) {
			if c[0] == "mget" {
				sent <- c
			}
		})
		// Stand in for so many batches on the wire that the next waits as long as it may.
		lane, ahead := &l.single.lanes[Read], make(chan struct{})
		lane.newest = ahead
		lane.unfinished.Store(20)
		const readers = 30
		var reading sync.WaitGroup
		for i := range readers {
			reading.Go(func() {
				if key := strconv.Itoa(i % 3); l.get(key).Text != "v"+key {
					t.Errorf("a reader of %s got another answer", key)
				}
			})
		}
		testbed.Eventually(t, "every read has queued", func() bool {
			lane.mu.Lock()
			defer lane.mu.Unlock()
			b := lane.filling.Load()
			return b != nil && len(b.ops) == readers
		})
		close(ahead)
		reading.Wait()
		if keys := slices.Sorted(slices.Values((<-sent)[1:])); !slices.Equal(keys, []string{"0", "1", "2"}) || len(sent) > 0 {
			t.Errorf("sent MGET %v and %d more", keys, len(sent))
		}
	})
}

func TestAReadNeverSharesACommandSentBeforeIt(t *testing.T) {
	testbed.OnEach(t, func(t *testing.T, r testbed.Redis) {
		l, proxy, admin := open(t, r)
		admin.Set(t.Context(), "k", "old", 0)
		hold := proxy.HoldReplies(func(c testbed.Command) bool { return slices.Contains(c, "early") })
		var early sync.WaitGroup
		early.Go(func() { l.Do(t.Context(), Read, timeout, []Op{{Key: "k"}, {Key: "early"}}, make([]Reply, 2)) })
		<-hold.Reached
		admin.Set(t.Context(), "k", "new", 0)
		if got := l.get("k"); got.Text != "new" {
			t.Errorf("got %+v", got)
		}
		hold.Release()
		early.Wait()
	})
}

func TestACallerThatGivesUpDoesNotOpenTheBreaker(t *testing.T) {
	l, proxy, _ := open(t, testbed.RunEmbedded(t))
	hold := proxy.HoldRequests(testbed.Is("mget"))
	defer hold.Release()
	for range 3 * failuresToOpen {
		var reply [1]Reply
		if l.Do(t.Context(), Read, time.Millisecond, []Op{{Key: "k"}}, reply[:]); !errors.Is(reply[0].Err, ErrTimeout) {
			t.Fatalf("got %+v", reply[0])
		}
	}
	if !l.Up("k") {
		t.Error("the breaker is open")
	}
}

func TestADeadlineInRedisIsNoLaterHere(t *testing.T) {
	server := testbed.RunEmbedded(t)
	skewed := time.Now().Add(37 * time.Hour).Truncate(time.Second)
	server.SetTime(skewed)
	l, _, _ := open(t, server)
	before := mono.Now()
	reply := l.get("k")
	got := reply.Clock.Local(skewed.Add(time.Minute).UnixMicro())
	if reply.Err != nil || got < before.Add(time.Minute).Add(-time.Millisecond) || got > mono.Now().Add(time.Minute) {
		t.Errorf("a minute ahead in Redis is %v ahead here (%v)", got.Sub(before), reply.Err)
	}
}

func TestALeaseBehindStuckBatchesLeavesBeforeItsReaderGivesUp(t *testing.T) {
	const patience = 2 * time.Second
	l, err := New(testbed.Connect(t, testbed.RunEmbedded(t), testbed.ClientOptions{}), Options{Timeout: patience, ProbeKey: "probe"})
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	lane := &l.single.lanes[Lease]
	lane.newest = make(chan struct{})
	lane.unfinished.Store(20)
	var reply [1]Reply
	if l.Do(t.Context(), Lease, patience, []Op{{Key: "k"}}, reply[:]); reply[0].Err != nil {
		t.Error(reply[0].Err)
	}
}
