package chaos

import (
	"testing"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// In each history instance 0 makes the calls, and then instance 1 reads for a millisecond. Times are milliseconds.
func TestJudgementOfSessions(t *testing.T) {
	const fine, violation Limit = "fine", "violation"
	const uncached, local, versioned = 0, 1, 2 // the tables
	type call struct {
		version        int64
		sent, returned mono.Time
		retried        mono.Time // when the outbox was empty, if it was deferred
		bumps          bool
	}
	login, logout := call{version: 1, sent: 1000, returned: 1010}, call{sent: 1100, returned: 1110}
	again := call{version: 2, sent: 1200, returned: 1210}
	everyRow := func(*row) bool { return true }
	lost := func(from mono.Time, evicted ...string) (w window) {
		w = window{limit: FenceLost, from: from * ms, to: (from + 10) * ms, covers: everyRow}
		for _, key := range evicted {
			w.evicted = map[string]bool{key: true}
		}
		return w
	}
	failover := func(from, to mono.Time, restore bool) []loss {
		return []loss{{span: span{from * ms, to * ms}, covers: everyRow, holds: everyRow, heir: "heir", restore: restore}}
	}

	for name, h := range map[string]struct {
		table  int
		calls  []call
		window window
		losses []loss
		began  mono.Time
		got    int64
		want   Limit
	}{
		"found":                         {calls: []call{login}, began: 1020, got: 1, want: fine},
		"missing during the Set":        {calls: []call{login}, began: 1005, want: fine},
		"missing after it":              {calls: []call{login}, began: 1020, want: violation},
		"missing, with local copies":    {table: local, calls: []call{login}, began: 1020, want: violation},
		"expired":                       {calls: []call{login}, began: 5000, want: fine},
		"never set":                     {calls: []call{login}, began: 1020, got: 2, want: violation},
		"deleted":                       {calls: []call{login, logout}, began: 1120, want: fine},
		"back after a Delete":           {calls: []call{login, logout}, began: 1120, got: 1, want: violation},
		"a copy within MaxStaleness":    {table: local, calls: []call{login, logout}, began: 1359, got: 1, want: fine},
		"a copy after MaxStaleness":     {table: local, calls: []call{login, logout}, began: 1361, got: 1, want: violation},
		"overlapping, the Set last":     {calls: []call{{version: 1, sent: 1000, returned: 1105}, logout}, began: 1200, got: 1, want: fine},
		"overlapping, the Delete last":  {calls: []call{logout, {version: 1, sent: 1105, returned: 1150}}, began: 1200, want: fine},
		"a failed Set arrives late":     {calls: []call{{version: 1, sent: 1000, returned: 1010, retried: 1020}, logout}, began: 1300, got: 1, want: violation},
		"a failed Set erases":           {calls: []call{login, {version: 2, sent: 1100, returned: 1110, retried: 1500}}, began: 1600, want: fine},
		"but not a later one":           {calls: []call{{version: 1, sent: 1000, returned: 1010, retried: 1500}, again}, began: 1600, want: violation},
		"a deferred Bump takes it":      {calls: []call{{sent: 1000, returned: 1010, retried: 1500, bumps: true}, again}, began: 1600, want: BumpLandedLate},
		"not once it has landed":        {calls: []call{{sent: 1000, returned: 1010, retried: 1100, bumps: true}, again}, began: 1600, want: violation},
		"a higher version stays":        {table: versioned, calls: []call{again, {version: 1, sent: 1300, returned: 1310}}, began: 1600, got: 2, want: fine},
		"a lower one replaces it":       {table: versioned, calls: []call{again, {version: 1, sent: 1300, returned: 1310}}, began: 1600, got: 1, want: violation},
		"a lower one erases it":         {table: versioned, calls: []call{again, {version: 1, sent: 1300, returned: 1310}}, began: 1600, want: violation},
		"flushed":                       {calls: []call{login}, window: lost(1100), began: 1200, want: SessionFlushed},
		"flushed before the Set":        {calls: []call{login}, window: lost(900), began: 1200, want: violation},
		"evicted":                       {calls: []call{login}, window: lost(1100, "chaos:session:0"), began: 1200, want: SessionEvicted},
		"its token evicted":             {calls: []call{login}, window: lost(1100, "chaos:#ns:s0"), began: 1200, want: SessionEvicted},
		"another key evicted":           {calls: []call{login}, window: lost(1100, "chaos:#pulse"), began: 1200, want: violation},
		"undone by a failover":          {calls: []call{login}, losses: failover(1005, 1100, false), began: 1200, want: SessionUndone},
		"replicated before it":          {calls: []call{login}, losses: failover(1050, 1100, false), began: 1200, want: violation},
		"set after it":                  {calls: []call{again}, losses: failover(1005, 1100, false), began: 1300, want: violation},
		"cleared after a restore":       {calls: []call{again}, losses: failover(1005, 1100, true), began: 1300, want: SessionCleared},
		"set after that clear":          {calls: []call{{version: 1, sent: 1700, returned: 1710}}, losses: failover(1005, 1100, true), began: 1800, want: violation},
		"a Delete undone by a failover": {calls: []call{login, logout}, losses: failover(1105, 1120, false), began: 1300, got: 1, want: WriteUndone},
		"and not repeated in time":      {calls: []call{login, logout}, losses: failover(1105, 1120, false), began: 1700, got: 1, want: violation},
	} {
		c, s := newChecker(), newSessions(1, 0)
		one := s.all[h.table][0]
		for _, made := range h.calls {
			call := &sessionCall{}
			call.sent.set(made.sent * ms)
			call.acknowledge(made.returned * ms)
			call.confirmed.set(max(made.returned, made.retried) * ms)
			one.history = append(one.history, effect{call, made.version, made.version == 0, made.bumps})
			one.issued.Store(max(one.issued.Load(), made.version))
			s.end(call, made.returned*ms)
		}
		c.newReach(0).contacts = map[string][]mono.Time{"heir": {1150 * ms}}
		c.allow(h.window)
		for _, l := range h.losses {
			c.lost(l)
		}
		s.saw(sessionRead{session: one, instance: 1, began: h.began * ms, ended: (h.began + 1) * ms, version: h.got})
		s.judge(c)

		got := fine
		for limit, reads := range c.found.Limits {
			if reads > 0 {
				got = limit
			}
		}
		if c.found.Violations > 0 {
			got = violation
		}
		if got != h.want {
			t.Errorf("%s: judged %s, want %s", name, got, h.want)
		}
	}
}
