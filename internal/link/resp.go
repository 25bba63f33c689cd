package link

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
)

var (
	crlf        = []byte("\r\n")
	errBadReply = errors.New("a reply from Redis cannot be parsed")
)

// serverError is an error that Redis answered with.
type serverError string

func (e serverError) Error() string { return string(e) }

// RedisError implements redis.Error.
func (serverError) RedisError() {}

// Is knows the error of clock.lua.
func (e serverError) Is(target error) bool {
	return target == ErrUnfit && strings.Contains(string(e), "NOTIME ")
}

// parseReply takes a whole RESP2 or RESP3 reply that is one scalar or an array of them. Nil reads as "". The strings are
// copies, so a value that is kept holds on to no other. They are put in room if they fit.
func parseReply(raw []byte, room []string) ([]string, error) {
	count := 1
	if line, rest, ok := bytes.Cut(raw, crlf); ok && len(line) > 0 && line[0] == '*' {
		n, err := strconv.Atoi(string(line[1:]))
		if err != nil || n < 0 || n > len(rest) {
			return nil, errBadReply
		}
		count, raw = n, rest
	}
	texts := zeroed(room, count)
	for i := range texts {
		var err error
		if texts[i], raw, err = parseScalar(raw); err != nil {
			return nil, err
		}
	}
	if len(raw) > 0 {
		return nil, errBadReply
	}
	return texts, nil
}

func parseScalar(raw []byte) (text string, rest []byte, err error) {
	line, rest, ok := bytes.Cut(raw, crlf)
	if !ok || len(line) == 0 {
		return "", nil, errBadReply
	}
	switch kind := line[0]; kind {
	case '_':
		return "", rest, nil
	case '+', ':':
		return copyText(line[1:]), rest, nil
	case '-':
		return "", nil, serverError(line[1:])
	case '$', '!':
		n, err := strconv.Atoi(string(line[1:]))
		switch {
		case err == nil && n == -1:
			return "", rest, nil
		case err != nil || n < 0 || n > len(rest) || !bytes.HasPrefix(rest[n:], crlf):
			return "", nil, errBadReply
		case kind == '!':
			return "", nil, serverError(rest[:n])
		}
		return copyText(rest[:n]), rest[n+len(crlf):], nil
	}
	return "", nil, errBadReply
}
