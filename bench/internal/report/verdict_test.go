package report

import (
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/bench/internal/load"
)

func TestVerdictLeadsAndTellsTheTruth(t *testing.T) {
	for name, c := range map[string]struct {
		change     func(r *Report, plain, near *load.Result)
		want, lack []string
	}{
		"better": {
			change: func(_ *Report, plain, near *load.Result) {
				near.Reads, near.Total.Stale, plain.Total.Oldest = 40_000, 400, 2*time.Second
			},
			want: []string{
				"10 times as many reads a second", "20,000 against 2,000", "2 loads from the origin (the database) against 20 (90% fewer)",
				"oldest read was 1.5 ms out of date, and the bound that it promises is 1 s", "none broke the promise",
				"nearcache had 400 (1% of its reads)", "Cache-aside had 7 (0.175% of its reads), the oldest 2 s out of date",
			},
		},
		"worse": {
			change: func(_ *Report, _, near *load.Result) { near.Reads = 2000 },
			want:   []string{"0.5 times as many", "against 20 (100% more)"}, lack: []string{"fewer"},
		},
		"at a fixed rate": {
			change: func(r *Report, _, _ *load.Result) { r.Config.Rate = 2000 },
			want:   []string{"median read took 250 ns"}, lack: []string{"times as many"},
		},
		"on an imitation": {
			change: func(r *Report, _, _ *load.Result) { r.Embedded = true },
			want:   []string{"One read in 1,000 took over", "miniredis"},
		},
		"on Redis": {
			change: func(r *Report, _, _ *load.Result) { r.Embedded = false },
			want:   []string{"One read in 1,000 took over"}, lack: []string{"miniredis"},
		},
		"nothing stale and nothing loaded": {
			change: func(_ *Report, plain, near *load.Result) {
				plain.Total.Stale, near.Total.Stale, plain.Total.Loads = 0, 0, 0
			},
			want: []string{"none of nearcache's reads was stale"}, lack: []string{"A stale read", "Inf", "NaN"},
		},
		"broken": {
			change: func(_ *Report, _, near *load.Result) { near.Verdict.Violations = 3 },
			want:   []string{"BROKEN in 3 reads"}, lack: []string{"none broke", "message arrives"},
		},
		"alone": {
			change: func(r *Report, _, near *load.Result) { r.Results = []*load.Result{near} },
			want:   []string{"Freshness"}, lack: []string{"aside"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := sample(t, true)
			c.change(r, r.Results[0], r.Results[2])
			lead, _, _ := strings.Cut(strings.Join(strings.Fields(render(t, r.Table)), " "), "mixed:")
			for _, part := range c.want {
				if !strings.Contains(lead, part) {
					t.Errorf("no %q in %s", part, lead)
				}
			}
			for _, part := range c.lack {
				if strings.Contains(lead, part) {
					t.Errorf("%q in %s", part, lead)
				}
			}
			if !strings.Contains(render(t, r.HTML), "Freshness:") || !strings.Contains(render(t, r.JSON), "Freshness:") {
				t.Error("the page or the JSON lacks the verdict")
			}
		})
	}
}
