package main

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"
)

// printable escapes all that a terminal might act on, or not show: control codes, changes of direction and stray bytes.
func printable(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if char := text[:size]; strconv.IsPrint(r) && utf8.ValidString(char) {
			out.WriteString(char)
		} else {
			out.WriteString(strings.Trim(strconv.Quote(char), `"`))
		}
		text = text[size:]
	}
	return out.String()
}

// word quotes a name or a key that would not read as one.
func word(text string) string {
	if text == "" || strings.ContainsAny(text, ` ",\`) || printable(text) != text {
		return strconv.Quote(text)
	}
	return text
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// span rounds a duration for people.
func span(ms int64) time.Duration {
	d := (time.Duration(ms) * time.Millisecond).Abs()
	if d >= 10*time.Second {
		return d.Round(time.Second)
	}
	return d
}

// note tells the user something beside the result.
func (s *session) note(format string, args ...any) {
	fmt.Fprintln(s.err, "nearcache:", printable(fmt.Sprintf(format, args...)))
}

// emit prints a result: as JSON under --json, or else lines. Everything on standard output goes through it.
func emit[T any](s *session, result T, lines ...string) error {
	var out strings.Builder
	if !s.line.JSON {
		for _, line := range lines {
			out.WriteString(printable(line) + "\n")
		}
	} else {
		object, err := json.Marshal(result)
		if err != nil {
			return err
		}
		// JSON leaves DEL and the C1 codes as they are.
		for _, r := range string(object) {
			if strconv.IsPrint(r) {
				out.WriteRune(r)
				continue
			}
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(&out, `\u%04x`, unit)
			}
		}
		out.WriteString("\n")
	}
	_, err := fmt.Fprint(s.out, out.String())
	return err
}
