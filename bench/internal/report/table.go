package report

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/nearcache/nearcache/bench/internal/load"
)

// block is a section with every way's figures side by side.
type block struct {
	Title string
	Rows  []row
}

type row struct {
	Label string
	Cells []string
}

func (r *Report) blocks() (blocks []block) {
	for n, result := range r.Results {
		for i, s := range sectionsOf(result) {
			if n == 0 {
				blocks = append(blocks, block{s.title, make([]row, len(s.figures))})
			}
			for j, f := range s.figures {
				cell := format(f.Unit, f.Value)
				if f.Key == violationsKey && !result.Promised {
					cell = "no promise"
				}
				blocks[i].Rows[j] = row{f.Label, append(blocks[i].Rows[j].Cells, cell)}
			}
		}
	}
	return blocks
}

// Table writes the verdict, a column for each way, then the notes and any advice.
func (r *Report) Table(w io.Writer) error {
	var out strings.Builder
	for _, paragraph := range r.Verdict() {
		fmt.Fprintf(&out, "%s\n\n", wrap(paragraph))
	}
	if len(r.Results) > 0 {
		r.writeWays(&out)
	}
	notes := r.Notes()
	for _, note := range notes {
		fmt.Fprintln(&out, note)
	}
	if c := r.counsel(); c != nil {
		if len(notes) > 0 {
			out.WriteByte('\n')
		}
		c.write(&out)
	}
	_, err := io.WriteString(w, out.String())
	return err
}

func (r *Report) writeWays(out *strings.Builder) {
	fmt.Fprintf(out, "%s: %s\n%s\n%s; %s\n\n", r.Scenario, r.About, r.Summary(), r.Server, r.Machine)
	line := func(cells row) {
		fmt.Fprintf(out, "%-33s", cells.Label)
		for i, cell := range cells.Cells {
			fmt.Fprintf(out, " %*s", max(len(r.Results[i].Title)+1, 12), cell)
		}
		out.WriteByte('\n')
	}
	var titles row
	for _, result := range r.Results {
		titles.Cells = append(titles.Cells, result.Title)
	}
	line(titles)
	for _, b := range r.blocks() {
		for _, cells := range b.Rows {
			line(cells)
		}
		out.WriteByte('\n')
	}
}

func format(unit load.Unit, v float64) string {
	switch {
	case v == 0:
		return "0"
	case unit == load.Share && v < 1 && v > 0.999:
		return ">99.9%" // not all
	case unit == load.Share:
		return digits(100*v) + "%"
	case unit == load.Seconds && v < 1:
		scaled, prefix := humanize.ComputeSI(round(v))
		return digits(scaled) + " " + prefix + "s"
	case unit == load.Seconds:
		return digits(v) + " s"
	case unit == load.Bytes && v >= 1:
		scaled, prefix := humanize.ComputeSI(round(v))
		return digits(scaled) + " " + prefix + "B"
	case unit == load.Bytes:
		return digits(v) + " B"
	case unit == load.Ratio && v < 100:
		return digits(v)
	}
	return humanize.Comma(int64(math.Round(v)))
}

// round keeps three significant digits.
func round(v float64) float64 {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'e', 2, 64), 64)
	return rounded
}

func digits(v float64) string { return strconv.FormatFloat(round(v), 'f', -1, 64) }
