package chaos

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// explain tells a violation's history: the read, the row's writes and late loads, and the faults around them.
func (c *checker) explain(a *answer, began mono.Time, missed *write) string {
	const shown = 8
	var out strings.Builder
	r := a.row
	fmt.Fprintf(&out, "%s %s of %s on %s got %s", c.stamp(began), a.method, cmp.Or(a.within, r).key, instanceName(a.instance), r.describe(a.version))
	if a.within != nil {
		what := r.key
		if r.table.namespace {
			what = "its namespace"
		}
		fmt.Fprintf(&out, " of %s, which a loader took at %s,", what, c.stamp(a.built))
	}
	if a.source != 0 {
		fmt.Fprintf(&out, " from %v", a.source)
	}
	for i, change := range r.changes[a.version:] {
		w, mark := change.write, ""
		if w == missed {
			mark = " <- missed"
		} else if i >= shown || change.at > began {
			continue
		}
		fmt.Fprintf(&out, "\n  %s %s: %s on %s, sent %s, returned %s, confirmed %s%s", c.stamp(change.at), r.describe(a.version+int64(i)),
			w.name, instanceName(w.instance), c.stamp(w.sent.get()), c.stamp(w.returned.get()), c.stamp(w.confirmed.get()), mark)
	}
	var loads []string
	for _, load := range r.late {
		if load.version == a.version {
			loads = append(loads, fmt.Sprintf("\n  %s the replica gave %s to %s, without Redis: %t",
				c.stamp(load.at), r.describe(load.version), instanceName(load.instance), c.withoutRedis(load)))
		}
	}
	out.WriteString(strings.Join(loads[max(0, len(loads)-shown):], ""))
	return out.String() + c.explainFaults(missed, began)
}

// explainFaults tells of the faults between a write and a read.
func (c *checker) explainFaults(w *write, began mono.Time) string {
	var out strings.Builder
	for _, l := range c.lossesAround(w, began) {
		fmt.Fprintf(&out, "\n  %s until %s: writes may be undone; %s reached the new primary at %s, and its repair was due at %s",
			c.stamp(l.from), c.stamp(l.to), instanceName(w.instance),
			c.stamp(c.reaches[w.instance].firstContact(l.heir, l.to)), c.stamp(c.repairDue(l, w.instance)))
	}
	for _, e := range c.events {
		if e.from < began && e.to > w.sent.get().Add(-time.Second) {
			fmt.Fprintf(&out, "\n  %s until %s: %s", c.stamp(e.from), c.stamp(e.to), e.what)
		}
	}
	return out.String()
}

// explainSession tells a violation's history: the read, the session's writes around the one that it missed, and the faults.
func (c *checker) explainSession(r *sessionRead, missed effect) string {
	const before, after = 4, 6
	var out strings.Builder
	fmt.Fprintf(&out, "%s until %s: %s of %s on %s got %s", c.stamp(r.began), c.stamp(r.ended), r.method, r.key, instanceName(r.instance), describeSession(r.version))
	history := r.sentBetween(longAgo, r.ended)
	at := slices.Index(history, missed)
	for i, e := range history {
		mark := ""
		switch {
		case i == at:
			mark = " <- missed"
		case (i < at-before || i > at+after) && (r.version == 0 || e.version != r.version):
			continue
		}
		fmt.Fprintf(&out, "\n  %s %s: %s on %s, returned %s, confirmed %s%s", c.stamp(e.sent.get()), describeSession(e.version),
			e.name, instanceName(e.instance), c.stamp(e.ended.get()), c.stamp(e.confirmed.get()), mark)
	}
	return out.String() + c.explainFaults(&missed.write, r.ended)
}

func describeSession(version int64) string {
	if version == 0 {
		return "nothing"
	}
	return fmt.Sprintf("v%d", version)
}

func (r *row) describe(version int64) string {
	if r.changes[version].gone {
		return fmt.Sprintf("v%d (not found)", version)
	}
	return fmt.Sprintf("v%d", version)
}

func (c *checker) stamp(t mono.Time) string {
	switch {
	case t == never:
		return "never"
	case t < c.start:
		return "at the start"
	}
	return fmt.Sprintf("%.4fs", t.Sub(c.start).Seconds())
}

func instanceName(instance int) string {
	if instance == noInstance {
		return "the writer"
	}
	return fmt.Sprintf("instance %d", instance)
}
