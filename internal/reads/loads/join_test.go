package loads

import (
	"testing"

	"github.com/nearcache/nearcache/internal/reads"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

func TestMayJoin(t *testing.T) {
	// The read begins, and Redis then shows it another instance's lease.
	const before, began, meanwhile, answered, after mono.Time = 1, 2, 3, 4, 5
	shown, other := Lease{Nonce: "shown"}, Lease{Nonce: "other"}
	for name, c := range map[string]struct {
		floor bool
		lease Lease
		load  progress
		want  bool
	}{
		"a load that has not begun":             {true, other, progress{}, true},
		"unless it is abandoned":                {true, other, progress{abandoned: true}, false},
		"an earlier one under the same lease":   {true, shown, progress{began: before}, true},
		"but not under another":                 {false, other, progress{began: before}, false},
		"nor under other tokens":                {false, Lease{"shown", 1}, progress{began: before}, false},
		"one that began after the read":         {false, other, progress{began: meanwhile}, true},
		"unless the floor may be later than it": {true, other, progress{began: meanwhile}, false},
		"one that began after the floor":        {true, other, progress{began: after}, true},
	} {
		t.Run(name, func(t *testing.T) {
			state := reads.Next(&reads.Call{Rules: &reads.Rules{Versioned: true}, Began: began, CanLoad: true}, reads.State{}, &reads.Event{
				Kind: reads.Answered, Now: answered,
				Record: remote.View{Stamped: true, Record: remote.Record{Nonce: shown.Nonce, Floor: remote.Floor{Set: c.floor, Version: 6}, FloorUntil: after}},
			})
			w := &Want{Began: began, State: &state, Terms: Terms{Lease: LeaseOf(&state)}}
			if got := new(Options).mayJoin(w, &Terms{Lease: c.lease}, c.load); got != c.want {
				t.Errorf("got %v", got)
			}
		})
	}
}
