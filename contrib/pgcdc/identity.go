package pgcdc

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

const (
	indexColumns = 32   // PostgreSQL's limit
	indexWidth   = 2000 // a B-tree refuses a row whose entry passes some 2,700 bytes
	// indexSlack is what may be added to a key of unbounded length, which has that limit already.
	indexSlack = 32
)

var errNoKey = errors.New("it has no primary key or unique index to build on")

// identity is a replica identity: the columns whose old values the log has.
type identity struct {
	full    bool
	index         // unless it is full. One with no name is yet to be built.
	whyFull error // why no index will do
}

func (id identity) has(names ...string) bool {
	return id.full || !slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(id.Columns, name) })
}

// generated returns a generated column of this kind in the identity, or "".
func (id identity) generated(t *table, kind string) string {
	for _, c := range t.Columns {
		if c.Generated == kind && id.has(c.Name) {
			return c.Name
		}
	}
	return ""
}

func (t *table) identity() (id identity, exists bool) {
	if i := slices.IndexFunc(t.Indexes, func(i index) bool { return i.Identity }); i >= 0 {
		return identity{index: t.Indexes[i]}, true
	}
	return identity{full: t.FullIdentity}, t.FullIdentity
}

// suffices reports whether t may be published as it is, with the old values of these columns.
func (t *table) suffices(names []string) bool {
	id, exists := t.identity()
	return exists && id.has(names...) && id.generated(t, virtual) == ""
}

// chooseIdentity returns the cheapest identity that has these columns, and with which t stays writable.
func (v server) chooseIdentity(t *table, names []string) (identity, error) {
	if now, _ := t.identity(); len(t.Others) > 0 {
		names = including(names, now.Columns...) // their row filters and subscribers rely on those
	}
	for _, i := range t.Indexes {
		if id := (identity{index: i}); id.has(names...) && v.allows(t, id) == nil {
			return id, nil
		}
	}
	var reasons []error
	for _, base := range t.Indexes {
		if !base.Plain {
			continue
		}
		err := v.widens(t, base, names)
		if err == nil {
			return identity{index: index{Columns: including(base.Columns, names...)}}, nil
		}
		reasons = append(reasons, err)
	}
	whyFull := append(reasons, errNoKey)[0]
	full := identity{full: true, whyFull: whyFull}
	if err := v.allows(t, full); err != nil {
		return identity{}, fmt.Errorf("no index will do, since %w, and REPLICA IDENTITY FULL would make it refuse updates and deletes, since %w", whyFull, err)
	}
	return full, nil
}

// widens says why base cannot be extended by these columns. An index that begins with a unique one finds no duplicate
// that the table allows today, but it can find a row too large.
func (v server) widens(t *table, base index, names []string) error {
	wider := including(base.Columns, names...)
	room := indexWidth
	for _, name := range base.Columns {
		c, _ := t.column(name)
		if room -= c.Width; c.Width == 0 {
			room = 0
		}
	}
	room = max(room, indexSlack)
	for _, name := range wider[len(base.Columns):] {
		c, _ := t.column(name)
		if !c.NotNull {
			return fmt.Errorf("column %q may be NULL", name)
		}
		if room -= c.Width; c.Width == 0 || room < 0 {
			return fmt.Errorf("an index cannot hold every value of column %q", name)
		}
	}
	if len(wider) > indexColumns {
		return fmt.Errorf("an index has at most %d columns", indexColumns)
	}
	if err := v.allows(t, identity{index: index{Columns: wider}}); err != nil {
		return err
	}
	return t.harmedBy(base, wider)
}

// harmedBy says which statements that work today could fail, under concurrency, once base has a wider twin. The
// catalog does not show whether the application has any, so that is left to its owner.
func (t *table) harmedBy(base index, wider []string) error {
	var harms []string
	// ON CONFLICT settles a race on its own index only.
	if !slices.ContainsFunc(base.Columns, func(name string) bool { c, _ := t.column(name); return c.Numbered }) {
		harms = append(harms, "fail one of two INSERT ... ON CONFLICT that race on a new row")
	}
	// An update of a unique index's column locks the row against foreign keys.
	if t.Referenced {
		harms = append(harms, "deadlock updates with inserts of rows that refer to the table")
	}
	if len(harms) == 0 {
		return nil
	}
	return fmt.Errorf("a new unique index could %s (if the application has no such statements, make one on %s and check again)",
		strings.Join(harms, ", and "), quoteAll(wider))
}

func quoteAll(columns []string) string {
	var quoted []string
	for _, c := range columns {
		quoted = append(quoted, quote(c))
	}
	return "(" + strings.Join(quoted, ", ") + ")"
}

// allows says why t would refuse updates and deletes with this identity. The follower's own publication can be made
// to suit; the others are not ours to change.
func (v server) allows(t *table, id identity) error {
	if name := id.generated(t, virtual); name != "" {
		return fmt.Errorf("column %q is virtual", name)
	}
	for _, p := range t.Others {
		listed := identity{index: index{Columns: p.Columns}}
		if p.Columns != nil && (id.full || !listed.has(id.Columns...)) {
			return fmt.Errorf("publication %q has only some of its columns", p.Name)
		}
		if name := id.generated(t, stored); name != "" && p.Columns == nil && !p.Stored && v.publishesGenerated() {
			return fmt.Errorf("publication %q leaves out the generated column %q", p.Name, name)
		}
	}
	return nil
}
