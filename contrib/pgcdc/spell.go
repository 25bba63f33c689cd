package pgcdc

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// template is text with columns in it, such as "category:{category_id}".
type template []piece

// piece is either text or a column.
type piece struct {
	text, column, filter string
}

// filters are what may follow a column's name in a template.
var filters = map[string]struct {
	apply   func(string) string
	types   []string
	purpose string
}{
	"hex":   {func(v string) string { return strings.ReplaceAll(v, "-", "") }, []string{"uuid"}, "a uuid"},
	"lower": {strings.ToLower, []string{"text", "varchar", "bpchar", "name", "citext"}, "text"},
	"trim":  {trimZeros, []string{"numeric"}, "a numeric"},
}

func trimZeros(number string) string {
	if !strings.Contains(number, ".") {
		return number
	}
	return strings.TrimSuffix(strings.TrimRight(number, "0"), ".")
}

var templatePiece = regexp.MustCompile(`^(?:(\{\{|\}\}|[^{}]+)|\{([^{}|]+)(?:\|(hex|lower|trim))?\})`)

func parseTemplate(text string) (template, error) {
	if text == "" || text == "{}" {
		return nil, errors.New("a part is empty")
	}
	var t template
	for rest := text; rest != ""; {
		m := templatePiece.FindStringSubmatch(rest)
		if m == nil {
			return nil, fmt.Errorf("cannot read %q at %q: write {column}, with |hex, |lower or |trim if need be, and double a brace that is text", text, rest)
		}
		if rest = rest[len(m[0]):]; m[1] == "{{" || m[1] == "}}" {
			m[1] = m[1][1:]
		}
		t = append(t, piece{m[1], m[2], m[3]})
	}
	return t, nil
}

// fill spells a NULL as nothing, and reports whether there was none.
func (t template) fill(value func(column string) (string, bool)) (text string, complete bool) {
	complete = true
	for _, p := range t {
		if p.column == "" {
			text += p.text
			continue
		}
		v, ok := value(p.column)
		if p.filter != "" {
			v = filters[p.filter].apply(v)
		}
		text, complete = text+v, complete && ok
	}
	return text, complete
}

// spell turns PostgreSQL's text for a value into what tiered.KeyOf wants.
func spell(typeName, text string, padded bool) string {
	switch {
	case typeName == "bool" && text == "t":
		return "true"
	case typeName == "bool":
		return "false"
	case typeName == "bytea":
		return strings.TrimPrefix(text, `\x`)
	case typeName == "bpchar" && !padded:
		return strings.TrimRight(text, " ")
	case typeName == "numeric" && !padded:
		return trimZeros(text)
	}
	return text
}

func (c column) isInteger() bool { return slices.Contains([]string{"int2", "int4", "int8"}, c.Type) }

// misspells says why the follower and a reader could spell p differently, and what to do. It is empty if they cannot.
func (c column) misspells(p piece) string {
	const enums = "E"
	is := "is of type " + c.Type
	switch f := filters[p.filter]; {
	case p.filter != "" && !slices.Contains(f.types, c.Type):
		return fmt.Sprintf("%s, and |%s is for %s. Remove it from the rule.", is, p.filter, f.purpose)
	case c.Loose:
		return "has a nondeterministic collation, so a reader can find its row by many spellings. " +
			"Key the cache by another column, or bump a namespace made of other columns."
	case c.Type == "citext" && p.filter == "":
		return fmt.Sprintf("%s, so a reader can find its row in any case. "+
			"Pass it through strings.ToLower in the service, and write {%s|lower} in the rule.", is, c.Name)
	case c.Type == "numeric" && c.Width == 0 && p.filter == "":
		return fmt.Sprintf("%s with no scale, so 1.5 and 1.50 find one row. "+
			"Leave out trailing zeros in the service, and write {%s|trim} in the rule.", is, c.Name)
	case c.isInteger(), c.Category == enums, slices.Contains(filters["lower"].types, c.Type),
		slices.Contains([]string{"bool", "uuid", "bytea", "date", "numeric", "inet", "cidr", "oid"}, c.Type):
		return ""
	}
	// Go programs spell timestamps and floats in many ways, and an extension's type may have any idea of what is equal.
	return is + ", which has no one spelling in a key. Bump a namespace made of other columns."
}
