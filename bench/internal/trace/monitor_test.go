package trace

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

// capture writes commands as MONITOR does, a second apart. Spaces part their arguments.
func capture(commands ...string) string {
	text := "OK\n"
	for i, c := range commands {
		text += fmt.Sprintf("%d.000000 [0 [::1]:50000] \"%s\"\n", 1700000000+i, strings.ReplaceAll(c, " ", `" "`))
	}
	return text
}

// The file is what redis-cli printed for Redis 7.0.
func TestMonitorOfARealServer(t *testing.T) {
	file, err := os.ReadFile("testdata/monitor.txt")
	if err != nil {
		t.Fatal(err)
	}
	plain := string(file)
	want := []string{
		"user:1", `a b"c\d`, "café", "a\x00b\r\n\t\a\b", "user:1", "user:2", "user:3", "", "user:2", "db3\x00user:1", "h", "h", "a", "a",
	}
	for name, text := range map[string]string{
		"plain":     plain,
		"gzip":      zipped(plain),
		"no OK":     strings.TrimPrefix(plain, "OK\n"),
		"by netcat": "+" + strings.ReplaceAll(strings.TrimSpace(plain), "\n", "\r\n+"),
		"cut":       plain + `1798377128.988864 [0 127.0.0.1:50422] "get" "use`,
	} {
		log, err := read(text, "")
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if got := keysOf(log); !slices.Equal(got, want) || !slices.Equal(log.Writes, []Write{{12, 0}, {12, 4}}) {
			t.Errorf("%s: reads %q, writes %v", name, got, log.Writes)
		}
		if len(log.Times) != len(want) || log.Times[0] != 0 || log.Times[1] != 8145*time.Microsecond || int(log.Rate()) != 132 {
			t.Errorf("%s: times %v, rate %v", name, log.Times, log.Rate())
		}
		notes := strings.Join(log.Notes, " ")
		if !strings.Contains(notes, `client hosts 1,`) || !strings.Contains(notes, `"EVAL" 1`) || strings.Contains(notes, "last line") != (name == "cut") {
			t.Errorf("%s: %s", name, notes)
		}
	}
}

func TestMonitorTellsFillsFromWrites(t *testing.T) {
	for commands, writes := range map[string]int{
		"set a v":                               0,
		"set a v, set a w":                      1,
		"set a v, del a, set a w":               1,
		"set a v EX 1, set a w":                 0,
		"set a v ex 2, set a w":                 1,
		"set a v PX 1000, set a w":              0,
		"set a v EXAT 1700000002, set a w":      0,
		"set a v PXAT 1700000002001, set a w":   1,
		"set a v EX 99999999999999999, set a w": 1,
		"setex a 1 v, setex a 9 w, set a x":     1,
		"psetex a 999 v, set a w":               0,
		"hset a f v, expire a 1, hset a f w":    0,
		"set a v, set a w NX, setnx a w":        0,
		"set a NX, set a NX":                    1,
		"mset b a a v, mset a w b a":            1,
		"incr a, unlink b a":                    2,
		"set b v, set b w, del b, del":          0,
	} {
		log, err := read(capture(strings.Split("get a, "+commands, ", ")...), "")
		if err != nil || len(log.Writes) != writes {
			t.Errorf("%s: %+v, %v; want %d writes", commands, log, err, writes)
		}
	}
}

func TestMonitorTakesAStampedeForFills(t *testing.T) {
	text := strings.Replace(capture("get a", "set a v", "set a v", "set a w"), "1700000002.000000", "1700000001.020000", 1)
	if log, err := read(text, ""); err != nil || len(log.Writes) != 1 {
		t.Errorf("%+v, %v", log, err)
	}
}

func TestMonitorTakesLargeValues(t *testing.T) {
	log, err := read(capture("set a "+strings.Repeat(`\x00`, MaxLineBytes/2), "get a"), "")
	if err != nil || len(log.Lines) != 1 {
		t.Fatal(err)
	}
}

func TestMonitorSaysWhatIsWrong(t *testing.T) {
	good := capture("get a")
	for _, c := range []struct{ text, want string }{
		{"OK\n", "has no read"},
		{capture("ping", "evalsha 0 0", "ping"), `other commands: "PING" 2, "EVALSHA" 1`},
		{"me\" \"a\"\n" + good, "line 1 is not a line of MONITOR"},
		{good + "Error: Server closed the connection\n" + good, "line 3 is not a line of MONITOR"},
		{capture(`get a\`, "get a"), "line 2 ends inside a quoted argument"},
		{capture(`get a\xZZ`, "get a"), "line 2 has a backslash"},
		{capture("get a", "get a", "get a") + good, "line 6 goes back 2s in time"},
		{capture("get " + strings.Repeat("k", MaxLineBytes+1)), "line 2 has a key longer than 1 MiB"},
	} {
		if _, err := read(c.text, ""); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.60q: %v, want %q", c.text, err, c.want)
		}
	}
}

func FuzzMonitor(f *testing.F) {
	f.Add("a\"\\\xff", `1700000001.000001 [2 lua] "set" "a" "\x00" "px" "5"`)
	f.Add("] \"", "1700000001.000001 [0 unix:/a] \"mget\" \"a\" \"\"\n1700000000.500000 [0 b:1] \"del\" \"a\"")
	f.Fuzz(func(t *testing.T, key, more string) {
		var quoted strings.Builder
		for _, char := range []byte(key) {
			switch {
			case char == '"' || char == '\\':
				quoted.Write([]byte{'\\', char})
			case char <= ' ' || char > '~':
				fmt.Fprintf(&quoted, `\x%02x`, char)
			default:
				quoted.WriteByte(char)
			}
		}
		first := capture("get " + quoted.String())
		if log, err := read(first, ""); err != nil || !slices.Equal(log.Keys, []string{key}) {
			t.Fatalf("%q: %+v, %v", key, log, err)
		}
		log, err := read(first+more, "")
		if err != nil {
			return
		}
		astray := func(w Write) bool {
			return int(w.Before) > len(log.Lines) || !slices.Contains(log.Lines[:w.Before], w.Key)
		}
		if len(log.Times) != len(log.Lines) || !slices.IsSorted(log.Times) || slices.ContainsFunc(log.Writes, astray) {
			t.Fatalf("%+v", log)
		}
	})
}
