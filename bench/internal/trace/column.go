package trace

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

// headerLines is how far down the header may be, under a title or comments.
const headerLines = 20

const separators = ",;\t|"

var looksLikeHeader = regexp.MustCompile(`^"?[\pL_ ]+"?([,;\t]"?[\pL_][\pL\d_ ]*"?)+$`).MatchString

// header is the line that names a CSV's columns.
type header struct {
	separator rune
	names     []string
	key       int // index into names
}

func newCSV(r io.Reader, separator rune) *csv.Reader {
	rows := csv.NewReader(r)
	rows.Comma, rows.FieldsPerRecord, rows.ReuseRecord = separator, -1, true
	rows.TrimLeadingSpace = separator != '\t' // which it would trim too
	return rows
}

func trim(cell string) string { return strings.Trim(cell, " \t") }

// findHeader reads up to the first line that has column among its names, by any separator.
func findHeader(in *lines, column string) (header, error) {
	var widest []string
	for in.number < headerLines && in.next() {
		for _, separator := range separators {
			names, _ := newCSV(strings.NewReader(string(in.text)), separator).Read() // a title need not parse
			for i := range names {
				names[i] = trim(names[i])
			}
			is := func(name string) bool { return name == column }
			if !slices.ContainsFunc(names, is) {
				is = func(name string) bool { return strings.EqualFold(name, column) }
			}
			if key := slices.IndexFunc(names, is); key >= 0 {
				if slices.ContainsFunc(names[key+1:], is) {
					return header{}, fmt.Errorf("line %d names two columns %q: rename one", in.number, column)
				}
				return header{separator, names, key}, nil
			}
			if len(names) > len(widest) {
				widest = names
			}
		}
	}
	if in.err != nil {
		return header{}, in.err
	}
	return header{}, fmt.Errorf("no header in the first %d lines has a column %q; the widest line has %.40q",
		headerLines, column, widest[:min(len(widest), 30)])
}

// rowText hands lines to package csv, which knows neither a lone CR nor any limit.
type rowText struct {
	in    *lines
	line  []byte
	rest  []byte // of line
	taken int    // since the last whole row
}

var errLongRow = errors.New("a row is longer than 1 MiB: is a quote left open?")

func (t *rowText) Read(p []byte) (int, error) {
	if len(t.rest) == 0 {
		if !t.in.next() {
			return 0, io.EOF // in.err has the cause
		}
		if t.taken += len(t.in.text); t.taken > MaxLineBytes {
			return 0, errLongRow
		}
		t.line = append(append(t.line[:0], t.in.text...), '\n')
		t.rest = t.line
	}
	n := copy(p, t.rest)
	t.rest = t.rest[n:]
	return n, nil
}

// readColumn takes each cell of a column, less the spaces and tabs around it, as a key.
func readColumn(b *builder, in *lines, column string) error {
	h, err := findHeader(in, column)
	if err != nil {
		return err
	}
	text, above, keyless := &rowText{in: in}, in.number, 0
	filled := func(cell string) bool { return trim(cell) != "" }
	for rows := newCSV(text, h.separator); ; text.taken = 0 {
		line := in.number + 1
		row, err := rows.Read()
		bad, malformed := errors.AsType[*csv.ParseError](err)
		switch {
		case in.err != nil:
			return in.err
		case malformed:
			return fmt.Errorf("line %d: %w; a cell with a quote in it is written \"a \"\"b\"\"\"", above+bad.StartLine, bad.Err)
		case errors.Is(err, io.EOF) && len(b.Lines) == 0:
			return fmt.Errorf("no keys in column %q, under the header on line %d", column, above)
		case errors.Is(err, io.EOF):
			if keyless > 0 {
				b.note("Rows with nothing in column %q were left out: %d.", column, keyless)
			}
			return nil
		case err != nil:
			return fmt.Errorf("line %d: %w", line, err)
		case !slices.ContainsFunc(row, filled):
		case len(row) <= h.key || len(row) > len(h.names) && slices.ContainsFunc(row[len(h.names):], filled):
			return fmt.Errorf("line %d has %d cells, and the header on line %d has %d: a cell with %q in it needs quotes, and each row a key",
				in.number, len(row), above, len(h.names), h.separator)
		case len(row) > 1 && slices.EqualFunc(row, h.names, func(cell, name string) bool { return trim(cell) == name }): // of joined files
		case !filled(row[h.key]):
			keyless++
		default:
			if err := b.read([]byte(trim(row[h.key]))); err != nil {
				return fmt.Errorf("line %d %w", in.number, err)
			}
		}
	}
}
