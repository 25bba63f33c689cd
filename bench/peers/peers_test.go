package main

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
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

	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// instant makes the cases tiny, and keeps a stalled machine from ending the bus's vouching.
var instant = []string{"-rounds=1", "-time=1ms", "-shrink=1000", "-staleness=5m"}

func TestEveryCaseRuns(t *testing.T) {
	testbed.RequireServer(t)
	figures, chart := filepath.Join(t.TempDir(), "figures.json"), filepath.Join(t.TempDir(), "chart.svg")
	var names, tables strings.Builder
	traces := writeTrace(t)
	if err := run([]string{"-list", "-traces", traces}, &names, io.Discard); err != nil {
		t.Fatal(err)
	}
	if err := run(append(instant, "-traces", traces, "-json", figures, "-chart", chart), &tables, t.Output()); err != nil {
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
	if !slices.ContainsFunc(svg.Text, func(text string) bool { return strings.HasPrefix(text, "drawn: ") }) {
		t.Errorf("the chart's labels %q leave out the trace", svg.Text)
	}
	for _, r := range got.Rows {
		if isCharted(r.Case) && !slices.Contains(svg.Text, r.Subject) {
			t.Errorf("the chart's labels %q leave out %s", svg.Text, r.Subject)
		}
	}
}

// writeTrace returns a folder with the trace "drawn".
func writeTrace(t *testing.T) string {
	var packed bytes.Buffer
	text, dir := gzip.NewWriter(&packed), t.TempDir()
	for _, id := range zipf(100, 1000, 1) {
		fmt.Fprintln(text, id)
	}
	if err := errors.Join(text.Close(), os.WriteFile(filepath.Join(dir, "drawn.txt.gz"), packed.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}
	return dir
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
			f := newFleet(r.origin(1, sized(200)))
			if _, err := f.start(r, c.contender, 1<<20, []int{0}); err != nil {
				return err
			}
			if err := f.write(f.instances[0], 0); err != nil {
				return err
			}
			reads, err := f.serve(f.instances[1], []int{0, 0}, 0)
			if got := int(f.stale.Load()); got != map[bool]int{true: reads}[c.stale] {
				t.Errorf("%s: %d of %d reads were stale", c.name, got, reads)
			}
			return err
		}); err != nil {
			t.Error(err)
		}
	}
}

func TestAReplayMakesEachAccessOnce(t *testing.T) {
	const from, to = 5, 3*writeEvery + 2
	f := newFleet(new(rig).origin(to+1, sized(200)))
	ids, _ := number(f.origin.keys)
	var reads, writes atomic.Int64
	f.instances = []*instance{{
		read:       func([]string) (int64, error) { reads.Add(1); return 0, nil },
		invalidate: func(string, int64) error { writes.Add(1); return nil },
	}}
	done, err := f.replay(ids, from, to)
	if want := int64(to - from - 3); err != nil || writes.Load() != 3 || reads.Load() != want || int64(done.ops) != want {
		t.Errorf("%d reads, counted as %v, and %d writes: %v", reads.Load(), done.ops, writes.Load(), err)
	}
}

func TestDistanceDelaysEachTrip(t *testing.T) {
	const delay = 20 * time.Millisecond
	if err := onRig(t, func(r *rig) error {
		r.distance = distance(delay)
		rdb := r.goRedis(nil)
		err, began := rdb.Ping(ctx).Err(), time.Now()
		if err = errors.Join(err, rdb.Ping(ctx).Err()); time.Since(began) < delay {
			t.Errorf("a trip took %v", time.Since(began))
		}
		return err
	}); err != nil {
		t.Error(err)
	}
}

// A peer's cache holds the very text that is decoded.
func TestDecodersLeaveTheirInputAlone(t *testing.T) {
	want := sized(5000)
	want.Name = "a \"kettle\"\n"
	for _, s := range []setup{{}, {fastJSON: true}, {standardJSON: true}} {
		text := string(encode(&want))
		if got, err := s.decode(text); err != nil || text != string(encode(&want)) || text != string(encode(got)) {
			t.Errorf("fastjson %v: %.80s, %v", s.fastJSON, text, err)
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
