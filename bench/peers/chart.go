package main

import (
	"fmt"
	"image/color"
	"io"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

// The chart has a panel for each trace, with the values and the memory that the hit ratio is judged by.
const charted = "/2KB/8MiB/2cpu"

func isCharted(name string) bool {
	return strings.HasPrefix(name, "trace/") && strings.HasSuffix(name, charted)
}

// The background is clear, and these stand out from both white and near black.
var (
	ink    = color.RGBA{0x76, 0x7f, 0x8a, 0xff}
	accent = color.RGBA{0x2f, 0x81, 0xf7, 0xff}
)

func (r *results) chart(w io.Writer) error {
	const panelWidth, height = 500, 200
	var panels []*plot.Plot
	for _, rows := range groups(r.Rows, func(r row) string { return r.Case }) {
		if !isCharted(rows[0].Case) {
			continue
		}
		trace := strings.TrimSuffix(strings.TrimPrefix(rows[0].Case, "trace/"), charted)
		p, err := panel(trace+": reads a second on 8 instances (local hits)", rows)
		if err != nil {
			return err
		}
		panels = append(panels, p)
	}
	svg := vgsvg.New(vg.Length(panelWidth*len(panels)), height)
	tiles := draw.Tiles{Rows: 1, Cols: len(panels), PadX: 20, PadTop: 4, PadBottom: 4, PadLeft: 8, PadRight: 8}
	for i, p := range panels {
		p.Draw(tiles.At(draw.New(svg), i, 0))
	}
	_, err := svg.WriteTo(w)
	return err
}

// panel draws one bar for each row, from zero on a linear scale, in their order: a library's settings stay side by side.
func panel(title string, rows []row) (*plot.Plot, error) {
	rate := func(r row) float64 { return r.figure(readRate).Median }
	slices.Reverse(rows)

	p := plot.New()
	p.BackgroundColor = nil
	p.Title.Text, p.Title.Padding = title, 10
	var names []string
	var values plotter.XYLabels
	for i, r := range rows {
		bar, err := plotter.NewBarChart(plotter.Values{rate(r)}, 13)
		if err != nil {
			return nil, err
		}
		bar.Horizontal, bar.XMin, bar.Color, bar.LineStyle.Width = true, float64(i), ink, 0
		if strings.HasPrefix(r.Subject, "nearcache") {
			bar.Color = accent
		}
		p.Add(bar)
		names = append(names, r.Subject)
		values.XYs = append(values.XYs, plotter.XY{X: rate(r), Y: float64(i)})
		values.Labels = append(values.Labels, fmt.Sprintf("%s (%.0f%%)", readRate.format(rate(r)), r.figure(localShare).Median))
	}
	labels, err := plotter.NewLabels(values)
	if err != nil {
		return nil, err
	}
	labels.Offset = vg.Point{X: 4, Y: 2}
	p.Add(labels)
	p.NominalY(names...)
	p.HideX()
	p.X.Max *= 1.05

	style := func(s *text.Style, size vg.Length) {
		s.Color, s.Font = ink, font.Font{Typeface: "Liberation", Variant: "Sans", Size: size}
	}
	style(&p.Title.TextStyle, 12)
	style(&p.Y.Tick.Label, 10.5)
	for i := range labels.TextStyle {
		style(&labels.TextStyle[i], 10.5)
		labels.TextStyle[i].YAlign = text.YCenter
	}
	return p, nil
}
