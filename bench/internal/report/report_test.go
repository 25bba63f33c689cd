package report

import (
	"encoding/xml"
	"errors"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/nearcache/nearcache/bench/internal/load"
	"github.com/nearcache/nearcache/bench/internal/origin"
	"github.com/nearcache/nearcache/bench/internal/server"
	"github.com/nearcache/nearcache/bench/internal/way"
)

const markup = `<script>alert("x")</script>`

// sample has every way do nothing at all for two seconds, or 4,000 reads.
func sample(t *testing.T, busy bool) *Report {
	r := &Report{Scenario: "mixed", Server: "Redis at cache:6379", Flags: map[string]string{"trace": markup}}
	for _, w := range way.All {
		result := &load.Result{
			Way: w.Name, Title: w.Title, Promised: w.Name != way.Plain.Name, Bound: time.Second,
			Latency: hdrhistogram.New(1, int64(time.Hour), 3), Total: load.Sample{To: 2 * time.Second},
		}
		if busy {
			result.Reads, result.Requests, result.Traffic = 4000, 4000, server.Traffic{Commands: 500, BytesSent: 500_000, BytesReceived: 1_500_000}
			result.Total.Counts = way.Counts{Local: 3000, Redis: 900, Misses: 100}
			result.Total.Loads, result.Total.Stale, result.Total.Oldest = 80, 7, 1500*time.Microsecond
			if err := errors.Join(result.Latency.RecordValues(250, 3900), result.Latency.RecordValues(5e6, 100)); err != nil {
				t.Fatal(err)
			}
		}
		result.Timeline = []load.Sample{result.Total}
		r.Results = append(r.Results, result)
	}
	return r
}

func render(t *testing.T, write func(io.Writer) error) string {
	t.Helper()
	var out strings.Builder
	if err := write(&out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestTableHasEachFigure(t *testing.T) {
	r := sample(t, true)
	r.Config.Rate = 5000
	table := strings.Join(strings.Fields(render(t, r.Table)), " ")
	for label, cell := range map[string]string{
		"reads a second": "2,000", "p50": "250 ns", "p99": "5 ms", "local hits": "75%", "Redis hits": "22.5%", "misses": "2.5%",
		"Redis commands": "500", "per 1,000 reads": "125", "Redis bytes": "2 MB", "per read": "500 B", "origin loads": "80",
		"stale reads": "7", "the oldest": "1.5 ms",
	} {
		if want := label + strings.Repeat(" "+cell, 3); !strings.Contains(table, want) {
			t.Errorf("no %q in %s", want, table)
		}
	}
	if !strings.Contains(table, "violations no promise 0 0") || !strings.Contains(table, "made only 2,001 of the 5,000 requests a second") {
		t.Error(table)
	}
}

func TestFormatNeverRoundsToAllOrNothing(t *testing.T) {
	for _, c := range []struct {
		unit  load.Unit
		value float64
		want  string
	}{
		{load.Share, 0.99999, ">99.9%"}, {load.Share, 1, "100%"}, {load.Share, 1e-6, "0.0001%"},
		{load.Seconds, 999.9e-6, "1 ms"}, {load.Seconds, 1e-9, "1 ns"}, {load.Seconds, 1e-6, "1 µs"}, {load.Seconds, 1200, "1200 s"},
		{load.Bytes, 0.25, "0.25 B"}, {load.Bytes, 1000, "1 kB"}, {load.Ratio, 0.001234, "0.00123"}, {load.Ratio, 1234.5, "1,235"},
	} {
		if got := format(c.unit, c.value); got != c.want {
			t.Errorf("%v is %q, want %q", c.value, got, c.want)
		}
	}
}

// plots checks that a page stands alone, and returns its well-formed drawings.
func plots(t *testing.T, page string) []string {
	t.Helper()
	if bad := regexp.MustCompile(`<script|src=|href="[^d#]|url\(|@import|NaN|Inf\b|ZgotmplZ`).FindString(page); bad != "" {
		t.Errorf("the page has %q", bad)
	}
	drawings := regexp.MustCompile(`(?s)<svg.*?</svg>`).FindAllString(page, -1)
	for _, drawing := range drawings {
		if err := xml.Unmarshal([]byte(drawing), new(struct{})); err != nil {
			t.Error(err)
		}
	}
	return drawings
}

func TestPagePlotsEveryWay(t *testing.T) {
	r := sample(t, true)
	r.Results[2].Verdict = origin.Verdict{Violations: 2, First: markup}
	page := render(t, r.HTML)
	drawings := plots(t, page)
	if len(drawings) != 7 {
		t.Fatalf("%d plots, want latency, rate, three of tiers, loads and staleness", len(drawings))
	}
	for i, drawing := range drawings {
		labels := []label{wayLabel(r.Results[0]), wayLabel(r.Results[1]), wayLabel(r.Results[2])}
		if i >= 2 && i < 5 {
			labels = tierLabels
		}
		for _, l := range labels {
			if !strings.Contains(strings.ToLower(drawing), l.Color()) {
				t.Errorf("plot %d lacks %s", i, l.Name)
			}
		}
	}
	for _, want := range []string{"Latency percentiles", "share over time", "Origin load", "Staleness", "promise in 2 reads", "&lt;script&gt;", "<td>22.5%</td>"} {
		if !strings.Contains(page, want) {
			t.Errorf("the page lacks %q", want)
		}
	}
}

func TestOneWayIsComparedWithNothing(t *testing.T) {
	r := sample(t, true)
	r.Results = r.Results[:1]
	if notes := r.Notes(); len(notes) > 0 {
		t.Error(notes)
	}
}

func TestRunWithoutReadsIsStillReported(t *testing.T) {
	r := sample(t, false)
	page := render(t, r.HTML)
	if len(plots(t, page)) != 5 || !strings.Contains(page, "There was no read.") || !strings.Contains(page, "No read was stale.") {
		t.Error(page)
	}
	if text := render(t, r.Table) + render(t, r.JSON); strings.Contains(text, "NaN") {
		t.Error(text)
	}
}
