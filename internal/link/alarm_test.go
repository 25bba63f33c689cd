package link

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

func TestAnAlarmIsSharedButNeverLate(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var a alarm
		start := mono.Now()
		ringsAt := func(rung <-chan struct{}, want time.Duration) {
			t.Helper()
			if <-rung; mono.Since(start) != want {
				t.Errorf("it rang after %v, want %v", mono.Since(start), want)
			}
		}
		time.Sleep(headway / 2) // as a caller may be kept waiting
		first := a.by(start.Add(4 * headway))
		if a.by(start.Add(6*headway)) != first {
			t.Error("a later wait set a timer of its own")
		}
		ringsAt(a.by(start.Add(headway)), headway)
		ringsAt(first, 4*headway)
		ringsAt(a.by(start.Add(6*headway)), 6*headway)
	})
}

func TestABatchThatIsWokenTooSoonWaitsOutItsHeadway(t *testing.T) {
	t.Parallel()
	s := &shard{link: &Link{opts: Options{Timeout: time.Minute}}}
	b := &batch{errand: errand{shard: s}, lane: new(lane), ahead: make(chan struct{}), doublings: 6}
	b.lane.unfinished.Store(2)
	began := mono.Now()
	b.lane.alarm.by(began.Add(16 * headway))
	if b.gather(); mono.Since(began) < headway<<b.doublings {
		t.Errorf("it left after %v", mono.Since(began))
	}
}
