package scenario

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/nearcache/nearcache/bench/internal/load"
	"github.com/nearcache/nearcache/bench/internal/origin"
	"github.com/nearcache/nearcache/bench/internal/way"
)

// pageSize is how many items a page shows.
const pageSize = 10

var lists = Scenario{
	Name: "lists", About: "pages of lists; a write changes one item, and bumps its list or relies on DependsOn",
	Unused: []string{"batch"},
	adjust: func(cfg *load.Config) {
		cfg.Groups, cfg.WriteShare, cfg.WriteRate = 50, 0, 10
		cfg.Warmup = 2 * time.Second // a page that names new items is loaded again after MaxStaleness, once
	},
	moreWays: []way.Way{way.DependsOn},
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
		plan.Items = itemsOn
		plan.Write = func(w *load.Worker) {
			i := w.Rand.IntN(cfg.Groups)
			page := pages[i][w.Rand.IntN(len(pages[i]))]
			item := itemsOn(page.Key)[w.Rand.IntN(pageSize)]
			w.Run.Write(ctx, w.Instance, way.Change{Item: item, Namespace: names[i], Pages: load.Keys(pages[i])}, page)
		}
		plan.Figures = func(_ *load.Run, result *load.Result) ([]load.Figure, error) {
			return []load.Figure{namedPerWrite(result), loadsPerWrite(result), repeatedLoads(result)}, nil
		}
		return plan
	},
}

func itemsOn(page string) []string {
	items := make([]string, pageSize)
	for i := range items {
		items[i] = page + "/" + strconv.Itoa(i)
	}
	return items
}
