package origin

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/tiered"
)

const writer, other = 0, 1

func confirm(map[string]int64) error { return nil }

func load(t *testing.T, o *Origin, tenant, key string) Value {
	t.Helper()
	value, err := o.Load(WithTenant(t.Context(), tenant), key)
	if err != nil && !errors.Is(err, tiered.ErrNotFound) {
		t.Fatal(err)
	}
	return value
}

// commit writes a row, and moves the time at which that returned to a chosen one.
func commit(t *testing.T, row *Row, instance int, returned mono.Time) {
	t.Helper()
	if err := Write(instance, []*Row{row}, confirm); err != nil {
		t.Fatal(err)
	}
	row.writes[len(row.writes)-1].returned = returned
}

func TestJudgeOfAnOldValue(t *testing.T) {
	const returned = mono.Time(time.Hour)
	bounded, strict := Promise{Made: true, Bound: time.Second}, Promise{Made: true}
	for name, c := range map[string]struct {
		promise    Promise
		reader     int
		age        time.Duration // from the write's return to the read's start
		stale      int64
		violations int64
	}{
		"began before the write returned": {strict, writer, -time.Nanosecond, 0, 0},
		"within the bound":                {bounded, other, time.Second, 1, 0},
		"past the bound":                  {bounded, other, time.Second + 1, 1, 1},
		"on the writer's instance":        {bounded, writer, 1, 1, 1},
		"without a local tier":            {strict, other, 1, 1, 1},
		"without a promise":               {Promise{}, writer, time.Minute, 1, 0},
	} {
		for kind, add := range map[string]func(*Origin, string, string) *Row{"changed": (*Origin).Add, "made": (*Origin).Reserve} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				o := New(t.Context(), 0, 8)
				row, judge := add(o, "", "price"), NewJudge(o, c.promise)
				old := load(t, o, "", "price")
				commit(t, row, writer, returned)

				if judge.Check(c.reader, row, load(t, o, "", "price"), returned.Add(c.age)) {
					t.Error("the current value is called stale")
				}
				if got := judge.Check(c.reader, row, old, returned.Add(c.age)); got != (c.stale > 0) {
					t.Errorf("Check = %v", got)
				}
				if stale, oldest := judge.TakeStale(); stale != c.stale || oldest != max(c.age, 0) {
					t.Errorf("%d stale reads, the oldest %v; want %d, %v", stale, oldest, c.stale, max(c.age, 0))
				}
				if v := judge.Verdict(); v.Violations != c.violations || strings.Contains(v.First, `"price"`) != (c.violations > 0) {
					t.Errorf("verdict %+v, want %d violations", v, c.violations)
				}
			})
		}
	}
}

func TestJudgeLooksAtEveryMissedWrite(t *testing.T) {
	o := New(t.Context(), 0, 8)
	row, judge := o.Add("", "k"), NewJudge(o, Promise{Made: true, Bound: time.Hour})
	commit(t, row, writer, mono.Time(1*time.Second))
	seen := load(t, o, "", "k")
	commit(t, row, other, mono.Time(2*time.Second))
	commit(t, row, 2, mono.Time(3*time.Second))

	judge.Check(writer, row, seen, mono.Time(10*time.Second))
	if _, oldest := judge.TakeStale(); oldest != 8*time.Second || judge.Verdict().Violations != 0 {
		t.Errorf("age %v, %+v; want the age of the first write missed, which was not the reader's", oldest, judge.Verdict())
	}
	if judge.Check(2, row, seen, mono.Time(10*time.Second)); judge.Verdict().Violations != 1 {
		t.Error("the reader's own write went unnoticed behind another's")
	}
}

func TestOnlyAConfirmedWriteBindsReads(t *testing.T) {
	o := New(t.Context(), 0, 8)
	row, judge := o.Add("", "k"), NewJudge(o, Promise{Made: true})
	old := load(t, o, "", "k")
	isStale := func() bool { return judge.Check(writer, row, old, mono.Now().Add(time.Second)) }
	err := Write(writer, []*Row{row}, func(versions map[string]int64) error {
		if versions["k"] != 2 || isStale() {
			t.Errorf("during the write: versions %v, stale %v", versions, isStale())
		}
		return tiered.ErrDeferred
	})
	if !errors.Is(err, tiered.ErrDeferred) || isStale() {
		t.Errorf("after a failed write: %v, stale %v", err, isStale())
	}
	if err := Write(writer, []*Row{row}, confirm); err != nil || !isStale() {
		t.Errorf("after a confirmed write: %v, stale %v", err, isStale())
	}
}

func TestJudgeOfAValueThatNeverWas(t *testing.T) {
	o := New(t.Context(), 0, 8)
	row := o.Add("acme", "k")
	o.Add("globex", "k")
	good := load(t, o, "acme", "k")
	for name, c := range map[string]struct {
		row *Row
		got Value
	}{
		"another tenant's":      {row, load(t, o, "globex", "k")},
		"from the future":       {row, Value{good.Row, 2, good.Body}},
		"cut short":             {row, Value{good.Row, 1, "x"}},
		"not found, but exists": {row, Value{}},
		"found, but absent":     {&Row{Key: "absent"}, good},
	} {
		judge := NewJudge(o, Promise{Made: true, Bound: time.Hour})
		if judge.Check(other, c.row, c.got, mono.Now()); judge.Verdict().Wrong != 1 || judge.Verdict().Violations != 1 {
			t.Errorf("%s: verdict %+v", name, judge.Verdict())
		}
	}
}

func TestOriginCountsItsWork(t *testing.T) {
	o := New(t.Context(), 0, 8)
	o.Add("", "a")
	o.Reserve("", "b")
	// The stall makes a second load overlap the first.
	values, err := o.LoadMany(WithStall(t.Context(), func() { load(t, o, "", "a") }), []string{"a", "b", "c"})
	if err != nil || len(values) != 1 {
		t.Fatal(values, err)
	}
	if counts, peak := o.Counts(); counts != (Counts{Loads: 2, Rows: 4, Repeated: 1, Unknown: 1}) || peak != 2 {
		t.Errorf("%+v, peak %d", counts, peak)
	}
}
