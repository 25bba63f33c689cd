package trace

import (
	"bytes"
	"errors"
	"regexp"
	"strconv"
	"time"
)

// command is a line of MONITOR:
//
//	1700000000.000001 [0 127.0.0.1:50284] "get" "caf\xc3\xa9"
type command struct {
	at     time.Duration // since 1970
	db     []byte
	client []byte // an address, or "lua" for what a script runs
	args   [][]byte
}

// isMonitor also takes the OK that is all of a capture with no traffic. A plus sign comes from talking to Redis directly.
var isMonitor = regexp.MustCompile(`(?:\A|[\r\n])[ \t]*\+?\d{9,10}\.\d{6} \[\d+ [^\r\n]*\] "|\A\+?OK\s*\z`).Match

var (
	errNoCommand = errors.New(`is not a line of MONITOR: want a time, [db client] and a command in quotes`)
	errOpenQuote = errors.New("ends inside a quoted argument")
	errEscape    = errors.New("has a backslash that begins no escape of MONITOR's")
)

// parse unquotes the arguments in place, so they last only as long as line does.
func (c *command) parse(line []byte) error {
	stamp, rest, _ := bytes.Cut(line, []byte(" ["))
	source, _, found := bytes.Cut(rest, []byte(`] "`)) // an IPv6 address has brackets too
	whole, fraction, _ := bytes.Cut(stamp, []byte("."))
	seconds, badSeconds := strconv.ParseUint(string(whole), 10, 32)
	micros, badMicros := strconv.ParseUint(string(fraction), 10, 32)
	if !found || badSeconds != nil || badMicros != nil || len(fraction) != 6 {
		return errNoCommand
	}
	c.at, c.args = time.Duration(seconds)*time.Second+time.Duration(micros)*time.Microsecond, c.args[:0]
	c.db, c.client, _ = bytes.Cut(source, []byte(" "))
	for rest = rest[len(source)+1:]; len(rest) > 0; {
		quoted, ok := bytes.CutPrefix(rest, []byte(` "`))
		if !ok {
			return errNoCommand
		}
		arg, after, err := unquote(quoted)
		if err != nil {
			return err
		}
		c.args, rest = append(c.args, arg), after
	}
	return nil
}

// unquote reads up to the closing quote. Redis's escapes are some of Go's.
func unquote(quoted []byte) (arg, rest []byte, err error) {
	arg = quoted[:0]
	for {
		i := bytes.IndexAny(quoted, `"\`)
		if i < 0 {
			return nil, nil, errOpenQuote
		}
		if arg, quoted = append(arg, quoted[:i]...), quoted[i:]; quoted[0] == '"' {
			return arg, quoted[1:], nil
		}
		escape := string(quoted[:min(len(quoted), len(`\x00`))])
		char, _, tail, err := strconv.UnquoteChar(escape, '"')
		if err != nil {
			return nil, nil, errEscape
		}
		arg, quoted = append(arg, byte(char)), quoted[len(escape)-len(tail):]
	}
}
