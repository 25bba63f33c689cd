package link

import (
	"fmt"
	"slices"
	"testing"
)

func TestParseReply(t *testing.T) {
	for raw, want := range map[string]string{
		"$2\r\n\r\n\r\n":                  `["\r\n"] <nil>`,
		"*3\r\n$1\r\na\r\n_\r\n$-1\r\n":   `["a" "" ""] <nil>`,
		"*0\r\n":                          `[] <nil>`,
		":7\r\n":                          `["7"] <nil>`,
		"+OK\r\n":                         `["OK"] <nil>`,
		"-OOM full\r\n":                   `[] OOM full`,
		"*2\r\n+a\r\n!8\r\nERR half\r\n":  `[] ERR half`,
		"":                                `[] ` + errBadReply.Error(),
		"$5\r\nab\r\n":                    `[] ` + errBadReply.Error(),
		"*2\r\n+a\r\n":                    `[] ` + errBadReply.Error(),
		"*1\r\n*1\r\n+a\r\n":              `[] ` + errBadReply.Error(),
		"+a\r\n+b\r\n":                    `[] ` + errBadReply.Error(),
		"*9223372036854775807\r\n":        `[] ` + errBadReply.Error(),
		"$9223372036854775807\r\nabc\r\n": `[] ` + errBadReply.Error(),
	} {
		texts, err := parseReply([]byte(raw), nil)
		if got := fmt.Sprintf("%q %v", texts, err); got != want {
			t.Errorf("%q: got %s, want %s", raw, got, want)
		}
	}
}

// FuzzParseReply wants any bytes taken without a panic, any strings back whole, and no reply that was cut short.
func FuzzParseReply(f *testing.F) {
	f.Add("*1\r\n$1\r\na\r\n", "\r\n", uint(9))
	f.Fuzz(func(t *testing.T, a, b string, cut uint) {
		_, _ = parseReply([]byte(a), nil)
		raw := fmt.Appendf(nil, "*2\r\n$%d\r\n%s\r\n$%d\r\n%s\r\n", len(a), a, len(b), b)
		if texts, err := parseReply(raw, nil); !slices.Equal(texts, []string{a, b}) {
			t.Errorf("got %q, %v", texts, err)
		}
		if texts, err := parseReply(raw[:cut%uint(len(raw))], nil); err == nil {
			t.Errorf("got %q from part of a reply", texts)
		}
	})
}
