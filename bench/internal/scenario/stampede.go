package scenario

import (
	"context"
	"sync"

	"github.com/nearcache/nearcache/bench/internal/load"
	"github.com/nearcache/nearcache/bench/internal/origin"
	"github.com/nearcache/nearcache/bench/internal/way"
)

// roundFlags are unused by a scenario whose request is a round with a script of its own.
var roundFlags = []string{"groups", "batch", "skew", "writes", "write-rate", "rate", "cold", "warmup"}

var stampede = Scenario{
	Name: "stampede", About: "a key is invalidated, and 200 readers ask for it at once",
	Unused: roundFlags,
	adjust: func(cfg *load.Config) { cfg.Instances, cfg.Workers, cfg.WriteShare, cfg.Cold = 8, 25, 0, true },
	Plan: func(ctx context.Context, cfg load.Config, o *origin.Origin) load.Plan {
		rows, rounds := addRows(o, "", "", cfg.Keys), 0
		return load.Plan{
			Solo: true,
			Read: func(leader *load.Worker) {
				r, row := leader.Run, rows[rounds%len(rows)]
				r.Write(ctx, rounds%cfg.Instances, way.Change{}, row)
				rounds++
				var herd sync.WaitGroup
				start := make(chan struct{})
				for _, w := range r.Workers {
					herd.Go(func() {
						<-start
						w.Read(ctx, row)
					})
				}
				close(start)
				herd.Wait()
			},
			Figures: func(_ *load.Run, result *load.Result) ([]load.Figure, error) {
				return []load.Figure{
					load.NewFigure("stampedes", "stampedes", load.Count, rounds),
					load.NewFigure("loads_per_stampede", "loads per stampede", load.Ratio, load.Per(result.Total.Loads, int64(rounds))),
					peakLoads(result),
				}, nil
			},
		}
	},
}

func peakLoads(result *load.Result) load.Figure {
	return load.NewFigure("peak_loads", "most loads at once", load.Count, result.PeakLoads)
}
