package repair

import (
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

func TestJudge(t *testing.T) {
	const s, hour = redisTime(1e6), redisTime(3600e6)
	const now = 100 * hour
	was := pulse{born: hour, beats: 1000, at: now, left: 3, leftAt: now - 5*s, quietFrom: 2 * hour, quietTo: 3 * hour}
	woke := was
	woke.quietFrom, woke.quietTo = now-hour, now-s
	for name, c := range map[string]struct {
		was    pulse
		change func(*pulse)
		signs  signs
		since  redisTime // zero for no clear
	}{
		"nothing happened":              {was, func(*pulse) {}, signs{}, 0},
		"another writer left":           {was, func(p *pulse) { p.left, p.leftAt = 4, now+s }, signs{farewell: true}, 0},
		"an ordinary failover":          {was, func(p *pulse) { p.beats = 990 }, signs{lost: true}, 0},
		"a long outage":                 {was, func(p *pulse) { p.quietFrom, p.quietTo = now, now+hour }, signs{}, 0},
		"a failover in a long outage":   {was, func(p *pulse) { p.beats, p.quietFrom, p.quietTo = 990, now-3*s, now+hour }, signs{lost: true}, 0},
		"a failover just after waking":  {woke, func(p *pulse) { p.beats, p.quietTo = 999, now+s }, signs{lost: true}, 0},
		"Redis is empty":                {was, func(p *pulse) { *p = pulse{born: now + s, beats: 1} }, signs{lost: true, vanished: true}, 0},
		"the witness was evicted":       {was, func(*pulse) {}, signs{lost: true, vanished: true}, 0},
		"a restart that lost nothing":   {was, func(p *pulse) { p.restartedAt, p.finder = now+s, "me" }, signs{}, 0},
		"a new sender":                  {pulse{}, func(*pulse) {}, signs{}, 0},
		"a new sender after a restart":  {pulse{}, func(p *pulse) { p.restartedAt, p.finder = now+s, "another" }, signs{}, 0},
		"a new sender finds a restart":  {pulse{}, func(p *pulse) { p.restartedAt, p.finder = now+s, "me" }, signs{}, now + s},
		"a restart that lost a beat":    {was, func(p *pulse) { p.beats, p.restartedAt = 1000, now+s }, signs{}, now + s},
		"a restart just after a leave":  {was, func(p *pulse) { p.restartedAt = now + s }, signs{farewell: true}, now + s},
		"an old backup, found by other": {was, func(p *pulse) { p.quietFrom, p.quietTo = now-hour, now+s }, signs{}, now},
		"a leave is undone":             {was, func(p *pulse) { p.left, p.leftAt = 2, now-hour }, signs{}, now},
		"another leave hides that":      {was, func(p *pulse) { p.leftAt = now + s }, signs{}, now},
		"two more leaves may hide that": {was, func(p *pulse) { p.left, p.leftAt = 4, now+s }, signs{lost: true, unseen: true}, now},
		"only its sighting was lost":    {was, func(*pulse) {}, signs{lost: true, unseen: true}, 0},
		"a failover, and then a leave":  {was, func(p *pulse) { p.left, p.leftAt = 4, now+s }, signs{lost: true}, 0},
		"the journal was too small":     {was, func(*pulse) {}, signs{lost: true, deep: true}, now + 2*s},
		"gone, and older data is there": {was, func(p *pulse) { p.beats = 10 }, signs{lost: true, vanished: true}, now},
	} {
		is := was
		if c.was.born != 0 {
			is = c.was
		}
		is.beats, is.at = is.beats+1, now+2*s
		c.change(&is)
		if why, since := judge(c.was, is, c.signs, "me", shallow); since != c.since || (why == "") != (since == 0) {
			t.Errorf("%s: got %q since %d, want since %d", name, why, since, c.since)
		}
	}
}

func TestJournalForgetsByAgeAndSizeButNotInAnOutage(t *testing.T) {
	j := journal[int]{horizon: time.Minute}
	var held spans
	confirm := func(at time.Duration, writes ...int) loss[int] {
		next := j.begin()
		held.add(next.number, next.number)
		return j.confirm(next, witness{born: 1, numbers: held}, writes, len(writes), mono.Time(at))
	}
	confirm(time.Second, 1)
	confirm(2*time.Minute, 2)
	confirm(2*time.Minute, 3, 4)
	if j.shrink(2); j.bytes != 2 || len(j.entries) != 1 {
		t.Fatalf("it holds %+v", j.entries)
	}
	held = spans{{1, 2}}
	if l := confirm(time.Hour); l.deep || len(l.writes) != 2 {
		t.Fatalf("after an outage: %+v", l)
	}
	held = spans{{1, 1}}
	if l := confirm(time.Hour); !l.deep || l.gone {
		t.Fatalf("behind the journal: %+v", l)
	}
}

func TestJournalStaysSmallWhileTripsFail(t *testing.T) {
	j := journal[int]{horizon: time.Second}
	for i := range 5000 {
		j.fail(j.begin())
		next := j.begin()
		j.confirm(next, witness{born: 1, numbers: spans{{1, next.number}}}, nil, 1, mono.Time(i+1)*mono.Time(time.Second))
	}
	if n := len(j.ended) + len(j.kept) + len(j.void) + len(j.entries); n > 2*spareSpans {
		t.Fatalf("it holds %d spans and entries", n)
	}
}
