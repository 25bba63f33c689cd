package main

import (
	"encoding/csv"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/nearcache/nearcache/internal/describe"
	"github.com/nearcache/nearcache/internal/keys"
)

const keyHelp = `A key is written as it is: 42, or 'a:b c'. The parts of a struct key are joined by colons, in the order that "caches" shows: 7:eu. Within such a part, write a colon as %3A and a percent sign as %25. Put -- before a key that begins with a dash.`

// spelling says how keys on the command line are written.
type spelling struct {
	Spelled bool `help:"Take keys as Redis, the log and the debug page spell them, after \"service:cache:\"."`
}

var (
	unescape  = strings.NewReplacer("%25", "%", "%3A", ":", "%3a", ":", "%7B", "{", "%7D", "}", "%23", "#").Replace
	shortened = regexp.MustCompile(`^#[0-9a-f]{64}$`)
	uuid      = regexp.MustCompile(`^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)
)

// spell returns every spelling that typed may stand for, the likeliest first. There is more than one while instances
// differ, under --force, or for a line of a file that may have been padded or quoted. To drop them all costs a load at
// most, where a wrong guess would leave the old value.
func (sp spelling) spell(cache describe.Catalog, typed string, fromFile bool) (spellings []string, err error) {
	if sp.Spelled && shortened.MatchString(strings.TrimSpace(typed)) {
		return []string{strings.TrimSpace(typed)}, nil
	}
	for _, d := range cache {
		for _, parts := range sp.readings(d.Key, typed, fromFile) {
			for _, spelled := range spellParts(d.Key, parts) {
				if !slices.Contains(spellings, spelled) {
					spellings = append(spellings, spelled)
				}
			}
		}
	}
	if spellings != nil {
		return spellings, nil
	}
	shape, hint := cache[0].Key, ""
	if len(shape) > 1 {
		hint = "; join the parts with colons, and write a colon within one as %3A"
	}
	return nil, badInput("%q is not a key of cache %q, whose keys are %v%s", typed, cache[0].Name, shape, hint)
}

// readings lists the ways to take typed apart.
func (sp spelling) readings(shape keys.Shape, typed string, fromFile bool) (readings [][]string) {
	texts := []string{typed}
	if fromFile {
		// As a row of a spreadsheet or of a query's result.
		for _, comma := range ",;\t|" {
			row := csv.NewReader(strings.NewReader(strings.TrimSpace(typed)))
			row.Comma, row.TrimLeadingSpace = comma, comma != '\t'
			cells, err := row.Read()
			for i := range cells {
				cells[i] = strings.TrimSpace(cells[i])
			}
			if err == nil && len(cells) == 1 {
				texts = append(texts, cells[0])
			} else if err == nil && len(cells) == len(shape) {
				readings = append(readings, cells)
			}
		}
		texts = append(texts, strings.TrimSpace(typed))
	}
	for _, text := range texts {
		if !sp.Spelled && (len(shape) == 1 || shape.Open()) {
			readings = append(readings, []string{text})
		}
		if sp.Spelled || len(shape) > 1 || shape.Open() {
			parts := strings.Split(text, ":")
			for i := range parts {
				parts[i] = unescape(parts[i])
			}
			readings = append(readings, parts)
		}
	}
	return readings
}

// spellParts returns nothing if parts are not a key of this shape.
func spellParts(shape keys.Shape, parts []string) []string {
	if shape.Open() {
		return []string{string(keys.Join(parts...))}
	}
	if len(parts) != len(shape) {
		return nil
	}
	exact, usual := make([]string, len(parts)), make([]string, len(parts))
	for i, part := range parts {
		normal, ok := shape[i].Kind.Normal(part)
		if !ok {
			return nil
		}
		// Some databases print a UUID in capitals, and Go's UUID types do not.
		if exact[i], usual[i] = normal, normal; shape[i].Kind == keys.KindText && uuid.MatchString(normal) {
			usual[i] = strings.ToLower(normal)
		}
	}
	return []string{string(keys.Join(usual...)), string(keys.Join(exact...))}
}

// readKeys spells a key for each line that is not blank. One bad line fails them all.
func (sp spelling) readKeys(cache describe.Catalog, in io.Reader) (all [][]string, err error) {
	const most = 64 << 20
	raw, err := io.ReadAll(io.LimitReader(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), most+1))
	if err != nil {
		return nil, badInput("cannot read standard input: %w", err)
	} else if len(raw) > most {
		return nil, badInput("standard input is over 64 MiB: split it, or clear the cache")
	}
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(raw)), "\n") {
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return nil, badInput("line %d is not UTF-8: save the file as UTF-8, or give such a key as an argument", i+1)
		}
		if strings.TrimSpace(line) == "" {
			continue
		}
		spellings, err := sp.spell(cache, line, true)
		if err != nil {
			return nil, badInput("line %d: %w. Give one key a line, with no heading; nothing was dropped", i+1, err)
		}
		all = append(all, spellings)
	}
	return all, nil
}
