package chaos

import (
	"fmt"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// explain tells a violation's history: the read, the row's writes and late loads, and the faults around them.
func (c *checker) explain(a *answer, began mono.Time, missed *write) string {
	const shown = 8
	var out strings.Builder
	r := a.row
	fmt.Fprintf(&out, "%s %s of %s on %s got %s", c.stamp(began), a.method, r.key, instanceName(a.instance), r.describe(a.version))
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
	for _, l := range c.lossesAround(missed, began) {
		fmt.Fprintf(&out, "\n  %s until %s: writes may be undone; %s reached the new primary at %s, and its repair was due at %s",
			c.stamp(l.from), c.stamp(l.to), instanceName(missed.instance),
			c.stamp(c.reaches[missed.instance].firstContact(l.heir, l.to)), c.stamp(c.repairDue(l, missed.instance)))
	}
	for _, e := range c.events {
		if e.from < began && e.to > missed.sent.get().Add(-time.Second) {
			fmt.Fprintf(&out, "\n  %s until %s: %s", c.stamp(e.from), c.stamp(e.to), e.what)
		}
	}
	return out.String()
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
