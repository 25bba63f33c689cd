package link

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/nearcache/nearcache/internal/mono"
)

func TestAnAlarmIsSharedButNeverLate(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var a alarm
		start := time.Now()
		now := func() mono.Time { return mono.Time(time.Since(start)) }
		ringsAt := func(rung <-chan struct{}, want time.Duration) {
			t.Helper()
			if <-rung; time.Since(start) != want {
				t.Errorf("it rang after %v, want %v", time.Since(start), want)
			}
		}
		first := a.by(mono.Time(4*headway), now())
		if a.by(mono.Time(6*headway), now()) != first {
			t.Error("a later wait set a timer of its own")
		}
		ringsAt(a.by(mono.Time(headway), now()), headway)
		ringsAt(first, 4*headway)
		ringsAt(a.by(mono.Time(6*headway), now()), 6*headway)
	})
}

func TestABatchThatIsWokenTooSoonWaitsOutItsHeadway(t *testing.T) {
	t.Parallel()
	s := &shard{link: &Link{opts: Options{Timeout: time.Minute}}}
	b := &batch{errand: errand{shard: s}, lane: new(lane), ahead: make(chan struct{}), doublings: 6}
	b.lane.unfinished.Store(2)
	began := mono.Now()
	b.lane.alarm.by(began.Add(16*headway), began)
	if b.gather(); mono.Since(began) < headway<<b.doublings {
		t.Errorf("it left after %v", mono.Since(began))
	}
}
