// Package scenario holds the kinds of work that the harness can run.
package scenario

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/nearcache/nearcache/bench/internal/load"
	"github.com/nearcache/nearcache/bench/internal/origin"
	"github.com/nearcache/nearcache/bench/internal/way"
)

// Scenario is a kind of work.
type Scenario struct {
	Name, About string
	Plan        load.Planner
	// Unused names the flags that would change nothing.
	Unused []string
	// Caveats returns what could make a run's figures mislead. Optional.
	Caveats func(load.Config) []string

	adjust   func(*load.Config)
	moreWays []way.Way
}

// Ways returns the ways that can do the scenario's work.
func (s Scenario) Ways() []way.Way { return slices.Concat(way.All, s.moreWays) }

// All lists the scenarios, the default first.
var All = []Scenario{mixed, stampede, race, hotKey, lists, tenants, batch, penetration, coldStart}

// Defaults suit two cores, and a miniredis as well as a real server. The tuning is the library's own, except for
// RedisTimeout: a harness that saturates its machine would take its own delays for a Redis fault.
func (s Scenario) Defaults() load.Config {
	cfg := load.Config{
		Instances: 4, Workers: 16, Keys: 2000, ValueSize: 200, Skew: 0.99, OriginLatency: 5 * time.Millisecond,
		WriteShare: 0.001, Warmup: 500 * time.Millisecond, Duration: 2500 * time.Millisecond, Seed: 1,
		Tuning: way.Tuning{
			LocalBytes: 64 << 20, MaxStaleness: time.Second, RedisTimeout: 2 * time.Second,
			TTL: time.Minute, NotFoundTTL: 5 * time.Second, MaxWait: 500 * time.Millisecond,
			MaxLoads: 64, MaxBatch: 500,
		},
	}
	if s.adjust != nil {
		s.adjust(&cfg)
	}
	return cfg
}

// addRows makes n rows, keyed by prefix and a number.
func addRows(o *origin.Origin, tenant, prefix string, n int) []*origin.Row {
	rows := make([]*origin.Row, n)
	for i := range rows {
		rows[i] = o.Add(tenant, prefix+strconv.Itoa(i))
	}
	return rows
}

// hottest returns the rows that are worth filling: the first part of each of so many groups, within limits that keep
// the fill short and Redis small.
func hottest(cfg load.Config, rows []*origin.Row, groups int) []*origin.Row {
	const mostRows, mostBytes = 100_000, 256 << 20
	return rows[:min(len(rows), max(min(mostRows, mostBytes/max(cfg.ValueSize, 1))/groups, 1))]
}

// fill reads rows once, so that Redis has them.
func fill(ctx context.Context, r *load.Run, rows []*origin.Row) error {
	for chunk := range slices.Chunk(rows, min(500, max(1, (4<<20)/max(r.Config.ValueSize, 1)))) {
		if _, err := r.Instances[0].GetMany(ctx, load.Keys(chunk)); err != nil {
			return err
		}
	}
	return nil
}

// groupSize is how many of the keys fall to a group, when they are dealt out evenly.
func groupSize(cfg load.Config, group int) int {
	return (cfg.Keys + cfg.Groups - 1 - group) / cfg.Groups
}

func repeatedLoads(result *load.Result) load.Figure {
	return load.NewFigure("repeated_loads", "rows reloaded though unchanged", load.Count, result.Origin.Repeated)
}

func namedPerWrite(result *load.Result) load.Figure {
	return load.NewFigure("named_per_write", "keys or groups named per write", load.Ratio, load.Per(result.Total.Invalidated, result.Writes))
}

func loadsPerWrite(result *load.Result) load.Figure {
	return load.NewFigure("loads_per_write", "loads per write", load.Ratio, load.Per(result.Total.Loads, result.Writes))
}
