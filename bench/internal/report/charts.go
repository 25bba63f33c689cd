package report

import (
	"errors"
	"html/template"
	"image/color"
	"math"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/nearcache/nearcache/bench/internal/load"
	"github.com/nearcache/nearcache/bench/internal/way"
)

// The colors stay apart for color-blind readers.
var (
	wayColors = map[string]color.RGBA{
		way.Plain.Name: {0xd5, 0x5e, 0x00, 0xff}, way.NoLocal.Name: {0x00, 0x72, 0xb2, 0xff}, way.Near.Name: {0x00, 0x9e, 0x73, 0xff},
		way.DependsOn.Name: {0xcc, 0x79, 0xa7, 0xff},
	}
	tierLabels = []label{
		{"local hits", color.RGBA{0x4c, 0x3f, 0x91, 0xff}}, {"Redis hits", color.RGBA{0xb9, 0xc6, 0xe8, 0xff}}, {"misses", color.RGBA{0xe6, 0x9f, 0x00, 0xff}},
	}
	boundLabel = label{"MaxStaleness", inkColor}
)

func wayLabel(result *load.Result) label { return label{result.Title, wayColors[result.Way]} }

// chart is one or more plots under a heading. It has none if there was nothing to plot.
type chart struct {
	Title, About, Empty string
	Legend              []label
	Panels              []panel
	Wide                bool
}

type panel struct {
	Title string
	SVG   template.HTML
}

func (r *Report) charts() ([]chart, error) {
	var ways []label
	for _, result := range r.Results {
		ways = append(ways, wayLabel(result))
	}
	var failures error
	render := func(title string, p *plot.Plot, width, height vg.Length) []panel {
		if p == nil {
			return nil
		}
		drawing, err := svg(p, width, height)
		failures = errors.Join(failures, err)
		return []panel{{title, drawing}}
	}
	half := func(p *plot.Plot) []panel { return render("", p, 390, 220) }
	tiers := chart{Title: "Each tier's share over time", About: "What answered the reads.", Legend: tierLabels, Wide: true}
	for _, result := range r.Results {
		tiers.Panels = append(tiers.Panels, render(result.Title, tierPlot(result), 810/vg.Length(len(r.Results)), 170)...)
	}
	staleness, bound := r.stalenessPlot()
	return []chart{
		{
			Title: "Latency percentiles", About: "The time that a read call takes, on a log scale.", Empty: "There was no read.",
			Legend: ways, Panels: half(r.latencyPlot()),
		},
		{
			Title: "Reads a second", About: "Over all instances.",
			Legend: ways, Panels: half(r.ratePlot(reads)),
		},
		tiers,
		{
			Title: "Origin load", About: "Loader calls a second.",
			Legend: ways, Panels: half(r.ratePlot(func(s load.Sample) int64 { return s.Loads })),
		},
		{
			Title: "Staleness", About: "The age of the oldest stale read at each moment, on a log scale.", Empty: "No read was stale.",
			Legend: append(ways, bound...), Panels: half(staleness),
		},
	}, failures
}

// latencyPlot gives each further nine of the percentile the same width.
func (r *Report) latencyPlot() *plot.Plot {
	const nines, steps = 4, 120
	p := newPlot("percentile", load.Seconds)
	for _, result := range r.Results {
		if result.Latency.TotalCount() == 0 {
			continue
		}
		points := make(plotter.XYs, steps)
		for i := range points {
			x := nines * float64(i+1) / steps
			points[i] = plotter.XY{X: x, Y: max(result.Percentile(100-100*math.Pow(10, -x)), 1).Seconds()}
		}
		p.Add(newLine(points, wayColors[result.Way]))
	}
	if p.Y.Min > p.Y.Max {
		return nil
	}
	p.X.Min, p.X.Tick.Marker = 0, plot.ConstantTicks{
		{Value: math.Log10(2), Label: "50"}, {Value: 1, Label: "90"}, {Value: 2, Label: "99"}, {Value: 3, Label: "99.9"}, {Value: 4, Label: "99.99"},
	}
	logTime(p)
	return p
}

func middle(s load.Sample) float64 { return (s.From + s.To).Seconds() / 2 }

func reads(s load.Sample) int64 { return s.Local + s.Redis + s.Misses }

// overTime has a point for each sample, and reaches from the start of the first to the end of the last.
func overTime(samples []load.Sample, y func(load.Sample) float64) plotter.XYs {
	if len(samples) == 0 {
		return nil
	}
	points := plotter.XYs{{X: samples[0].From.Seconds(), Y: y(samples[0])}}
	for _, s := range samples {
		points = append(points, plotter.XY{X: middle(s), Y: y(s)})
	}
	return append(points, plotter.XY{X: samples[len(samples)-1].To.Seconds(), Y: points[len(points)-1].Y})
}

func (r *Report) ratePlot(count func(load.Sample) int64) *plot.Plot {
	p := newPlot("seconds", load.Ratio)
	for _, result := range r.Results {
		p.Add(newLine(overTime(result.Timeline, func(s load.Sample) float64 { return s.PerSecond(count(s)) }), wayColors[result.Way]))
	}
	p.Y.Min, p.Y.Max = 0, max(1.05*p.Y.Max, 1)
	return p
}

// tierPlot paints the tallest layer first, and the lower ones over it.
func tierPlot(result *load.Result) *plot.Plot {
	p := newPlot("seconds", load.Share)
	// A stretch without reads has no shares, which is not a share of zero.
	samples := slices.DeleteFunc(slices.Clone(result.Timeline), func(s load.Sample) bool { return reads(s) == 0 })
	for top := len(tierLabels) - 1; top >= 0; top-- {
		p.Add(&plotter.Line{FillColor: tierLabels[top].color, XYs: overTime(samples, func(s load.Sample) float64 {
			return s.Share([]int64{s.Local, s.Local + s.Redis, reads(s)}[top])
		})})
	}
	p.X.Min, p.X.Max, p.Y.Min, p.Y.Max = 0, result.Total.To.Seconds(), 0, 1
	return p
}

func (r *Report) stalenessPlot() (p *plot.Plot, legend []label) {
	p = newPlot("seconds", load.Seconds)
	var end, bound float64
	for _, result := range r.Results {
		dots := &plotter.Scatter{GlyphStyle: draw.GlyphStyle{Color: wayColors[result.Way], Radius: 2.2, Shape: draw.CircleGlyph{}}}
		for _, s := range result.Timeline {
			if s.Stale > 0 {
				dots.XYs = append(dots.XYs, plotter.XY{X: middle(s), Y: s.Oldest.Seconds()})
			}
		}
		p.Add(dots)
		end, bound = max(end, result.Total.To.Seconds()), max(bound, result.Bound.Seconds())
	}
	if p.Y.Min > p.Y.Max {
		return nil, nil
	}
	if bound > 0 {
		line := newLine(plotter.XYs{{X: 0, Y: bound}, {X: end, Y: bound}}, boundLabel.color)
		line.Width, line.Dashes = 1, []vg.Length{4, 3}
		p.Add(line)
		legend = []label{boundLabel}
	}
	p.X.Min, p.X.Max = 0, end
	logTime(p)
	return p, legend
}
