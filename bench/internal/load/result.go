package load

import (
	"slices"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/nearcache/nearcache/bench/internal/origin"
	"github.com/nearcache/nearcache/bench/internal/server"
)

// Result is what one way did.
type Result struct {
	Way, Title string
	Promised   bool
	Bound      time.Duration

	Total                           Sample
	Timeline                        []Sample
	Requests, Reads, Writes, Errors int64
	Latency                         *hdrhistogram.Histogram // of read calls, in nanoseconds
	Traffic                         server.Traffic
	Origin                          origin.Counts
	PeakLoads                       int
	Verdict                         origin.Verdict // covers the warm-up too
	Warning                         error
	Figures                         []Figure
}

// Unit says how to print a Figure.
type Unit int

const (
	Count Unit = iota
	Ratio
	Share // from 0 to 1
	Seconds
	Bytes
)

// Figure is one measurement.
type Figure struct {
	Key   string // in JSON
	Label string
	Unit  Unit
	Value float64
}

// NewFigure makes a Figure of any kind of number.
func NewFigure[N int | int64 | float64](key, label string, unit Unit, value N) Figure {
	return Figure{key, label, unit, float64(value)}
}

// Per divides, and gives zero where there is nothing to divide by.
func Per(n, of int64) float64 {
	if of == 0 {
		return 0
	}
	return float64(n) / float64(of)
}

// Percentile is the latency of that percentile of read calls.
func (r *Result) Percentile(p float64) time.Duration {
	return time.Duration(r.Latency.ValueAtPercentile(p))
}

// PerSecond is the rate of n things in the sample's stretch.
func (s Sample) PerSecond(n int64) float64 { return Per(n, int64(s.To-s.From)) * float64(time.Second) }

// Share is n's part of the sample's reads.
func (s Sample) Share(n int64) float64 { return Per(n, s.Local+s.Redis+s.Misses) }

func (r *Run) total(result *Result, timeline []Sample) {
	result.Total, result.Timeline = sum(timeline), timeline
	result.Traffic = r.meter.Take()
	result.Origin, result.PeakLoads = r.Setup.Origin.Counts()
	result.Writes, result.Errors = r.writes.Load(), r.errors.Load()
	result.Verdict, result.Warning = r.judge.Verdict(), r.warnings.first()
	result.Latency = newLatency()
	for _, w := range slices.Concat(r.Workers, r.writers) {
		result.Latency.Merge(w.latency)
		result.Requests += w.requests
		result.Reads += w.reads
	}
}
