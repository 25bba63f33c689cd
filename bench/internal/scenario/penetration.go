package scenario

import (
	"context"
	"strconv"
	"sync/atomic"

	"github.com/nearcache/nearcache/bench/internal/load"
	"github.com/nearcache/nearcache/bench/internal/origin"
	"github.com/nearcache/nearcache/bench/internal/way"
)

const (
	// newRows is how many rows the writers can make. After that they change those.
	newRows = 10_000
	// lookedFor is how many of the scraper's last ids are looked for in Redis. Earlier markers may have expired.
	lookedFor = 5000
)

var penetration = Scenario{
	Name: "penetration", About: "half the reads are a scraper's, of ids that do not exist; writers make new rows",
	Unused: mixed.Unused,
	adjust: func(cfg *load.Config) { cfg.WriteShare, cfg.WriteRate = 0, 20 },
	Plan: func(ctx context.Context, cfg load.Config, o *origin.Origin) load.Plan {
		plan := zipfPlan(ctx, cfg, addRows(o, "", "", cfg.Keys))
		unmade := make([]*origin.Row, newRows)
		for i := range unmade {
			unmade[i] = o.Reserve("", "new-"+strconv.Itoa(i))
		}
		absent := func(n int64) string { return "absent-" + strconv.FormatInt(n, 10) }
		var scraped, made, missed atomic.Int64
		var scrapedBefore, madeBefore int64

		plan.ListKeys = true
		readReal := plan.Read
		plan.Read = func(w *load.Worker) {
			if w.Rand.IntN(2) == 0 {
				readReal(w)
			} else {
				w.Read(ctx, &origin.Row{Key: absent(scraped.Add(1))})
			}
		}
		// A filter built before a row was made must not hide it.
		plan.Write = func(w *load.Worker) {
			row := unmade[made.Add(1)%newRows]
			w.Run.Write(ctx, w.Instance, way.Change{}, row)
			for instance := range cfg.Instances {
				if w.ReadOn(ctx, instance, row) {
					missed.Add(1)
				}
			}
		}
		plan.Begin = func(*load.Run) error {
			scrapedBefore, madeBefore = scraped.Load(), made.Load()
			missed.Store(0)
			return nil
		}
		plan.Figures = func(r *load.Run, result *load.Result) ([]load.Figure, error) {
			ids := scraped.Load() - scrapedBefore
			last := make([]string, min(ids, lookedFor))
			for i := range last {
				last[i] = r.Setup.RedisKey("", absent(scraped.Load()-int64(i)))
			}
			var left int64
			var err error
			if len(last) > 0 {
				left, err = r.Clients[0].Exists(ctx, last...).Result()
			}
			return []load.Figure{
				load.NewFigure("absent_ids", "absent ids asked for", load.Count, ids),
				load.NewFigure("absent_loaded_share", "  reached the origin", load.Share, load.Per(result.Origin.Unknown, ids)),
				load.NewFigure("absent_stored_share", "  left a key in Redis", load.Share, load.Per(left, int64(len(last)))),
				load.NewFigure("rows_made", "rows made", load.Count, made.Load()-madeBefore),
				load.NewFigure("new_rows_missed", "reads that missed a new row", load.Count, missed.Load()),
			}, err
		}
		return plan
	},
}
