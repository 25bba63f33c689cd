package outage

import (
	"fmt"
	"io"
	"strings"
)

// Report is a run, in all and second by second.
type Report struct {
	Server     string   `json:"server"`
	Seed       uint64   `json:"seed"`
	Instances  int      `json:"instances"`
	Rate       int      `json:"rate"`
	DeadlineMS float64  `json:"deadline_ms"`
	MaxLoads   int      `json:"max_loads"`
	Nearcache  Figures  `json:"nearcache"`
	CacheAside Figures  `json:"cache_aside"`
	Seconds    []Second `json:"seconds"`
}

// Second is one second of a run.
type Second struct {
	Second     int     `json:"second"`
	Dark       bool    `json:"dark"`
	Nearcache  Figures `json:"nearcache"`
	CacheAside Figures `json:"cache_aside"`
}

// Err is nil if no nearcache read failed, and its loads kept under the cap.
func (r *Report) Err() error {
	switch n := r.Nearcache; {
	case n.Failed > 0:
		return fmt.Errorf("%d of nearcache's %d reads failed, the first with: %s", n.Failed, n.Reads, n.Error)
	case n.PeakLoads > int64(r.MaxLoads):
		return fmt.Errorf("an instance ran %d loads at once, and MaxLoads is %d", n.PeakLoads, r.MaxLoads)
	}
	return nil
}

// Print writes the report as a table.
func (r *Report) Print(out io.Writer) error {
	const columns = "  p50 ms   p99 ms   max ms  failed   loads  at once"
	var text strings.Builder
	fmt.Fprintf(&text, "%d reads a second on %d instances, %s Redis, deadline %g ms, MaxLoads %d, seed %d\n\n",
		r.Rate, r.Instances, r.Server, r.DeadlineMS, r.MaxLoads, r.Seed)
	fmt.Fprintf(&text, "%13s | %-*s | %s\nsecond  Redis | %s | %s\n", "", len(columns), "nearcache", "cache-aside", columns, columns)
	for _, s := range r.Seconds {
		state := "up"
		if s.Dark {
			state = "dark"
		}
		fmt.Fprintf(&text, "%6d  %-5s | %s | %s\n", s.Second, state, s.Nearcache.cells(), s.CacheAside.cells())
	}
	fmt.Fprintf(&text, "%6s  %5s | %s | %s\n", "all", "", r.Nearcache.cells(), r.CacheAside.cells())
	_, err := io.WriteString(out, text.String())
	return err
}

func (f Figures) cells() string {
	return fmt.Sprintf("%8.2f %8.2f %8.2f %7d %7d %8d", f.P50MS, f.P99MS, f.MaxMS, f.Failed, f.Loads, f.PeakLoads)
}
