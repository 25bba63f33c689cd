package trace

import (
	"encoding/csv"
	"slices"
	"strings"
	"testing"
)

func TestColumnIsFoundInAnyUsualSpelling(t *testing.T) {
	const plain = "at,key,note\n1,007,x\n2,\"a,\"\"b\"\"\",\"two\nlines\"\n3,007,\n"
	with := func(separator string) string {
		return strings.ReplaceAll(strings.ReplaceAll(plain, ",", separator), "a"+separator+`""b`, `a,""b`)
	}
	for name, text := range map[string]string{
		"plain":          plain,
		"gzip":           zipped(plain),
		"Excel":          "\ufeffsep=;\r\n" + strings.ReplaceAll(with(";"), "\n", "\r\n"),
		"CR":             strings.ReplaceAll(plain, "\n", "\r"),
		"tabs":           with("\t"),
		"unnamed column": strings.TrimPrefix(with("\t"), "at"),
		"bars":           with("|"),
		"spaces":         with(", "),
		"title":          "Reads of \"shop\", by key and time\n\n" + plain,
		"capitals":       strings.Replace(plain, "key", `"KEY"`, 1),
		"both cases":     strings.Replace(plain, "at", "Key", 1),
		"empty rows":     plain + ",,\n\n \n4,,y\n",
		"joined files":   strings.Replace(plain, "3,", "at,key,note\n3,", 1),
		"ragged":         strings.NewReplacer("1,007,x", "1,007", "3,007,", "3,007,,,").Replace(plain),
	} {
		if log, err := read(text, "key"); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := keysOf(log); !slices.Equal(got, []string{"007", `a,"b"`, "007"}) || (len(log.Notes) > 0) != (name == "empty rows") {
			t.Errorf("%s: %q, notes %q", name, got, log.Notes)
		}
	}
}

func TestColumnSaysWhatIsWrong(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{"at,id\n1,a\n", `has a column "key"; the widest line has ["at" "id"]`},
		{"key,key\na,b\n", `line 1 names two columns "key"`},
		{"title\nat,key\n", "no keys in column \"key\", under the header on line 2"},
		{"at,key\n1,a\n\n2,a,b\n", "line 4 has 3 cells, and the header on line 1 has 2"},
		{"at,key\n1\n", "line 2 has 1 cells"},
		{"title\nat,key\n1,a\n2,a\"b\n", "line 4: bare \""},
		{"at,key\n1,\"a\n2,b\n", "line 2: extraneous or missing \""},
		{"at,key\n1,\"a\n" + strings.Repeat("2,b\n", MaxLineBytes/2), "line 2: a row is longer than 1 MiB"},
		{"at,key\n1,a\x00\n", "line 2 has a NUL byte"},
	} {
		if _, err := read(c.text, "key"); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.30q: %v, want %q", c.text, err, c.want)
		}
	}
}

func FuzzColumn(f *testing.F) {
	f.Add("at;key\n1;\"a\"\"\n\"\r2;b")
	f.Add("x\n\tkey\n\ta\n")
	f.Fuzz(func(t *testing.T, text string) {
		log, err := read(text, "key")
		if err != nil {
			return
		}
		keys, rows := keysOf(log), [][]string{{"at", "key"}}
		for _, key := range keys {
			rows = append(rows, []string{"1", key})
		}
		var out strings.Builder
		if err := csv.NewWriter(&out).WriteAll(rows); err != nil {
			t.Fatal(err)
		}
		if again, err := read(out.String(), "key"); err != nil || !slices.Equal(keysOf(again), keys) {
			t.Fatalf("%q reads back differently: %v", keys, err)
		}
	})
}
