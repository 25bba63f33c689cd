package main

import (
	"encoding/json"
	"encoding/xml"
	"io"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/leaktest"
	"github.com/nearcache/nearcache/internal/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// instant makes the cases tiny, and keeps a stalled machine from ending the bus's vouching.
var instant = []string{"-rounds=1", "-time=1ms", "-shrink=1000", "-staleness=5m"}

func TestEveryCaseRuns(t *testing.T) {
	testbed.RequireServer(t)
	figures, chart := filepath.Join(t.TempDir(), "figures.json"), filepath.Join(t.TempDir(), "chart.svg")
	var names, tables strings.Builder
	if err := run([]string{"-list"}, &names, io.Discard); err != nil {
		t.Fatal(err)
	}
	if err := run(append(instant, "-json", figures, "-chart", chart), &tables, t.Output()); err != nil {
		t.Fatal(err)
	}

	var got results
	if err := json.Unmarshal(contents(t, figures), &got); err != nil {
		t.Fatal(err)
	}
	for name := range strings.FieldsSeq(names.String()) {
		if !slices.ContainsFunc(got.Rows, func(r row) bool { return r.Case == name }) || !strings.Contains(tables.String(), "| "+name+" ") {
			t.Errorf("case %s is not in both the JSON and the tables", name)
		}
	}
	for _, r := range got.Rows {
		for _, m := range []metric{readRate, writeRate, deliveryRate, p99, messageBytes} {
			if f := r.figure(m); f != nil && f.Median <= 0 {
				t.Errorf("%s, %s: %s is %v", r.Case, r.Subject, m.Name, f.Median)
			}
		}
	}

	var svg struct {
		Text []string `xml:"g>text"`
	}
	if err := xml.Unmarshal(contents(t, chart), &svg); err != nil {
		t.Fatal(err)
	}
	for _, r := range got.Rows {
		if slices.Contains(charted, r.Case) && !slices.Contains(svg.Text, r.Subject) {
			t.Errorf("the chart's labels %q leave out %s", svg.Text, r.Subject)
		}
	}
}

func contents(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestBadFlags(t *testing.T) {
	for args, want := range map[string]string{
		"-only=(":                     "missing closing )",
		"-only=nothing":               "no case matches",
		"-rounds=0":                   "must be positive",
		"local":                       "choose cases with -only",
		"-only=idle -chart=chart.svg": "-chart needs",
		"-json=no/such/figures.json":  "no/such",
	} {
		if err := run(strings.Fields(args), io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

func onRig(t *testing.T, work func(*rig) error) error {
	testbed.RequireServer(t)
	c := config{only: regexp.MustCompile(""), rounds: 1, shrink: 1000, round: time.Millisecond, staleness: 5 * time.Minute}
	_, err := runTrials(c, []trial{{name: t.Name(), cores: two, run: work}}, io.Discard)
	return err
}

func TestLocalHitsDoNotPassForRedisHits(t *testing.T) {
	err := onRig(t, func(r *rig) error { return redisHits(r, 200, 1, []contender{nearcache(tiered.AdmitAll)}) })
	if err == nil || !strings.Contains(err.Error(), "did other work") {
		t.Fatalf("got %v", err)
	}
}

func TestReaderRefusesWrongValues(t *testing.T) {
	o := new(rig).origin(2, sized(200))
	firstRow := &instance{read: func([]string) (int64, error) { return o.row(0).Version, nil }}
	read := reader(firstRow, o, []int{0, 1}, 1)
	if _, err := read(); err != nil {
		t.Fatal(err)
	}
	if _, err := read(); err == nil {
		t.Fatal("the first row passed for the second")
	}
}

func TestStaleReadsAreCounted(t *testing.T) {
	for _, c := range []struct {
		contender
		stale bool
	}{{contender{name: "go-redis/cache", open: openGoRedisCache}, true}, {nearcache(tiered.AdmitNone), false}} {
		if err := onRig(t, func(r *rig) error {
			f := &fleet{origin: r.origin(1, sized(200)), invalidated: make([]atomic.Int64, 1)}
			if err := f.start(r, c.contender, setup{origin: f.origin, localBytes: 1 << 20}, []int{0}); err != nil {
				return err
			}
			if err := f.write(f.instances[0], 0); err != nil {
				return err
			}
			reads, err := f.worker(f.instances[1], []int{0}, 0, 0)()
			if got := int(f.stale.Load()); got != map[bool]int{true: reads}[c.stale] {
				t.Errorf("%s: %d of %d reads were stale", c.name, got, reads)
			}
			return err
		}); err != nil {
			t.Error(err)
		}
	}
}

func TestWorkload(t *testing.T) {
	for _, size := range valueSizes {
		if p := sized(size); len(encode(&p)) != size {
			t.Errorf("a product of %d bytes takes %d", size, len(encode(&p)))
		}
	}
	const draws, wantFirst = 100_000, 0.0978 // 1 over the sum of n^-0.99 up to 10,000
	first := len(slices.DeleteFunc(zipf(10_000, draws, 1), func(id int) bool { return id != 0 }))
	if math.Abs(float64(first)/draws-wantFirst) > 0.005 {
		t.Errorf("the first key was drawn %d times in %d", first, draws)
	}
}

func TestMarkdown(t *testing.T) {
	ours, theirs := row{Table: "Hits", Case: "a", Subject: "ours"}, row{Table: "Hits", Case: "a", Subject: "theirs"}
	ours.add(readRate.of(3e6), readRate.of(1e6), readRate.of(2e6), sample{heapShare, 1.25, withinBudget})
	theirs.add(readRate.of(25_000), sample{ratio, 80, atLeast(100)})
	var got strings.Builder
	(&results{Rows: []row{ours, theirs}}).markdown(&got)
	for _, want := range []string{
		"| a | ours | 2M ±50% | 1.25× | | live heap ÷ LocalBytes ≤ 1.25× | yes |",
		"| | theirs | 25k | | 80.0× | ≥ 100× | **no** |",
		"| Hits | theirs | nearcache ÷ it | ≥ 100× | 80.0× | 0 of 1 |",
	} {
		if !strings.Contains(strings.Join(strings.Fields(got.String()), " "), want) {
			t.Errorf("no line %q in\n%s", want, &got)
		}
	}
}
