package scenario

import (
	"context"
	"strconv"
	"sync/atomic"

	"github.com/nearcache/nearcache/bench/internal/load"
	"github.com/nearcache/nearcache/bench/internal/origin"
	"github.com/nearcache/nearcache/bench/internal/way"
)

// dropEvery is how many writes there are to each that drops a tenant.
const dropEvery = 5

var tenants = Scenario{
	Name: "tenants", About: "tenants with the same keys; every fifth write drops a whole tenant",
	Unused: []string{"batch"},
	adjust: func(cfg *load.Config) { cfg.Groups, cfg.WriteShare, cfg.WriteRate = 20, 0, 20 },
	Plan: func(ctx context.Context, cfg load.Config, o *origin.Origin) load.Plan {
		contexts, rows := make([]context.Context, cfg.Groups), make([][]*origin.Row, cfg.Groups)
		for i := range rows {
			tenant := "t" + strconv.Itoa(i)
			contexts[i], rows[i] = origin.WithTenant(ctx, tenant), addRows(o, tenant, "", groupSize(cfg, i))
		}
		zipf := load.NewZipf(cfg.Keys, cfg.Skew)
		draw := func(w *load.Worker) (tenant int, row *origin.Row) {
			rank := zipf.Draw(w.Rand)
			return rank % cfg.Groups, rows[rank%cfg.Groups][rank/cfg.Groups]
		}
		var writes, drops atomic.Int64
		return load.Plan{
			Shape: way.Shape{Tenants: true},
			Fill: func(r *load.Run) (err error) {
				for i := 0; i < cfg.Groups && err == nil; i++ {
					err = fill(contexts[i], r, hottest(cfg, rows[i], cfg.Groups))
				}
				return err
			},
			Begin: func(*load.Run) error {
				writes.Store(0)
				drops.Store(0)
				return nil
			},
			Read: func(w *load.Worker) {
				tenant, row := draw(w)
				w.Read(contexts[tenant], row)
			},
			Write: func(w *load.Worker) {
				if tenant, row := draw(w); writes.Add(1)%dropEvery != 0 {
					w.Run.Write(contexts[tenant], w.Instance, way.Change{}, row)
				} else {
					drops.Add(1)
					w.Run.Write(contexts[tenant], w.Instance, way.Change{Tenant: true}, rows[tenant]...)
				}
			},
			Figures: func(_ *load.Run, result *load.Result) ([]load.Figure, error) {
				return []load.Figure{
					load.NewFigure("tenants_dropped", "tenants dropped", load.Count, drops.Load()),
					namedPerWrite(result), repeatedLoads(result),
					load.NewFigure("foreign_values", "values of another tenant or key", load.Count, result.Verdict.Wrong),
				}, nil
			},
		}
	},
}
