package main

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"golang.org/x/text/unicode/norm"

	"github.com/nearcache/nearcache/internal/describe"
)

// entry is a key that drop was given.
type entry struct {
	spellings []string
	version   int64
	doubt     string // why it may be no key at all, if there is a reason
}

// reading turns drop's arguments, or its file, into entries.
type reading struct {
	spelling
	cache    describe.Catalog
	service  string   // what the names of all the service's records begin with
	prefixes []string // what those of this cache do
	exact    bool
	versions bool // a version follows each key
}

const (
	separators = ",;\t|│"
	byteOrder  = "\ufeff"
)

var (
	// lineEnd takes in the byte order mark that begins the second of two joined files.
	lineEnd = regexp.MustCompile(`(\r\n|\r|\n)\x{FEFF}?|\x{FEFF}`)
	// blankRow also matches the line in which a spreadsheet names its separator.
	blankRow = regexp.MustCompile(`^(sep=)?[` + separators + `\s\pZ]*$`)
	// lastColumn divides a line into its key and its version.
	lastColumn = regexp.MustCompile(`^(.*)[` + separators + ` ](\d+|"\d+")[` + separators + `\s\pZ]*$`)
)

func parseVersion(text string) (int64, error) {
	version, err := strconv.ParseInt(text, 10, 64)
	if err != nil || version <= 0 {
		return 0, fmt.Errorf("%.200q is not a version: want a positive int64, as CacheOptions.Version returns it", text)
	}
	return version, nil
}

func (r reading) arguments(args []string) (entries []entry, err error) {
	words := 1
	if r.versions {
		words = 2
	}
	for given := range slices.Chunk(args, words) {
		var e entry
		if len(given) < words {
			return nil, fmt.Errorf("no version follows %q, and --versions wants one after each key", given[0])
		}
		if e.spellings, err = r.whole(given[0], false); err == nil && r.versions {
			e.version, err = parseVersion(given[1])
		}
		if err != nil {
			return nil, err
		}
		if why := cmp.Or(doubtOfArgument(given[0]), r.doubtOfName(given[0])); why != "" && !r.exact {
			e.doubt = fmt.Sprintf("%.200q %s", given[0], why)
		}
		entries = append(entries, e)
	}
	return entries, nil
}

// file has an entry for each line that is not blank. One bad line fails them all.
func (r reading) file(in io.Reader) (entries []entry, err error) {
	const most = 64 << 20
	raw, err := io.ReadAll(io.LimitReader(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), most+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read standard input: %w", err)
	} else if len(raw) > most {
		return nil, errors.New("standard input is over 64 MiB: split it, or clear the cache")
	}
	for i, line := range lineEnd.Split(string(raw), -1) {
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return nil, fmt.Errorf("line %d is not UTF-8: save the file as UTF-8, or give such a key as an argument", i+1)
		}
		if line == "" || !r.exact && blankRow.MatchString(line) {
			continue
		}
		e, err := r.line(line)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w. Give one key a line, with no heading", i+1, err)
		}
		if e.doubt != "" {
			e.doubt = fmt.Sprintf("line %d: %.200q %s", i+1, line, e.doubt)
		}
		entries = append(entries, e)
	}
	if entries == nil {
		return nil, errors.New("standard input holds no key")
	}
	return entries, nil
}

