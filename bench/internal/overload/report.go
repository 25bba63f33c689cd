package overload

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"
)

// The targets.
const (
	leastGood   = 0.8  // of the peak, at each load above the capacity and in each round of them
	leastInStep = 0.5  // of the peak, in any one such step, which is too short to be held to more
	mostLoads   = 0.02 // of the reads admitted, in each step
	normalGood  = 0.99 // of the reads offered, in the last step
	normalP99   = 2    // times that of the first step, in the last
	normalP99MS = 5    // more, for the noise in a short latency
)

// Report is a run.
type Report struct {
	Server     string  `json:"server"`
	Seed       uint64  `json:"seed"`
	InFlight   int     `json:"in_flight"`
	DeadlineMS float64 `json:"deadline_ms"`
	Nearcache  Subject `json:"nearcache"`
	CacheAside Subject `json:"cache_aside"`
}

// Subject is how one way to cache fared.
type Subject struct {
	Capacity float64 `json:"capacity"` // reads a second
	Steps    []Step  `json:"steps"`
}

// Step is a time with one offered rate. A read counts in the step in which it was due, and a load where it began.
type Step struct {
	Load      float64 `json:"load"` // in multiples of the subject's capacity
	Seconds   float64 `json:"seconds"`
	Offered   int64   `json:"offered"`
	Admitted  int64   `json:"admitted"`
	Good      int64   `json:"good"` // right, and within the deadline
	Loads     int64   `json:"loads"`
	P99MS     float64 `json:"p99_ms"`     // of the reads admitted, good or not
	HeapBytes uint64  `json:"heap_bytes"` // the most seen, garbage included
	Error     string  `json:"first_error,omitempty"`
}

func (s Step) perSecond(n int64) float64 { return float64(n) / s.Seconds }
func (s Step) loadShare() float64        { return float64(s.Loads) / float64(max(s.Admitted, 1)) }

// Err is nil if nearcache met the targets.
func (r *Report) Err() (err error) {
	miss := func(format string, args ...any) { err = errors.Join(err, fmt.Errorf(format, args...)) }
	steps := r.Nearcache.Steps
	err = errors.Join(fallWithLoad(steps), fallWithTime(steps))
	for _, s := range steps {
		if s.loadShare() >= mostLoads {
			miss("at %g times its capacity nearcache sent %.1f%% of its reads to the origin", s.Load, 100*s.loadShare())
		}
	}
	before, after := steps[0], steps[len(steps)-1]
	if float64(after.Good) < normalGood*float64(after.Offered) || after.P99MS > normalP99*before.P99MS+normalP99MS {
		miss("nearcache had not recovered %g s after the load fell: %d of %d answers were good, and p99 was %.1f ms against %.1f ms before",
			steps[len(steps)-2].Seconds, after.Good, after.Offered, after.P99MS, before.P99MS)
	}
	return err
}

func goodRate(steps ...Step) float64 {
	var good, seconds float64
	for _, s := range steps {
		good, seconds = good+float64(s.Good), seconds+s.Seconds
	}
	return good / seconds
}

// fallWithLoad holds each load above the capacity to the best load.
func fallWithLoad(steps []Step) (err error) {
	byLoad, peak := map[float64][]Step{}, 0.0
	for _, s := range steps {
		byLoad[s.Load] = append(byLoad[s.Load], s)
	}
	for _, alike := range byLoad {
		peak = max(peak, goodRate(alike...))
	}
	for _, load := range slices.Sorted(maps.Keys(byLoad)) {
		mean, least := goodRate(byLoad[load]...), peak
		for _, s := range byLoad[load] {
			least = min(least, goodRate(s))
		}
		if load > 1 && (mean <= leastGood*peak || least <= leastInStep*peak) {
			err = errors.Join(err, fmt.Errorf("at %g times its capacity nearcache gave %.0f good answers a second, %.0f in its worst step, "+
				"and its peak was %.0f", load, mean, least, peak))
		}
	}
	return err
}

// fallWithTime holds each round to the best before it. Lasting damage lowers all loads alike, so fallWithLoad misses it.
func fallWithTime(steps []Step) error {
	above, best := slices.DeleteFunc(slices.Clone(steps), func(s Step) bool { return s.Load <= 1 }), 0.0
	for round := range slices.Chunk(above, roundSteps) {
		good := goodRate(round...)
		if best = max(best, good); good <= leastGood*best {
			return fmt.Errorf("as the overload went on nearcache fell from %.0f good answers a second to %.0f", best, good)
		}
	}
	return nil
}

// Print writes the report as a table for each subject.
func (r *Report) Print(out io.Writer) error {
	var text strings.Builder
	fmt.Fprintf(&text, "one instance, at most %d reads in flight, %s Redis, deadline %g ms, seed %d\n", r.InFlight, r.Server, r.DeadlineMS, r.Seed)
	r.Nearcache.print(&text, "nearcache")
	r.CacheAside.print(&text, "cache-aside")
	_, err := io.WriteString(out, text.String())
	return err
}

func (s Subject) print(text *strings.Builder, name string) {
	fmt.Fprintf(text, "\n%s, whose capacity is %.0f reads a second\n", name, s.Capacity)
	text.WriteString(" load  seconds  offered/s  admitted/s     good/s    loads/s  loads %    p99 ms  heap MiB\n")
	for _, s := range s.Steps {
		fmt.Fprintf(text, "%5g %8g %10.0f %11.0f %10.0f %10.0f %8.2f %9.2f %9.1f\n", s.Load, s.Seconds, s.perSecond(s.Offered),
			s.perSecond(s.Admitted), s.perSecond(s.Good), s.perSecond(s.Loads), 100*s.loadShare(), s.P99MS, float64(s.HeapBytes)/(1<<20))
	}
}

func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
