package scenario

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/nearcache/nearcache/bench/internal/load"
	"github.com/nearcache/nearcache/bench/internal/origin"
	"github.com/nearcache/nearcache/bench/internal/trace"
	"github.com/nearcache/nearcache/bench/internal/way"
)

// Replay reads a key log once, in order, from a cold start. A write in the log is made just before the read that follows it.
func Replay(log *trace.Log) Scenario {
	return Scenario{
		Name: "trace", About: "a key log, replayed in order from a cold start",
		Unused: []string{"scenario", "keys", "skew", "groups", "batch", "cold", "warmup"},
		adjust: func(cfg *load.Config) {
			cfg.Keys, cfg.Requests = len(log.Keys), int64(len(log.Lines))
			cfg.WriteShare, cfg.Duration, cfg.Cold = 0, 0, true
		},
		Caveats: func(cfg load.Config) []string {
			switch {
			case cfg.Rate > 0:
				return nil
			case log.Rate() > 0:
				return []string{fmt.Sprintf("The replay ran as fast as it could. Set -rate %.2f for the pace of the log.", max(log.Rate(), 0.01))}
			}
			return []string{"Expiry and hot keys depend on the pace. Set -rate to the reads a second of the logged traffic."}
		},
		Plan: func(ctx context.Context, _ load.Config, o *origin.Origin) load.Plan {
			rows := make([]*origin.Row, len(log.Keys))
			for i, key := range log.Keys {
				rows[i] = o.Add("", key)
			}
			return load.Plan{
				Read: func(w *load.Worker) {
					line := uint32(w.Request % int64(len(log.Lines)))
					i, _ := slices.BinarySearchFunc(log.Writes, line, func(w trace.Write, line uint32) int { return cmp.Compare(w.Before, line) })
					for ; i < len(log.Writes) && log.Writes[i].Before == line; i++ {
						w.Run.Write(ctx, w.Instance, way.Change{}, rows[log.Writes[i].Key])
					}
					w.Read(ctx, rows[log.Lines[line]])
				},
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
