package pgcdc

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyNewGroundIsProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p progress
		const end = 900
		for _, step := range []struct {
			what               string
			at                 point
			recovered, stalled bool
		}{
			{"a transaction", point{100, 0}, true, false},
			{"part of a large one", point{100, 5000}, false, false},
			{"a replay of what came before", point{50, 9000}, false, true},
			{"a replay of that part", point{100, 5000}, false, true},
			{"more of it", point{100, 6000}, false, false},
			{"its end", point{800, 0}, true, false},
		} {
			p.expect()
			time.Sleep(2 * time.Minute)
			if recovered := p.reach(step.at, end); recovered != step.recovered || p.stalled(time.Minute) != step.stalled {
				t.Errorf("after %s, recovered is %v and stalled is %v", step.what, recovered, p.stalled(time.Minute))
			}
		}
		p.rewind(300)
		if !p.reach(point{position: 200}, 300) {
			t.Error("progress in a shorter log does not count")
		}
	})
}
