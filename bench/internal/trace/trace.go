// Package trace reads a key log: one key a line, a column of a CSV, or what redis-cli MONITOR prints.
package trace

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A log is held in memory, so it has limits.
const (
	MaxLineBytes    = 1 << 20
	MaxCommandBytes = 64 << 20    // a line of MONITOR holds values too, at up to four characters a byte
	MaxLines        = 100_000_000 // reads and writes
	MaxKeys         = 5_000_000
	MaxKeyBytes     = 1 << 30 // of all distinct keys
)

// headBytes is how much of a log is searched for its header, or for a line of MONITOR.
const headBytes = 64 << 10

// Log is a sequence of reads.
type Log struct {
	Keys  []string // each once, in order of first use
	Lines []uint32 // indexes into Keys
	// Only MONITOR's output has Times and Writes.
	Times  []time.Duration // of each of Lines, from the first
	Writes []Write         // in order
	Notes  []string        // on what was left out, or may have been misread
}

// Write is a change to a key that has been read before.
type Write struct {
	Before uint32 // index into Lines of the next read
	Key    uint32
}

// Rate is the reads a second by the log's own times, or zero if it has none.
func (l *Log) Rate() float64 {
	if n := len(l.Times) - 1; n > 0 && l.Times[n] > 0 {
		return float64(n) / l.Times[n].Seconds()
	}
	return 0
}

// ReadFile is Read on a file.
func ReadFile(path, column string) (*Log, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	log, err := Read(f, column)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return log, nil
}

// Read takes the keys from the named column of a CSV. With no column, it takes MONITOR's output for what it is, and
// anything else for one key a line. Any may be gzipped. UTF-16 needs its byte order mark; other bytes are kept as they are.
func Read(r io.Reader, column string) (*Log, error) {
	packed := bufio.NewReader(r)
	r = packed
	if magic, _ := packed.Peek(2); string(magic) == "\x1f\x8b" { // the next read meets any error again
		var err error
		if r, err = gzip.NewReader(packed); err != nil {
			return nil, fmt.Errorf("the gzip header is damaged: %w", err)
		}
	}
	text := bufio.NewReaderSize(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), headBytes)
	head, _ := text.Peek(headBytes)
	b := &builder{places: map[string]uint32{}}
	var err error
	switch {
	case column != "":
		err = readColumn(b, newLines(text, MaxLineBytes), column)
	case isMonitor(head):
		err = readMonitor(b, newLines(text, MaxCommandBytes))
	default:
		err = readPlain(b, newLines(text, MaxLineBytes))
	}
	if err != nil {
		return nil, err
	}
	return new(b.Log), nil
}

// readPlain takes each line, less the spaces and tabs around it, as a key, and skips blank lines. A key is never interpreted.
func readPlain(b *builder, in *lines) error {
	for in.next() {
		if key := bytes.Trim(in.text, " \t"); len(key) > 0 {
			if err := b.read(key); err != nil {
				return fmt.Errorf("line %d %w", in.number, err)
			}
		}
	}
	switch {
	case in.err != nil:
		return in.err
	case len(b.Lines) == 0:
		return errors.New("no keys: want one key a line")
	case 10*len(b.Keys) > 9*len(b.Lines):
		b.note("Few lines of the log repeat. A whole line is one key, so cut off any timestamp or other column, " +
			"or name a CSV's column with -trace-column.")
	case looksLikeHeader(b.Keys[0]):
		b.note("The first line, %.60q, may be a header. Each whole line was taken as a key; -trace-column names a CSV's column.", b.Keys[0])
	}
	return nil
}

// builder makes a Log, within the limits. Its errors follow the words "line N".
type builder struct {
	Log
	places   map[string]uint32
	keyBytes int
}

var errTooMuch = fmt.Errorf("is past the limit of %d keys, %d distinct ones, or 1 GiB of those: replay a part of the log", MaxLines, MaxKeys)

func (b *builder) read(key []byte) error {
	place, seen := b.places[string(key)]
	if !seen {
		place, b.keyBytes = uint32(len(b.Keys)), b.keyBytes+len(key)
		b.Keys = append(b.Keys, string(key))
		b.places[b.Keys[place]] = place
	}
	b.Lines = append(b.Lines, place)
	return b.check()
}

// write leaves out a key that has not been read, of which nobody can have a copy.
func (b *builder) write(key []byte) error {
	if place, seen := b.places[string(key)]; seen {
		b.Writes = append(b.Writes, Write{uint32(len(b.Lines)), place})
	}
	return b.check()
}

func (b *builder) check() error {
	if len(b.Lines)+len(b.Writes) > MaxLines || len(b.Keys) > MaxKeys || b.keyBytes > MaxKeyBytes {
		return errTooMuch
	}
	return nil
}

func (b *builder) note(format string, args ...any) {
	b.Notes = append(b.Notes, fmt.Sprintf(format, args...))
}
