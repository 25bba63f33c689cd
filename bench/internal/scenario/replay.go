package scenario

import (
	"context"

	"github.com/nearcache/nearcache/bench/internal/load"
	"github.com/nearcache/nearcache/bench/internal/origin"
	"github.com/nearcache/nearcache/bench/internal/trace"
	"github.com/nearcache/nearcache/bench/internal/way"
)

// Replay reads a key log once, in order, from a cold start.
func Replay(log *trace.Log) Scenario {
	return Scenario{
		Name: "trace", About: "a key log, replayed in order from a cold start",
		Unused: []string{"scenario", "keys", "skew", "groups", "batch", "cold", "warmup"},
		adjust: func(cfg *load.Config) {
			cfg.Keys, cfg.Requests = len(log.Keys), int64(len(log.Lines))
			cfg.WriteShare, cfg.Duration, cfg.Cold = 0, 0, true
		},
		Caveats: func(cfg load.Config) (caveats []string) {
			if 10*len(log.Keys) > 9*len(log.Lines) {
				caveats = append(caveats, "Few lines of the log repeat. A whole line is one key, so cut off any timestamp or other column.")
			}
			if cfg.Rate == 0 {
				caveats = append(caveats, "Expiry and hot keys depend on the pace. Set -rate to the reads a second of the logged traffic.")
			}
			return caveats
		},
		Plan: func(ctx context.Context, _ load.Config, o *origin.Origin) load.Plan {
			rows := make([]*origin.Row, len(log.Keys))
			for i, key := range log.Keys {
				rows[i] = o.Add("", key)
			}
			return load.Plan{
				Read: func(w *load.Worker) { w.Read(ctx, rows[log.Lines[w.Request%int64(len(log.Lines))]]) },
				Write: func(w *load.Worker) {
					w.Run.Write(ctx, w.Instance, way.Change{}, rows[log.Lines[w.Rand.IntN(len(log.Lines))]])
				},
				Figures: func(_ *load.Run, result *load.Result) ([]load.Figure, error) {
					return []load.Figure{
						load.NewFigure("trace_lines", "keys in the log", load.Count, len(log.Lines)),
						load.NewFigure("trace_keys", "  distinct", load.Count, len(log.Keys)),
						repeatedLoads(result),
					}, nil
				},
			}
		},
	}
}
