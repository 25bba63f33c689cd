package scenario

import (
	"context"
	"strconv"
	"strings"

	"github.com/nearcache/nearcache/bench/internal/load"
	"github.com/nearcache/nearcache/bench/internal/origin"
	"github.com/nearcache/nearcache/bench/internal/way"
)

var lists = Scenario{
	Name: "lists", About: "pages of lists in namespaces; a write changes every page of one list",
	Unused: []string{"batch"},
	adjust: func(cfg *load.Config) { cfg.Groups, cfg.WriteShare, cfg.WriteRate = 50, 0, 10 },
	Plan: func(ctx context.Context, cfg load.Config, o *origin.Origin) load.Plan {
		names, pages := make([]string, cfg.Groups), make([][]*origin.Row, cfg.Groups)
		for i := range pages {
			names[i] = "list-" + strconv.Itoa(i)
			pages[i] = addRows(o, "", names[i]+"/", groupSize(cfg, i))
		}
		// Every list's first page is more popular than any list's second.
		rows := make([]*origin.Row, cfg.Keys)
		for i := range rows {
			rows[i] = pages[i%cfg.Groups][i/cfg.Groups]
		}
		plan := zipfPlan(ctx, cfg, rows)
		plan.Namespaces = func(key string) []string {
			list, _, _ := strings.Cut(key, "/")
			return []string{list}
		}
		plan.Write = func(w *load.Worker) {
			i := w.Rand.IntN(cfg.Groups)
			w.Run.Write(ctx, w.Instance, way.Change{Namespace: names[i]}, pages[i]...)
		}
		plan.Figures = func(_ *load.Run, result *load.Result) ([]load.Figure, error) {
			return []load.Figure{namedPerWrite(result), repeatedLoads(result)}, nil
		}
		return plan
	},
}
