package cli

import (
	"encoding/json"
	"fmt"
	"go/parser"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

type predicted struct {
	LocalShare                float64 `json:"local_share"`
	Default, Current, Advised bool
}

type advised struct {
	Settings []predicted
	Options  []string
	Flags    string
}

func adviceIn(t *testing.T, text string) (a advised, current predicted) {
	t.Helper()
	var out struct{ Advice advised }
	if err := json.Unmarshal([]byte(text), &out); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return out.Advice, out.Advice.Settings[slices.IndexFunc(out.Advice.Settings, func(p predicted) bool { return p.Current })]
}

// Nothing expires here, so a busy machine does not change the replay's count.
func TestAdviceAgreesWithTheReplay(t *testing.T) {
	t.Parallel()
	var text strings.Builder
	random := rand.New(rand.NewPCG(1, 1))
	keys := rand.NewZipf(random, 1.1, 2, 150)
	for i := range 800 {
		verb := "get"
		if random.IntN(20) == 0 {
			verb = "del"
		}
		key := strings.TrimPrefix(fmt.Sprint(`\x00`, keys.Uint64()), `\x001`) // an empty key too
		fmt.Fprintf(&text, "1700000000.%06d [0 10.0.0.1:5000] %q \"%s\"\n", i, verb, key)
	}
	log := writeFile(t, text.String())
	testbed.OnEach(t, func(t *testing.T, r testbed.Redis) {
		for _, admit := range []string{"hot", "all"} {
			out := succeed(t, small+"-json -ways nearcache -instances 1 -workers 1 -origin-latency 0s -ttl 24h -local-ttl 24h -max-staleness 1h",
				"-admit", admit, "-redis", r.Addrs()[0], "-trace", log).stdout
			_, want := adviceIn(t, out)
			// The echo of an instance's own write may drop its next copy, at one read for each write.
			got := decode(t, out).Ways["nearcache"]
			if got["errors"] > 0 || got["writes"] == 0 || math.Abs(got["local_share"]-want.LocalShare) > 0.01+got["writes"]/got["reads"] {
				t.Errorf("-admit %s: predicted %v, replayed %v", admit, want.LocalShare, got)
			}
		}
	})
}

func TestAdviceIsInEveryOutput(t *testing.T) {
	t.Parallel()
	text := "at,key\n"
	for i := range 1000 {
		text += fmt.Sprintf("%d,k%d\n", i, i%50)
	}
	log, page := writeFile(t, text), filepath.Join(t.TempDir(), "report.html")
	const line, option = "-advice-only -trace-column key -instances 1 -rate 5 ", "Admit: tiered.AdmitAll, LocalTTL: time.Minute,"
	table := succeed(t, line, "-trace", log, "-html", page).stdout
	html, _ := os.ReadFile(page)
	for _, out := range []string{table, string(html)} {
		wantAll(t, out, "reads a second on each 5", "the defaults", "advised", option, "The promise is the same", "for 1m, not 30s")
	}

	a, current := adviceIn(t, succeed(t, line+"-json", "-trace", log).stdout)
	if _, err := parser.ParseExpr("T{\n" + strings.Join(a.Options, "\n") + "\n}"); err != nil || !current.Default || current.Advised {
		t.Errorf("%+v: %v", a, err)
	}
	if _, current = adviceIn(t, succeed(t, line+"-json "+a.Flags, "-trace", log).stdout); current.Default || !current.Advised {
		t.Errorf("with %s: %+v", a.Flags, current)
	}
	wantAll(t, succeed(t, line+"-admit none", "-trace", log).stdout, "your flags", "Leaving AdmitNone loosens the promise")
	wantAll(t, succeed(t, small+"-ways plain -requests 10 -trace-column key", "-trace", log).stdout, "origin loads", "The rate is a guess", "To replay them")
}
