// Package trace reads a key log: one key a line.
package trace

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A log is held in memory, so it has limits.
const (
	MaxLineBytes = 1 << 20
	MaxLines     = 100_000_000
	MaxKeys      = 5_000_000
	MaxKeyBytes  = 1 << 30 // of all distinct keys
)

// Log is a sequence of keys.
type Log struct {
	Keys  []string // each once, in order of first use
	Lines []uint32 // indexes into Keys
}

// ReadFile is Read on a file.
func ReadFile(path string) (*Log, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	log, err := Read(f)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return log, nil
}

// Read takes each line, less the spaces and tabs around it, as a key, and skips blank lines. A key is never
// interpreted. UTF-16 needs its byte order mark; any other bytes are kept as they are.
func Read(r io.Reader) (*Log, error) {
	lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, MaxLineBytes+len("\r\n"))
	lines.Split(splitLines)
	log, places := new(Log), map[string]uint32{}
	number, keyBytes := 1, 0
	for ; lines.Scan() && len(lines.Bytes()) <= MaxLineBytes; number++ {
		key := bytes.Trim(lines.Bytes(), " \t")
		if len(key) == 0 {
			continue
		}
		place, seen := places[string(key)]
		if !seen {
			if bytes.IndexByte(key, 0) >= 0 {
				return nil, fmt.Errorf("line %d has a NUL byte: want text, not compressed, in UTF-8 or in UTF-16 with a byte order mark", number)
			}
			place, keyBytes = uint32(len(log.Keys)), keyBytes+len(key)
			log.Keys = append(log.Keys, string(key))
			places[log.Keys[place]] = place
		}
		if log.Lines = append(log.Lines, place); len(log.Lines) > MaxLines || len(log.Keys) > MaxKeys || keyBytes > MaxKeyBytes {
			return nil, fmt.Errorf("line %d is past the limit of %d keys, %d distinct ones, or 1 GiB of those: replay a part of the log",
				number, MaxLines, MaxKeys)
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong) || len(lines.Bytes()) > MaxLineBytes:
		return nil, fmt.Errorf("line %d is longer than 1 MiB: want one key a line", number)
	case err != nil:
		return nil, err
	case len(log.Lines) == 0:
		return nil, errors.New("no keys: want one key a line")
	}
	return log, nil
}

// splitLines is bufio.ScanLines, where a lone CR also ends a line.
func splitLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	if i := bytes.IndexAny(data, "\r\n"); i >= 0 && i+1 < len(data) && data[i] == '\r' && data[i+1] != '\n' {
		return i + 1, data[:i], nil
	}
	return bufio.ScanLines(data, atEOF)
}
