package link

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

// replicaOf returns a Replica, and the errors of its round trips.
func (l *Link) replicaOf(t *testing.T, r testbed.Redis, o testbed.ClientOptions) (*Replica, <-chan error) {
	trips := make(chan error, 100)
	return l.NewReplica(testbed.Connect(t, r, o).(*redis.Client), func(_ time.Duration, err error) { trips <- err }), trips
}

func TestABatchForAReplicaIsItsCallersReadsBetweenFirstAndLast(t *testing.T) {
	t.Parallel()
	l, proxy, server := openWith(t, testbed.RunEmbedded(t), testbed.ClientOptions{}, timeout), testbed.RunProxy(t), testbed.RunEmbedded(t)
	testbed.Connect(t, server, testbed.ClientOptions{}).MSet(t.Context(), "mark", "m", "a", "va", "b", "vb")
	replica, trips := l.replicaOf(t, server, testbed.ClientOptions{Proxy: proxy})
	read := func(ops ...Op) (texts []string) {
		for i := range ops {
			ops[i].Replica = replica
		}
		replies := make([]Reply, len(ops))
		l.Do(t.Context(), Read, timeout, ops, replies)
		for _, reply := range replies {
			texts = append(texts, reply.Text)
		}
		return texts
	}
	read(Op{Key: "handshake"})
	if err := <-trips; err != nil {
		t.Fatal(err)
	}
	lane, ahead := &replica.server.lanes[Read], make(chan struct{})
	lane.mu.Lock()
	lane.newest = ahead
	lane.unfinished.Add(20)
	lane.mu.Unlock()
	sent := make(chan string, 100)
	proxy.Watch(func(c testbed.Command) { sent <- strings.Join(c, " ") })

	first, last := Command("mget").First().Joined(), Command("mget").Last().Joined()
	var reading sync.WaitGroup
	for i, key := range []string{"a", "b", "a"} {
		reading.Go(func() {
			if got := read(Op{Verb: last, Key: "mark"}, Op{Key: key}, Op{Verb: first, Key: "mark"}); !slices.Equal(got, []string{"m", "v" + key, "m"}) {
				t.Errorf("a reader of %s got %q", key, got)
			}
		})
		testbed.Eventually(t, "the read to queue", func() bool {
			lane.mu.Lock()
			defer lane.mu.Unlock()
			b := lane.filling.Load()
			return b != nil && b.callers == i+1
		})
	}
	close(ahead)
	reading.Wait()
	if got := []string{<-sent, <-sent, <-sent}; !slices.Equal(got, []string{"mget mark", "mget a b", "mget mark"}) || len(sent) > 0 {
		t.Errorf("sent %q and %d more", got, len(sent))
	}
	if err := <-trips; err != nil || len(trips) > 0 {
		t.Errorf("told of a trip with %v, and of %d more", err, len(trips))
	}
}

func TestASilentReplicaIsReportedAndOpensNoBreaker(t *testing.T) {
	t.Parallel()
	server, proxy := testbed.RunEmbedded(t), testbed.RunProxy(t)
	l := openWith(t, server, testbed.ClientOptions{}, hasty)
	replica, trips := l.replicaOf(t, server, testbed.ClientOptions{Proxy: proxy})
	defer proxy.Blackhole()()
	for range failuresToOpen + 1 {
		reply := make([]Reply, 1)
		l.Do(t.Context(), Read, time.Hour, []Op{{Key: "k", Replica: replica}}, reply)
		if told := <-trips; !errors.Is(reply[0].Err, ErrTimeout) || !errors.Is(told, ErrTimeout) {
			t.Fatalf("got %+v, and was told %v", reply[0], told)
		}
	}
	if !l.Up("k") || replica.server.open.Load() {
		t.Error("a breaker is open")
	}
}

// A primary's reader would wait for it.
func TestAReplicasReaderDoesNotWaitForAReplyThatOutlastsTimeout(t *testing.T) {
	t.Parallel()
	server := testbed.RunServer(t)
	server.Admin().Set(t.Context(), "large", strings.Repeat("x", 2<<20), 0)
	l := openWith(t, server, testbed.ClientOptions{}, hasty)
	replica, _ := l.replicaOf(t, testbed.Narrow{Server: server, BytesPerSecond: 1 << 20}, testbed.ClientOptions{})
	reply := make([]Reply, 1)
	l.Do(t.Context(), Read, time.Hour, []Op{{Key: "large", Replica: replica}}, reply)
	if !errors.Is(reply[0].Err, ErrTimeout) {
		t.Errorf("got %d bytes, and %v", len(reply[0].Text), reply[0].Err)
	}
}
