package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// A metric is a column of a table.
type metric struct {
	Name string `json:"name"`
	Unit string `json:"unit,omitempty"`
}

var (
	readRate   = metric{Name: "reads/s"}
	writeRate  = metric{Name: "writes/s"}
	localShare = metric{"local hits", "%"}
	redisShare = metric{"Redis hits", "%"}
	ratio      = metric{"nearcache ÷ it", "×"}
)

// format gives three significant digits, and four to a percentage.
func (m metric) format(v float64) string {
	suffix := m.Unit
	switch {
	case m.Unit == "%":
		return fmt.Sprintf("%.2f%%", v)
	case m.Unit == "" && v >= 1e6:
		v, suffix = v/1e6, "M"
	case m.Unit == "" && v >= 1e4:
		v, suffix = v/1e3, "k"
	case m.Unit != "" && m.Unit != "×":
		suffix = " " + m.Unit
	}
	decimals := 0
	if size := math.Abs(v); size > 0 && size < 100 && (m.Unit == "×" || v != math.Trunc(v)) {
		decimals = min(2-int(math.Floor(math.Log10(size))), 2)
	}
	return strconv.FormatFloat(v, 'f', decimals, 64) + suffix
}

func (m metric) span(low, high float64) string {
	return strings.Join(slices.Compact([]string{m.format(low), m.format(high)}), " to ")
}

// A goal is a target for a median.
type goal struct {
	Bound  float64 `json:"bound"`
	AtMost bool    `json:"at_most"`
	// required makes it a check of the benchmark itself: a case that misses it fails, and is not reported.
	required bool
}

func atLeast(bound float64) *goal { return &goal{Bound: bound} }
func atMost(bound float64) *goal  { return &goal{Bound: bound, AtMost: true} }

type sample struct {
	metric metric
	value  float64
	goal   *goal
}

func (m metric) of(value float64) sample { return sample{metric: m, value: value} }

func percent(part, whole float64) float64 { return 100 * part / whole }

// A figure is one metric over all rounds.
type figure struct {
	metric
	Median  float64   `json:"median"`
	Samples []float64 `json:"samples"`
	Goal    *goal     `json:"goal,omitempty"`
}

func (f figure) met() bool {
	return f.Median == f.Goal.Bound || f.Median < f.Goal.Bound == f.Goal.AtMost
}

func (f figure) target() string {
	if f.Goal.AtMost {
		return "≤ " + f.format(f.Goal.Bound)
	}
	return "≥ " + f.format(f.Goal.Bound)
}

// spread is half the range of the samples, as a percentage of their median.
func (f figure) spread() float64 {
	return percent((slices.Max(f.Samples)-slices.Min(f.Samples))/2, math.Abs(f.Median))
}

func quantile(samples []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	at := q * float64(len(sorted)-1)
	below, above := sorted[int(at)], sorted[int(math.Ceil(at))]
	return below + (above-below)*(at-math.Floor(at))
}

type row struct {
	Table   string   `json:"table"`
	Case    string   `json:"case"`
	Subject string   `json:"subject,omitempty"`
	Figures []figure `json:"figures"`
}

func (r *row) figure(m metric) *figure {
	if i := slices.IndexFunc(r.Figures, func(f figure) bool { return f.metric == m }); i >= 0 {
		return &r.Figures[i]
	}
	return nil
}

func (r *row) add(samples ...sample) {
	for _, s := range samples {
		if r.figure(s.metric) == nil {
			r.Figures = append(r.Figures, figure{metric: s.metric, Goal: s.goal})
		}
		f := r.figure(s.metric)
		f.Samples = append(f.Samples, s.value)
		f.Median = quantile(f.Samples, 0.5)
	}
}

type results struct {
	Go       string `json:"go"`
	Platform string `json:"platform"`
	CPUs     int    `json:"cpus"`
	Redis    string `json:"redis"`
	Rounds   int    `json:"rounds"`
	Round    string `json:"round"`
	Shrink   int    `json:"shrink"`
	Rows     []row  `json:"rows"`
}
