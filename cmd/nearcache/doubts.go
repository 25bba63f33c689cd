package main

import (
	"os"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Any text is a valid key in a cache of strings, so a file of the wrong form would be dropped as it stands, and leave the
// keys that were meant. Each function here says what else a text looks like, or returns "".

var (
	border   = regexp.MustCompile(`^[-+=|:\x{2500}-\x{257F} ]{3,}$`)
	listed   = regexp.MustCompile(`[,;]\S|,$|\t|^\[.*\]$`)
	inQuotes = regexp.MustCompile(`^(".*"|'.*')$`)
	rounded  = regexp.MustCompile(`^-?\d([.,]\d+)?[eE]\+\d+$`)
)

// doubtOfArgument doubts little, since a shell has divided the keys already.
func doubtOfArgument(arg string) string {
	file, err := os.Stat(arg)
	switch {
	case arg == "-":
		return "means standard input only when it is the one key"
	case err == nil && !file.IsDir():
		return "is the name of a file: to read keys from it, put < before it"
	case strings.ContainsAny(arg, "\r\n"+byteOrder):
		return "holds a line's end or a byte order mark: give a file on standard input"
	case listed.MatchString(arg):
		return "looks like a list, or a part of one: give each key as an argument of its own"
	case inQuotes.MatchString(arg):
		return "is in quotes that no shell has taken off: print keys bare, as jq -r does"
	}
	return ""
}

// doubtOfName is for text that was copied from Redis or from a log.
func (r reading) doubtOfName(text string) string {
	spelled, isName := r.cutPrefix(text)
	_, misnamed := spelling{Spelled: true}.spell(r.cache, spelled, false)
	onePart := len(r.cache[0].Key) == 1 && !r.cache[0].Key.Open() // any other key is unescaped anyway
	switch {
	case isName && misnamed != nil && strings.HasPrefix(text, r.service):
		return "begins like the name of a record, but no key follows: there, a colon within a key is written %3A"
	case isName:
	case strings.HasPrefix(text, r.service) && strings.Count(text, ":") > 1:
		return "looks like the name of a record of another cache or tenant"
	case !r.Spelled && (shortened.MatchString(text) || onePart && unescape(text) != text):
		return "looks like a key as Redis spells it, which needs --spelled"
	}
	return ""
}

// doubtOfCell is for a key in a file, or a part of one.
func doubtOfCell(text string) string {
	first, _ := utf8.DecodeRuneInString(text)
	unseen := func(r rune) bool { return r == utf8.RuneError || !unicode.IsPrint(r) && r != '\t' }
	switch {
	case border.MatchString(text):
		return "looks like a table's border: print the keys alone, as psql -At and mysql -BN do"
	case strings.ContainsRune("[]{}(<", first):
		return "looks like JSON, a list or markup: give one key a line, as jq -r '.[]' does"
	case strings.ContainsRune("'`=‘“„«", first):
		return "seems to be quoted, and only double quotes are taken off"
	case strings.Contains(text, `\`):
		return "seems to hold an escape, and none is undone"
	case strings.ContainsFunc(text, unseen):
		return "holds a character that does not show, or is damaged"
	case rounded.MatchString(text):
		return "looks like a number that a spreadsheet has rounded"
	}
	return ""
}

// doubtOfBareText is for a key in a file that no quotes hold together.
func doubtOfBareText(text string) string {
	switch {
	case text == "":
		return "has an empty cell for its key"
	case strings.ContainsAny(text, separators+` "`):
		return "looks like several columns or keys: give one key a line, in double quotes if need be, and a version only with --versions"
	}
	return ""
}
