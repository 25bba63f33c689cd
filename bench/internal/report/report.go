// Package report writes the harness's results as a table, as JSON, or as a page with plots.
package report

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/nearcache/nearcache/bench/internal/advice"
	"github.com/nearcache/nearcache/bench/internal/load"
	"github.com/nearcache/nearcache/bench/internal/way"
)

// Report is one scenario, run several ways.
type Report struct {
	Scenario, About string
	Server          string
	Embedded        bool
	Machine         string
	Config          load.Config
	Flags           map[string]string // every flag that shaped the work
	Caveats         []string          // the scenario's own notes
	Results         []*load.Result    // none if only advice was asked for
	Advice          *advice.Advice    // nil without a key log
}

// Violations counts the reads that broke the promise, with or without the local tier.
func (r *Report) Violations() (n int64) {
	for _, result := range r.Results {
		n += result.Verdict.Violations
	}
	return n
}

// section is a group of one way's figures. Every way has the same ones.
type section struct {
	title   string
	figures []load.Figure
}

const violationsKey = "violations"

func sectionsOf(result *load.Result) []section {
	total, traffic := result.Total, result.Traffic
	count, float := load.NewFigure[int64], load.NewFigure[float64]
	sections := []section{
		{"Speed", []load.Figure{
			float("reads_per_second", "reads a second", load.Count, total.PerSecond(result.Reads)),
			float("p50_seconds", "p50", load.Seconds, result.Percentile(50).Seconds()),
			float("p99_seconds", "p99", load.Seconds, result.Percentile(99).Seconds()),
			float("p999_seconds", "p99.9", load.Seconds, result.Percentile(99.9).Seconds()),
			count("reads", "reads", load.Count, result.Reads),
			count("writes", "writes", load.Count, result.Writes),
			count("errors", "failed calls", load.Count, result.Errors),
		}},
		{"Tiers", []load.Figure{
			float("local_share", "local hits", load.Share, total.Share(total.Local)),
			float("redis_share", "Redis hits", load.Share, total.Share(total.Redis)),
			float("miss_share", "misses", load.Share, total.Share(total.Misses)),
		}},
		{"Cost", []load.Figure{
			count("redis_commands", "Redis commands", load.Count, traffic.Commands),
			float("redis_commands_per_1000_reads", "  per 1,000 reads", load.Ratio, 1000*load.Per(traffic.Commands, result.Reads)),
			count("redis_bytes", "Redis bytes", load.Bytes, traffic.BytesSent+traffic.BytesReceived),
			float("redis_bytes_per_read", "  per read", load.Bytes, load.Per(traffic.BytesSent+traffic.BytesReceived, result.Reads)),
			count("redis_errors", "Redis errors", load.Count, total.RedisErrors),
			count("origin_loads", "origin loads", load.Count, total.Loads),
			float("origin_loads_per_1000_reads", "  per 1,000 reads", load.Ratio, 1000*load.Per(total.Loads, result.Reads)),
		}},
		{"Staleness", []load.Figure{
			count("stale_reads", "stale reads", load.Count, total.Stale),
			float("stale_share", "  of all reads", load.Share, load.Per(total.Stale, result.Reads)),
			float("oldest_stale_seconds", "  the oldest", load.Seconds, total.Oldest.Seconds()),
			count(violationsKey, "violations", load.Count, result.Verdict.Violations),
		}},
	}
	if len(result.Figures) > 0 {
		sections = append(sections, section{"This scenario", result.Figures})
	}
	return sections
}

// Notes returns what a reader must know to take the figures rightly.
func (r *Report) Notes() (notes []string) {
	for _, result := range r.Results {
		if result.Verdict.Violations > 0 {
			notes = append(notes, fmt.Sprintf("%s broke its promise, first when %s.", result.Title, result.Verdict.First))
		}
		if result.Warning != nil {
			notes = append(notes, fmt.Sprintf("%s warned: %v", result.Title, result.Warning))
		}
		if rate := result.Total.PerSecond(result.Requests + 1); rate < 0.95*r.Config.Rate {
			notes = append(notes, fmt.Sprintf("%s made only %s of the %s requests a second; its latency includes the backlog.",
				result.Title, format(load.Count, rate), format(load.Count, r.Config.Rate)))
		}
	}
	notes = append(notes, r.Caveats...)
	sameWork := r.Config.Rate > 0 || slices.ContainsFunc(r.Results, func(result *load.Result) bool { return result.Requests == r.Config.Requests })
	if len(r.Results) > 1 && !sameWork {
		notes = append(notes, "Each column ran for the same time, and a faster one made more reads, so compare costs per read.")
	}
	if r.resultOf(way.NoLocal) != nil {
		notes = append(notes, fmt.Sprintf("%q keeps no copies in the process, as with AdmitNone.", way.NoLocal.Title))
	}
	if r.Embedded {
		notes = append(notes, "miniredis runs scripts far slower than Redis does. Use -redis to measure speed.")
	}
	return notes
}

// Summary describes the work in a line.
func (r *Report) Summary() string {
	cfg := r.Config
	line := fmt.Sprintf("instances %d, workers on each %d, keys %s, value %s, origin %s",
		cfg.Instances, cfg.Workers, format(load.Count, float64(cfg.Keys)), format(load.Bytes, float64(cfg.ValueSize)),
		format(load.Seconds, cfg.OriginLatency.Seconds()))
	if _, used := r.Flags["skew"]; used && cfg.Keys > 1 {
		line += fmt.Sprintf(", skew %v", cfg.Skew)
	}
	if cfg.WriteShare > 0 {
		line += fmt.Sprintf(", writes %.3g%%", 100*cfg.WriteShare)
	}
	if cfg.WriteRate > 0 {
		line += fmt.Sprintf(", writes %v/s", cfg.WriteRate)
	}
	if cfg.Rate > 0 {
		line += fmt.Sprintf(", requests %s/s", format(load.Ratio, cfg.Rate))
	}
	return line
}

// JSON writes the table's figures, unrounded.
func (r *Report) JSON(w io.Writer) error {
	out := struct {
		Scenario   string                        `json:"scenario"`
		Reads      int64                         `json:"reads"`
		Violations int64                         `json:"violations"`
		Verdict    []string                      `json:"verdict,omitempty"`
		Server     string                        `json:"server"`
		Machine    string                        `json:"machine"`
		Flags      map[string]string             `json:"flags"`
		Ways       map[string]map[string]float64 `json:"ways"`
		Notes      []string                      `json:"notes"`
		Advice     *counsel                      `json:"advice,omitempty"`
	}{r.Scenario, 0, r.Violations(), r.Verdict(), r.Server, r.Machine, r.Flags, map[string]map[string]float64{}, append([]string{}, r.Notes()...), r.counsel()}
	for _, result := range r.Results {
		if result.Way == way.Near.Name {
			out.Reads = result.Reads
		}
		figures := map[string]float64{"seconds": result.Total.To.Seconds()}
		for _, s := range sectionsOf(result) {
			for _, f := range s.figures {
				if f.Key != violationsKey || result.Promised {
					figures[f.Key] = f.Value
				}
			}
		}
		out.Ways[result.Way] = figures
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(out)
}
