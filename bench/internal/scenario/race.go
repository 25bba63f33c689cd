package scenario

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/nearcache/nearcache/bench/internal/load"
	"github.com/nearcache/nearcache/bench/internal/origin"
	"github.com/nearcache/nearcache/bench/internal/way"
)

var race = Scenario{
	Name: "race", About: "a write lands while a slow reader holds the old row, then every instance reads it",
	Unused: roundFlags,
	adjust: func(cfg *load.Config) { cfg.Workers, cfg.WriteShare, cfg.Cold = 2, 0, true },
	Plan: func(ctx context.Context, cfg load.Config, o *origin.Origin) load.Plan {
		rows := addRows(o, "", "", cfg.Keys)
		var rounds, races, lost atomic.Int64
		return load.Plan{
			// 1. A write makes the key cold.
			// 2. The reader misses, and its load reads the row.
			// 3. Another instance commits and invalidates.
			// 4. The load returns, and the reader offers the old row to the cache.
			// 5. Every instance reads the key.
			Read: func(w *load.Worker) {
				row := rows[int(rounds.Add(1))%len(rows)]
				w.Run.Write(ctx, w.Instance, way.Change{}, row)
				w.Read(origin.WithStall(ctx, sync.OnceFunc(func() {
					races.Add(1)
					w.Run.Write(ctx, (w.Instance+1)%cfg.Instances, way.Change{}, row)
				})), row)
				stale := false
				for instance := range cfg.Instances {
					stale = w.ReadOn(ctx, instance, row) || stale
				}
				if stale {
					lost.Add(1)
				}
			},
			Figures: func(*load.Run, *load.Result) ([]load.Figure, error) {
				return []load.Figure{
					load.NewFigure("races", "races", load.Count, races.Load()),
					load.NewFigure("races_lost", "races followed by a stale read", load.Count, lost.Load()),
				}, nil
			},
		}
	},
}
