package reads

import (
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

func TestDoubt(t *testing.T) {
	const justNow, lately, jitter = now - second/2, now - 5*second, second / 4
	deleted := func(at mono.Time) State {
		return State{Seen: remote.View{Record: remote.Record{WroteAt: at, UnversionedAt: at}}}
	}
	invalidated := State{Seen: remote.View{Record: remote.Record{WroteAt: justNow}}}
	both := deleted(lately)
	both.Seen.BumpedAt = justNow
	for name, c := range map[string]struct {
		stated       time.Duration
		state        State
		heard        Heard
		ends, heeded mono.Time
	}{
		"no write":                            {},
		"a write with a version":              {state: invalidated, heard: Heard{Write: justNow}},
		"one without, within MaxStaleness":    {state: deleted(justNow), ends: justNow + second},
		"within the fence":                    {state: deleted(lately), ends: lately + 10*second + jitter},
		"before the fence":                    {state: deleted(past)},
		"the earliest end wins":               {state: both, ends: justNow + second},
		"a stated lag binds every loader":     {stated: 7 * time.Second, state: deleted(lately), ends: lately + 7*second, heeded: lately + 7*second},
		"and replaces the guesses":            {stated: 2 * time.Second, state: deleted(lately)},
		"no replica":                          {stated: -1, state: deleted(justNow)},
		"Redis has lost a write":              {heard: Heard{Write: justNow}, ends: justNow + second},
		"or a bump":                           {heard: Heard{Bump: justNow}, ends: justNow + second},
		"what may be another key's write":     {heard: Heard{NoLaterThan: justNow}},
		"counts only where Redis is not seen": {state: State{Trust: Offline}, heard: Heard{NoLaterThan: justNow}, ends: justNow + second},
	} {
		lag := Lag{Stated: c.stated, MaxStaleness: time.Second, Fence: 10 * time.Second}
		doubt := c.state.Doubt(&Call{Rules: &Rules{Versioned: true}}, lag, c.heard, now, time.Duration(jitter))
		if doubt.Ends(false) != c.ends || doubt.Ends(true) != c.heeded {
			t.Errorf("%s: ends at %d, and at %d if heeded; want %d and %d", name, doubt.Ends(false), doubt.Ends(true), c.ends, c.heeded)
		}
	}
}
