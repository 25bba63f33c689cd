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
	text, column string
	hex          bool
}

var templatePiece = regexp.MustCompile(`^(?:(\{\{|\}\}|[^{}]+)|\{([^{}|]+)(\|hex)?\})`)

func parseTemplate(text string) (template, error) {
	if text == "" || text == "{}" {
		return nil, errors.New("a part is empty")
	}
	var t template
	for rest := text; rest != ""; {
		m := templatePiece.FindStringSubmatch(rest)
		if m == nil {
			return nil, fmt.Errorf("cannot read %q at %q: write {column} or {column|hex}, and double a brace that is text", text, rest)
		}
		if rest = rest[len(m[0]):]; m[1] == "{{" || m[1] == "}}" {
			m[1] = m[1][1:]
		}
		t = append(t, piece{m[1], m[2], m[3] != ""})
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
		if p.hex {
			v = strings.ReplaceAll(v, "-", "")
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
	}
	return text
}

func (c column) isInteger() bool { return slices.Contains([]string{"int2", "int4", "int8"}, c.Type) }

// hasSpelling is false for types such as timestamps and floats, which Go programs spell in many ways.
func (c column) hasSpelling() bool {
	const strings, enums = "S", "E"
	return c.isInteger() || c.Category == strings || c.Category == enums ||
		slices.Contains([]string{"bool", "uuid", "bytea", "date", "numeric", "inet", "cidr", "oid"}, c.Type)
}
