package trace

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
)

// lines reads text whose lines end in LF, CRLF or CR.
type lines struct {
	text   []byte // valid until next is called again
	number int
	err    error

	scanner  *bufio.Scanner
	longest  int
	searched int // of a line whose end has yet to be read, so that a long one is searched once
}

func newLines(r io.Reader, longest int) *lines {
	l := &lines{scanner: bufio.NewScanner(r), longest: longest}
	l.scanner.Buffer(nil, longest+len("\r\n"))
	l.scanner.Split(l.split)
	return l
}

func (l *lines) next() bool {
	if l.err != nil {
		return false
	}
	more := l.scanner.Scan()
	l.text = l.scanner.Bytes()
	l.number++
	switch err := l.scanner.Err(); {
	case errors.Is(err, bufio.ErrTooLong) || len(l.text) > l.longest:
		l.err = fmt.Errorf("line %d is longer than %d MiB", l.number, l.longest>>20)
	case errors.Is(err, io.ErrUnexpectedEOF):
		l.err = fmt.Errorf("the gzip file is cut short, near line %d", l.number)
	case err != nil:
		l.err = fmt.Errorf("near line %d: %w", l.number, err)
	case more && bytes.IndexByte(l.text, 0) >= 0:
		l.err = fmt.Errorf("line %d has a NUL byte: want text, plain or gzipped, in UTF-8 or in UTF-16 with a byte order mark", l.number)
	}
	return more && l.err == nil
}

func (l *lines) split(data []byte, atEOF bool) (advance int, line []byte, err error) {
	end := len(data)
	if i := bytes.IndexAny(data[l.searched:], "\r\n"); i >= 0 {
		end = l.searched + i
	}
	rest := data[end:]
	if len(data) == 0 || !atEOF && (len(rest) == 0 || string(rest) == "\r") {
		l.searched = end
		return 0, nil, nil
	}
	l.searched = 0
	if bytes.HasPrefix(rest, []byte("\r\n")) {
		return end + 2, data[:end], nil
	}
	return min(end+1, len(data)), data[:end], nil
}
