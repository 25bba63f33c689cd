package trace

import (
	"compress/gzip"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"
)

func read(text, column string) (*Log, error) { return Read(strings.NewReader(text), column) }

func zipped(text string) string {
	var out strings.Builder
	w := gzip.NewWriter(&out)
	_, _ = io.WriteString(w, text) // a Builder cannot fail
	_ = w.Close()
	return out.String()
}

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
		"gzip":            zipped(plain),
		"joined gzips":    zipped(plain[:4]) + zipped(plain[4:]),
		"gzipped UTF-16":  zipped(utf16(unicode.LittleEndian)),
		"blank lines":     "\n" + strings.ReplaceAll(plain, "\n", "\n\n \t\r\n"),
		"padding":         strings.ReplaceAll(plain, "\n", " \t\n "),
		"no last newline": strings.TrimSuffix(plain, "\n"),
	} {
		for _, r := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
			log, err := Read(r, "")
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
	log, err := read(strings.Join(keys, "\r\n")+"\r\n", "")
	if err != nil || !slices.Equal(log.Keys, keys) {
		t.Fatalf("the keys differ, or: %v", err)
	}
}

func TestReadSaysWhatIsWrong(t *testing.T) {
	packed := zipped("a\nb\n")
	for _, c := range []struct{ text, want string }{
		{"", "no keys"},
		{zipped(""), "no keys"},
		{"\x1f\x8b", "the gzip header is damaged"},
		{packed[:len(packed)-9], "the gzip file is cut short"},
		{packed[:len(packed)-8] + "12345678", "invalid checksum"},
		{"\ufeff\r\n \n", "no keys"},
		{"a\r\n\r\nb\x00\n", "line 3 has a NUL byte"},
		{"a\x00\n\x00", "UTF-16 with a byte order mark"},
		{"a\n" + strings.Repeat("k", MaxLineBytes+1) + "\nb", "line 2 is longer than 1 MiB"},
		{"a\n" + strings.Repeat("k", 3*MaxLineBytes), "line 2 is longer than 1 MiB"},
	} {
		if _, err := read(c.text, ""); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.20q: %v, want %q", c.text, err, c.want)
		}
	}
	if _, err := ReadFile(t.TempDir(), ""); err == nil {
		t.Error("a directory was read as a log")
	}
}

func TestCSVWithoutAColumnIsPointedOut(t *testing.T) {
	for text, want := range map[string]bool{"op,key\nget,a\nget,a\n": true, "1,a\n2,a\n": true, "a,1\na,1\n": false, "key\nkey\n": false} {
		if log, err := read(text, ""); err != nil || strings.Contains(strings.Join(log.Notes, ""), "-trace-column") != want {
			t.Errorf("%q: %+v, %v", text, log, err)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{"a\nb\na", "\ufeffa\r\n\r\n b\t\r", "\xff\xfea\x00\n\x00", "\xfe\xff\xd8\x00", "a\r\r\nb\x00", zipped("a\n")} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		log, err := read(text, "")
		if err != nil || log.Times != nil {
			return
		}
		if distinct := slices.Compact(slices.Sorted(slices.Values(log.Keys))); len(distinct) != len(log.Keys) {
			t.Fatalf("a key is listed twice: %q", log.Keys)
		}
		keys := keysOf(log)
		if slices.ContainsFunc(keys, func(key string) bool { return key == "" || strings.ContainsAny(key, "\r\n\x00") }) {
			t.Fatalf("keys %q", keys)
		}
		joined := strings.Join(keys, "\n")
		if isMonitor([]byte(joined)) {
			return
		}
		again, err := read("\ufeff"+joined, "")
		if err != nil || !slices.Equal(keysOf(again), keys) {
			t.Fatalf("%q reads back differently: %v", keys, err)
		}
	})
}
