package scenario

import (
	"context"

	"github.com/nearcache/nearcache/bench/internal/load"
	"github.com/nearcache/nearcache/bench/internal/origin"
	"github.com/nearcache/nearcache/bench/internal/way"
)

var mixed = Scenario{
	Name: "mixed", About: "Zipf-distributed reads, while writers commit and invalidate",
	Unused: []string{"groups", "batch"},
	Plan: func(ctx context.Context, cfg load.Config, o *origin.Origin) load.Plan {
		return zipfPlan(ctx, cfg, addRows(o, "", "", cfg.Keys))
	},
}

// zipfPlan reads and writes single rows, the first most often.
func zipfPlan(ctx context.Context, cfg load.Config, rows []*origin.Row) load.Plan {
	zipf := load.NewZipf(len(rows), cfg.Skew)
	return load.Plan{
		Fill:  func(r *load.Run) error { return fill(ctx, r, hottest(cfg, rows, 1)) },
		Read:  func(w *load.Worker) { w.Read(ctx, rows[zipf.Draw(w.Rand)]) },
		Write: func(w *load.Worker) { w.Run.Write(ctx, w.Instance, way.Change{}, rows[zipf.Draw(w.Rand)]) },
	}
}
