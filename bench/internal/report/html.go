package report

import (
	_ "embed"
	"html/template"
	"io"
	"strings"

	"github.com/nearcache/nearcache/bench/internal/load"
)

//go:embed page.html
var pageSource string

var page = template.Must(template.New("page").Funcs(template.FuncMap{
	"indented": func(label string) bool { return strings.HasPrefix(label, " ") },
}).Parse(pageSource))

// HTML writes a page that needs no other file, and no script.
func (r *Report) HTML(w io.Writer) (err error) {
	var charts []chart
	if len(r.Results) > 0 {
		if charts, err = r.charts(); err != nil {
			return err
		}
	}
	return page.Execute(w, struct {
		*Report
		Cards   []card
		Charts  []chart
		Blocks  []block
		Columns int
		Counsel *counsel
	}{r, r.cards(), charts, r.blocks(), 1 + len(r.Results), r.counsel()})
}

// card is one way's headline.
type card struct {
	label
	Rate, P50, P99, Stale, Oldest string
}

func (r *Report) cards() (cards []card) {
	for _, result := range r.Results {
		total := result.Total
		cards = append(cards, card{
			wayLabel(result), format(load.Count, total.PerSecond(result.Reads)),
			format(load.Seconds, result.Percentile(50).Seconds()), format(load.Seconds, result.Percentile(99).Seconds()),
			format(load.Count, float64(total.Stale)), format(load.Seconds, total.Oldest.Seconds()),
		})
	}
	return cards
}
