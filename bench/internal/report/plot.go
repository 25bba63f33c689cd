package report

import (
	"fmt"
	"html/template"
	"image/color"
	"math"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/nearcache/nearcache/bench/internal/load"
)

var (
	inkColor  = color.RGBA{0x55, 0x5f, 0x6d, 0xff}
	gridColor = color.RGBA{0xe4, 0xe7, 0xec, 0xff}
)

// label names a color in a legend.
type label struct {
	Name  string
	color color.RGBA
}

// Color is for a style attribute.
func (l label) Color() string { return fmt.Sprintf("#%02x%02x%02x", l.color.R, l.color.G, l.color.B) }

func newPlot(xLabel string, y load.Unit) *plot.Plot {
	p := plot.New()
	p.BackgroundColor = color.Transparent
	p.X.Label.Text, p.X.Label.Padding = xLabel, 4
	p.X.Tick.Marker, p.Y.Tick.Marker = roundTicks(load.Ratio), roundTicks(y)
	sans := font.Font{Typeface: "Liberation", Variant: "Sans", Size: 9}
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Label.TextStyle.Font, axis.Tick.Label.Font = sans, sans
		axis.Label.TextStyle.Color, axis.Tick.Label.Color = inkColor, inkColor
		axis.Color, axis.Tick.Color, axis.Tick.Length, axis.Padding = gridColor, gridColor, 4, 0
	}
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = gridColor, gridColor
	p.Add(grid)
	return p
}

// roundTicks marks an axis that starts at zero, in steps of 1, 2 or 5 times a power of ten.
func roundTicks(unit load.Unit) plot.TickerFunc {
	return func(_, most float64) (ticks []plot.Tick) {
		step := math.Pow(10, math.Floor(math.Log10(most/2)))
		if steps := most / step; steps > 12 {
			step *= 5
		} else if steps > 6 {
			step *= 2
		}
		for i := 0.0; i*step <= most*1.0001; i++ {
			ticks = append(ticks, plot.Tick{Value: i * step, Label: format(unit, i*step)})
		}
		return ticks
	}
}

// logTime makes the Y axis logarithmic over whole decades that cover what has been added.
func logTime(p *plot.Plot) {
	least := int(math.Floor(math.Log10(p.Y.Min)))
	most := max(int(math.Ceil(math.Log10(p.Y.Max*1.05))), least+1)
	var ticks plot.ConstantTicks
	for e := least; e <= most; e++ {
		ticks = append(ticks, plot.Tick{Value: math.Pow10(e), Label: format(load.Seconds, math.Pow10(e))})
	}
	p.Y.Scale, p.Y.Tick.Marker, p.Y.Min, p.Y.Max = plot.LogScale{}, ticks, math.Pow10(least), math.Pow10(most)
}

func newLine(points plotter.XYs, c color.Color) *plotter.Line {
	return &plotter.Line{XYs: points, LineStyle: draw.LineStyle{Color: c, Width: 1.5}}
}

// svg draws p for use inside a page. Its text is all the harness's own.
func svg(p *plot.Plot, width, height vg.Length) (template.HTML, error) {
	canvas := vgsvg.New(width, height)
	p.Draw(draw.Crop(draw.New(canvas), 2, -6, 3, -4))
	var out strings.Builder
	if _, err := canvas.WriteTo(&out); err != nil {
		return "", err
	}
	_, element, _ := strings.Cut(out.String(), "<svg")
	return template.HTML("<svg" + element), nil
}
