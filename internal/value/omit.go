package value

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// omitted is the fields that CacheOptions.Omit names.
type omitted map[*Field]bool

func (o omitted) has(f *Field) bool { return o != nil && o[f] }

// around is a rule for Plan.reach.
func (o omitted) around(_ *Plan, f *Field) bool { return !o.has(f) }

func findOmitted(p *Plan, names []string) (o omitted, err error) {
	if len(names) == 0 {
		return nil, nil
	}
	o, found := omitted{}, map[string]bool{}
	for _, part := range p.reach(func(*Plan, *Field) bool { return true }) {
		for _, f := range part.Fields {
			for _, name := range f.names {
				if slices.Contains(names, name) {
					o[f], found[name] = true, true
				}
			}
		}
	}
	for _, name := range names {
		if !found[name] {
			err = errors.Join(err, fmt.Errorf(`Omit names %q, which is no field in a %v: want "Type.field", without the package`, name, p.Type)) //nolint:staticcheck // an option's name
		}
	}
	return o, err
}

// clear is a rewriter's visit. It zeroes an omitted field, and reports whether the place is any other.
func (o omitted) clear(s place) (kept bool) {
	if o.has(s.field) {
		s.plan.At(s.at).SetZero()
	}
	return !o.has(s.field)
}

// Why JSON never carries a field, and what would.
type cause struct{ why, remedy string }

var (
	unexported = cause{"unexported", "export an unexported field, or give its type MarshalJSON and UnmarshalJSON"}
	skipped    = cause{`tagged json:"-"`, `Codec: codec.MessagePack() carries a field that is tagged json:"-"`}
	clashing   = cause{"hidden by a name clash", "give a hidden field a JSON name of its own"}
	unreadable = cause{"an atomic or a sync.Map", "put a plain type in place of an atomic or a sync.Map"}
	opaque     = cause{"in an opaque message", "Codec: protobuf.Codec() carries a whole message"}
)

// losses finds the fields that JSON never carries.
type losses struct {
	omit             omitted
	seen             map[*Plan]bool
	names, described []string
	remedies         []string
}

// checkJSON returns an error that names the fields which JSON never carries, unless they are omitted.
func checkJSON(p *Plan, omit []string, o omitted) error {
	l := losses{omit: o, seen: map[*Plan]bool{}}
	l.search(p, "")
	if len(l.names) == 0 {
		return nil
	}
	quoted := slices.Concat(omit, l.names)
	for i, name := range quoted {
		quoted[i] = strconv.Quote(name)
	}
	return fmt.Errorf("JSON never carries %s. If the cache may lose that, set Omit: []string{%s}. To keep it: %s",
		strings.Join(l.described, ", "), strings.Join(quoted, ", "), strings.Join(l.remedies, "; "))
}

func (l *losses) add(name, within string, c cause) {
	if slices.Contains(l.names, name) {
		return
	}
	if within != "" {
		c.why += ", in " + within
	}
	l.names, l.described = append(l.names, name), append(l.described, name+" ("+c.why+")")
	if !slices.Contains(l.remedies, c.remedy) {
		l.remedies = append(l.remedies, c.remedy)
	}
}

// search takes the name of the field that led to p. What a type's own methods lose shows only in a value.
func (l *losses) search(p *Plan, within string) {
	if p == nil || l.seen[p] || p.encodes || unmarshalsJSON(reflect.PointerTo(p.Type)) {
		return
	}
	l.seen[p] = true
	l.search(p.Elem, within)
	members := l.members(p, within, nil)
	for _, m := range members {
		switch {
		case l.omit.has(m.Field), m.holdsNothing():
		case slices.ContainsFunc(members, m.hiddenBy):
			l.add(m.names[len(m.names)-1], within, clashing)
		case isSync(pointee(m.Type)):
			l.add(m.names[0], within, unreadable)
		default:
			l.search(m.Plan, m.names[0])
		}
	}
}

// member is a field that asks for a name in a JSON object.
type member struct {
	*Field
	key    string
	tagged bool
	depth  int // of embedding
}

// hiddenBy is encoding/json's rule: the shallowest wins, then the one with a tag, and of equals none.
func (m *member) hiddenBy(rival *member) bool {
	return rival != m && rival.key == m.key && (rival.depth < m.depth || rival.depth == m.depth && (rival.tagged || !m.tagged))
}

// members lists those of a struct and of what it embeds, and notes the fields that JSON does not look at.
func (l *losses) members(p *Plan, within string, outer []*Plan) (members []*member) {
	outer = append(outer, p)
	for _, f := range p.Fields {
		key, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		inner := f.Plan
		if inner.Kind == reflect.Pointer {
			inner = inner.Elem
		}
		embeds := f.Anonymous && key == "" && inner.Kind == reflect.Struct && !inner.sync
		// JSON writes what an unexported pointer embeds, but cannot read it.
		carried := f.Visible("json") && (f.IsExported() || inner == f.Plan)
		switch {
		case carried && !embeds:
			members = append(members, &member{f, cmp.Or(key, f.Name), key != "", len(outer)})
		case l.omit.has(f), f.holdsNothing(), p.Message && !isDeclared(f.StructField):
		case carried && slices.ContainsFunc(outer, func(o *Plan) bool { return o.Type == inner.Type }):
			l.add(f.names[0], within, clashing)
		case carried:
			members = append(members, l.members(inner, within, outer)...)
		case p.Message && !f.IsExported():
			l.add(f.names[0], within, opaque)
		case f.IsExported():
			l.add(f.names[0], within, skipped)
		default:
			l.add(f.names[0], within, unexported)
		}
	}
	return members
}

// holdsNothing is true of padding, of a field of no size, and of a lock.
func (f *Field) holdsNothing() bool {
	t := pointee(f.Type)
	return f.Name == "_" || f.Type.Size() == 0 || t.PkgPath() == "sync" && t.Name() != "Map"
}
