package scenario

import (
	"context"

	"github.com/nearcache/nearcache/bench/internal/load"
	"github.com/nearcache/nearcache/bench/internal/origin"
)

var hotKey = Scenario{
	Name: "hotkey", About: "100 instances read one 20 KB value, which changes twice a second",
	Unused: mixed.Unused,
	adjust: func(cfg *load.Config) {
		cfg.Instances, cfg.Workers, cfg.Keys, cfg.ValueSize = 100, 1, 1, 20_000
		cfg.WriteShare, cfg.WriteRate = 0, 2
	},
	Plan: func(ctx context.Context, cfg load.Config, o *origin.Origin) load.Plan {
		plan := mixed.Plan(ctx, cfg, o)
		plan.Figures = func(_ *load.Run, result *load.Result) ([]load.Figure, error) {
			total := result.Total
			return []load.Figure{
				load.NewFigure("redis_bytes_per_second", "bytes from Redis a second", load.Bytes, total.PerSecond(result.Traffic.BytesReceived)),
				load.NewFigure("redis_reads_per_instance_second", "Redis reads per instance a second", load.Ratio,
					total.PerSecond(total.Redis+total.Misses)/float64(cfg.Instances)),
				loadsPerWrite(result),
			}, nil
		}
		return plan
	},
}
