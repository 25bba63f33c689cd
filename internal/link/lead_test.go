package link

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

// behindAnother makes the next read open a batch.
func (l *Link) behindAnother(t *testing.T) {
	l.warm(t)
	lane := &l.single.lanes[Read]
	testbed.Eventually(t, "the lane to be idle", lane.idle)
	lane.mu.Lock()
	defer lane.mu.Unlock()
	lane.newest = make(chan struct{})
	lane.unfinished.Add(1)
}

func TestABatchWaitsForAReplyThatOutlastsTimeout(t *testing.T) {
	t.Parallel()
	l, value := openToSlowValue(t)
	l.behindAnother(t)
	if reply := l.get("large"); reply.Text != value || l.single.failures.Load() != 0 {
		t.Errorf("got %d bytes, %v, and %d failures", len(reply.Text), reply.Err, l.single.failures.Load())
	}
}

func TestABatchIsToldOfSilence(t *testing.T) {
	t.Parallel()
	proxy := testbed.RunProxy(t)
	l := openWith(t, testbed.RunEmbedded(t), testbed.ClientOptions{Proxy: proxy}, hasty)
	l.behindAnother(t)
	defer proxy.Blackhole()()
	if reply := l.get("k"); !errors.Is(reply.Err, ErrTimeout) || l.single.near.Load() {
		t.Errorf("got %+v, and the shard is near: %v", reply, l.single.near.Load())
	}
	testbed.Eventually(t, "the silence to count against the shard", func() bool { return l.single.failures.Load() > 0 })
}

func TestABatchGivesWayOnceItsCallersHaveRun(t *testing.T) {
	t.Parallel()
	l, _, _ := open(t, testbed.RunEmbedded(t))
	submit := func(whole bool) *batch {
		return l.single.submit(&caller{ctx: t.Context(), class: Read, whole: whole}, []Op{{Key: "k"}}, weight{}).batch
	}
	<-submit(false).gaveWay // its caller may be waiting for another shard

	b := submit(true)
	<-b.ended
	testbed.Eventually(t, "the leader to finish", func() bool { return b.holders.Load() <= 1 })
	select {
	case <-b.gaveWay:
		t.Fatal("it gave way before its caller had run")
	default:
	}
	b.letGo()
	<-b.gaveWay
}

func TestALoneReaderSendsNothingAgainOnceTheLinkHasClosed(t *testing.T) {
	t.Parallel()
	proxy := testbed.RunProxy(t)
	l := openWith(t, testbed.RunEmbedded(t), testbed.ClientOptions{Proxy: proxy}, 3*hasty)
	l.warm(t)
	l.single.near.Store(true) // or after a slow start the read would go in a batch
	hold := proxy.HoldReplies(testbed.Is("mget"))
	defer hold.Release()
	got := make(chan Reply)
	go func() { got <- l.get("k") }()
	<-hold.Reached
	l.Close()
	if reply := <-got; !errors.Is(reply.Err, errClosed) && !errors.Is(reply.Err, ErrTimeout) { // a second attempt ends with go-redis's error
		t.Errorf("got %+v", reply)
	}
}

func TestABatchWaitsOutItsHeadway(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := &server{link: &Link{opts: Options{Timeout: time.Minute}}}
		b := &batch{errand: errand{server: s}, lane: new(lane), ahead: make(chan struct{}), doublings: 6}
		b.lane.unfinished.Store(2)
		began := time.Now()
		b.gather()
		if took := time.Since(began); took != headway<<b.doublings {
			t.Errorf("it left after %v", took)
		}
	})
}
