package scenario

import (
	"context"

	"github.com/nearcache/nearcache/bench/internal/load"
	"github.com/nearcache/nearcache/bench/internal/origin"
	"github.com/nearcache/nearcache/bench/internal/way"
)

var batch = Scenario{
	Name: "batch", About: "each request reads or writes 100 keys in one call",
	Unused: []string{"groups"},
	adjust: func(cfg *load.Config) { cfg.Workers, cfg.Batch, cfg.WriteShare, cfg.WriteRate = 4, 100, 0, 2 },
	Plan: func(ctx context.Context, cfg load.Config, o *origin.Origin) load.Plan {
		rows := addRows(o, "", "", cfg.Keys)
		zipf := load.NewZipf(cfg.Keys-cfg.Batch+1, cfg.Skew)
		page := func(w *load.Worker) []*origin.Row { return rows[zipf.Draw(w.Rand):][:cfg.Batch] }
		return load.Plan{
			Fill:  func(r *load.Run) error { return fill(ctx, r, hottest(cfg, rows, 1)) },
			Read:  func(w *load.Worker) { w.ReadMany(ctx, page(w)) },
			Write: func(w *load.Worker) { w.Run.Write(ctx, w.Instance, way.Change{}, page(w)...) },
			Figures: func(_ *load.Run, result *load.Result) ([]load.Figure, error) {
				calls := result.Latency.TotalCount()
				return []load.Figure{
					load.NewFigure("batches_per_second", "batches read a second", load.Count, result.Total.PerSecond(calls)),
					load.NewFigure("round_trips_per_batch", "round trips per batch", load.Ratio, load.Per(result.Traffic.RoundTrips, calls)),
					rowsPerLoad(result), repeatedLoads(result),
				}, nil
			},
		}
	},
}

func rowsPerLoad(result *load.Result) load.Figure {
	return load.NewFigure("rows_per_load", "rows per load", load.Ratio, load.Per(result.Origin.Rows, result.Origin.Loads))
}
