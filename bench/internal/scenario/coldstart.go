package scenario

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nearcache/nearcache/bench/internal/load"
	"github.com/nearcache/nearcache/bench/internal/origin"
)

var coldStart = Scenario{
	Name: "coldstart", About: "a new fleet on an empty Redis; nearcache calls Warm, and cache-aside fills on demand",
	Unused: []string{"groups", "batch", "cold", "warmup"},
	adjust: func(cfg *load.Config) {
		cfg.Keys, cfg.WriteShare, cfg.Cold, cfg.Duration = 1000, 0, true, 2*time.Second
	},
	Plan: func(ctx context.Context, cfg load.Config, o *origin.Origin) load.Plan {
		rows := addRows(o, "", "", cfg.Keys)
		plan := zipfPlan(ctx, cfg, rows)
		var warming time.Duration
		plan.Begin = func(r *load.Run) error {
			began, keys := time.Now(), load.Keys(hottest(cfg, rows, 1))
			var fleet errgroup.Group
			for _, instance := range r.Instances {
				fleet.Go(func() error { return instance.Warm(ctx, keys) })
			}
			err := fleet.Wait()
			warming = time.Since(began)
			return err
		}
		plan.Figures = func(_ *load.Run, result *load.Result) ([]load.Figure, error) {
			return []load.Figure{
				load.NewFigure("warm_seconds", "time before the first read", load.Seconds, warming.Seconds()),
				load.NewFigure("missed_reads", "reads that waited for a load", load.Count, result.Total.Misses),
				rowsPerLoad(result), repeatedLoads(result), peakLoads(result),
			}, nil
		}
		return plan
	},
}