func (r reading) line(line string) (e entry, err error) {
	if r.versions {
		columns := lastColumn.FindStringSubmatch(line)
		if columns == nil {
			return e, fmt.Errorf("%.200q does not end in a version, which --versions wants as the last column", line)
		}
		if e.version, err = parseVersion(strings.Trim(columns[2], `"`)); err != nil {
			return e, err
		}
		line = columns[1]
		if key := strings.Trim(line, separators+" "); !r.exact && strings.ContainsAny(key, separators) && strings.HasPrefix(columns[0], key+" "+columns[2]) {
			return e, fmt.Errorf("%.200q has columns, and the last is no version", columns[0])
		}
	}
	if e.spellings, err = r.whole(line, !r.exact); r.exact {
		return e, err
	}

	// It may also be a row of a spreadsheet or of a query's result, with the key in one cell or its parts in several.
	text, quoted, rows := strings.TrimSpace(line), false, rowsOf(line)
	for _, row := range rows {
		if cells := withoutMargins(row, 1); len(cells) == 1 {
			text, quoted = cells[0], strings.Contains(line, `"`)
			inCell, _ := r.whole(text, false)
			e.spellings = union(e.spellings, inCell)
		}
	}
	if e.spellings != nil {
		e.doubt = cmp.Or(doubtOfCell(text), r.doubtOfName(text))
		if !quoted {
			e.doubt = cmp.Or(e.doubt, doubtOfBareText(text))
		}
	}
	for _, row := range rows {
		r.addColumns(&e, row, strings.Contains(line, `"`))
	}
	if e.spellings == nil {
		return e, err
	}
	for _, spelled := range e.spellings { // some systems store an accent apart from its letter
		e.spellings = union(e.spellings, []string{norm.NFC.String(spelled)})
	}
	return e, nil
}

// whole spells a text that is a key, or the name of a key's record.
func (r reading) whole(text string, padded bool) ([]string, error) {
	spellings, err := r.spell(r.cache, text, padded)
	if padded {
		text = strings.TrimSpace(text)
	}
	if spelled, isName := r.cutPrefix(text); isName && !r.exact {
		named, _ := spelling{Spelled: true}.spell(r.cache, spelled, false)
		spellings = union(named, spellings)
	}
	if spellings == nil {
		return nil, err
	}
	return spellings, nil
}

func (r reading) cutPrefix(name string) (spelled string, found bool) {
	for _, prefix := range r.prefixes {
		for _, prefix := range []string{prefix, strings.TrimPrefix(prefix, r.service)} {
			if spelled, found := strings.CutPrefix(name, prefix); found {
				return spelled, true
			}
		}
	}
	return "", false
}

// addColumns reads a row as the parts of a struct key.
func (r reading) addColumns(e *entry, row []string, quoted bool) {
	for _, d := range r.cache {
		cells := withoutMargins(row, len(d.Key))
		if len(cells) < 2 || len(cells) != len(d.Key) {
			continue
		}
		for i := 0; r.Spelled && i < len(cells); i++ {
			cells[i] = unescape(cells[i])
		}
		spellings := spellParts(d.Key, cells)
		for i := 0; spellings != nil && i < len(cells); i++ {
			e.doubt = cmp.Or(e.doubt, doubtOfCell(cells[i]))
			if !quoted && strings.ContainsAny(cells[i], separators) { // a space alone is usual within a column
				e.doubt = cmp.Or(e.doubt, doubtOfBareText(cells[i]))
			}
		}
		e.spellings = union(e.spellings, spellings)
	}
}

// rowsOf divides a line into cells, once for each separator that it can be read with.
func rowsOf(line string) (rows [][]string) {
	line = strings.TrimSpace(line)
	for _, separator := range separators {
		if !strings.ContainsRune(line, separator) && (separator != ',' || !strings.HasPrefix(line, `"`)) {
			continue
		}
		row := csv.NewReader(strings.NewReader(line))
		row.Comma, row.TrimLeadingSpace = separator, separator != '\t'
		cells, err := row.Read()
		if err != nil {
			continue
		}
		for i := range cells {
			cells[i] = strings.TrimSpace(cells[i])
		}
		if bar := separator == '|' || separator == '│'; bar && len(cells) > 2 && cells[0] == "" {
			cells = cells[1:] // a table's left border
		}
		rows = append(rows, cells)
	}
	return rows
}

// withoutMargins returns a copy of a row, less the empty cells at its ends that are more than it needs.
func withoutMargins(cells []string, needed int) []string {
	for len(cells) > needed && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	for len(cells) > needed && cells[0] == "" {
		cells = cells[1:]
	}
	return slices.Clone(cells)
}
