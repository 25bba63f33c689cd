package testbed

import (
	"bufio"
	"bytes"
	"crypto/sha1"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Command is one request: its name in lower case, and then its arguments.
type Command []string

// scriptNames maps a script's SHA-1 to its name.
var scriptNames sync.Map

// Script names the nearcache script that c runs, such as "fill", or is empty. An EVALSHA is named only once
// a Proxy in this process has carried the script's source.
func (c Command) Script() string {
	switch {
	case len(c) < 2:
	case c[0] == "evalsha":
		if name, ok := scriptNames.Load(c[1]); ok {
			return name.(string)
		}
	case c[0] == "eval":
		if rest, ok := strings.CutPrefix(c[1], "-- nearcache:"); ok {
			name, _, _ := strings.Cut(rest, "\n")
			return name
		}
	}
	return ""
}

// Is matches commands by their lower-case name, or by the name of their script.
func Is(names ...string) func(Command) bool {
	return func(c Command) bool { return slices.Contains(names, c[0]) || slices.Contains(names, c.Script()) }
}

// frame is one whole RESP value.
type frame struct {
	raw     []byte
	command Command // the request that this is, or answers; nil for what a subscribed connection receives
}

// maxBulk is Redis's own bound on a string.
const maxBulk = 512 << 20

// appendValue appends the next RESP2 or RESP3 value to raw. If onString is set, it gets each bulk string.
func appendValue(raw []byte, r *bufio.Reader, onString func([]byte)) ([]byte, error) {
	for left := 1; left > 0; left-- {
		line, err := r.ReadBytes('\n')
		if err != nil {
			return nil, err
		}
		raw = append(raw, line...)
		if !strings.ContainsRune("$=!*>~%", rune(line[0])) {
			continue
		}
		n, err := strconv.Atoi(string(bytes.TrimSpace(line[1:])))
		if err != nil || n > maxBulk {
			return nil, fmt.Errorf("testbed: bad RESP length %q", line)
		}
		switch {
		case n < 0:
		case line[0] == '%':
			left += 2 * n
		case line[0] == '*' || line[0] == '>' || line[0] == '~':
			left += n
		default:
			start := len(raw)
			raw = append(raw, make([]byte, n+2)...)
			if _, err := io.ReadFull(r, raw[start:]); err != nil {
				return nil, err
			}
			if onString != nil {
				onString(raw[start : start+n])
			}
		}
	}
	return raw, nil
}

func readRequest(r *bufio.Reader) (frame, error) {
	var c Command
	raw, err := appendValue(nil, r, func(s []byte) { c = append(c, string(s)) })
	if err != nil {
		return frame{}, err
	}
	if len(c) == 0 {
		return frame{}, fmt.Errorf("testbed: %q is not a RESP command", raw)
	}
	c[0] = strings.ToLower(c[0])
	if name := c.Script(); name != "" && c[0] == "eval" {
		scriptNames.Store(fmt.Sprintf("%x", sha1.Sum([]byte(c[1]))), name)
	}
	return frame{raw, c}, nil
}

// isMessage tells a published message from a pong or a confirmation.
func (f frame) isMessage() bool {
	return f.command == nil && bytes.HasPrefix(f.raw[1:], []byte("3\r\n$7\r\nmessage\r\n"))
}

func (f frame) isNoScript() bool { return bytes.HasPrefix(f.raw, []byte("-NOSCRIPT")) }
