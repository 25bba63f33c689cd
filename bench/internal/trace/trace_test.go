package trace

import (
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"
)

func keysOf(log *Log) (keys []string) {
	for _, place := range log.Lines {
		keys = append(keys, log.Keys[place])
	}
	return keys
}

func TestReadTakesAnyUsualSpelling(t *testing.T) {
	const plain = "007\n7\ncafé 日本\n007\n"
	utf16 := func(order unicode.Endianness) string {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(plain, "\n", "\r\n"))
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	for name, text := range map[string]string{
		"LF":              plain,
		"CRLF":            strings.ReplaceAll(plain, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(plain, "\n", "\r"),
		"BOM":             "\ufeff" + plain,
		"UTF-16LE":        utf16(unicode.LittleEndian),
		"UTF-16BE":        utf16(unicode.BigEndian),
		"blank lines":     "\n" + strings.ReplaceAll(plain, "\n", "\n\n \t\r\n"),
		"padding":         strings.ReplaceAll(plain, "\n", " \t\n "),
		"no last newline": strings.TrimSuffix(plain, "\n"),
	} {
		for _, r := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
			log, err := Read(r)
			if err != nil {
				t.Errorf("%s: %v", name, err)
			} else if got := keysOf(log); !slices.Equal(got, []string{"007", "7", "café 日本", "007"}) || len(log.Keys) != 3 {
				t.Errorf("%s: %q, %d distinct", name, got, len(log.Keys))
			}
		}
	}
}

func TestReadKeepsKeysAsText(t *testing.T) {
	keys := []string{"1.50", "1.5", "1e3", "A", "a", "# no comment", `"a"`, "a,b", "caf\xe9", "caf\xe8", strings.Repeat("k", MaxLineBytes)}
	log, err := Read(strings.NewReader(strings.Join(keys, "\r\n") + "\r\n"))
	if err != nil || !slices.Equal(log.Keys, keys) {
		t.Fatalf("the keys differ, or: %v", err)
	}
}

func TestReadSaysWhatIsWrong(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{"", "no keys"},
		{"\ufeff\r\n \n", "no keys"},
		{"a\r\n\r\nb\x00\n", "line 3 has a NUL byte"},
		{"a\x00\n\x00", "UTF-16 with a byte order mark"},
		{"a\n" + strings.Repeat("k", MaxLineBytes+1) + "\nb", "line 2 is longer than 1 MiB"},
		{"a\n" + strings.Repeat("k", 3*MaxLineBytes), "line 2 is longer than 1 MiB"},
	} {
		if _, err := Read(strings.NewReader(c.text)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.20q: %v, want %q", c.text, err, c.want)
		}
	}
	if _, err := ReadFile(t.TempDir()); err == nil {
		t.Error("a directory was read as a log")
	}
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{"a\nb\na", "\ufeffa\r\n\r\n b\t\r", "\xff\xfea\x00\n\x00", "\xfe\xff\xd8\x00", "a\r\r\nb\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		log, err := Read(strings.NewReader(text))
		if err != nil {
			return
		}
		if distinct := slices.Compact(slices.Sorted(slices.Values(log.Keys))); len(distinct) != len(log.Keys) {
			t.Fatalf("a key is listed twice: %q", log.Keys)
		}
		keys := keysOf(log)
		if slices.ContainsFunc(keys, func(key string) bool { return key == "" || strings.ContainsAny(key, "\r\n\x00") }) {
			t.Fatalf("keys %q", keys)
		}
		again, err := Read(strings.NewReader("\ufeff" + strings.Join(keys, "\n")))
		if err != nil || !slices.Equal(keysOf(again), keys) {
			t.Fatalf("%q reads back differently: %v", keys, err)
		}
	})
}
