// Package pgcdcprom reports a [pgcdc.Follower] to Prometheus, with the metrics that cmd/pgcdc serves.
//
//	prometheus.MustRegister(pgcdcprom.NewCollector(follower))
//
// contrib/pgcdc/README.md lists the metrics, and alerts.yml holds rules for them.
package pgcdcprom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/nearcache/nearcache/contrib/pgcdc"
)

type collector struct{ follower *pgcdc.Follower }

// NewCollector returns the metrics of follower. They have no labels: to put several followers in one registry, give
// each a label with [prometheus.WrapRegistererWith].
func NewCollector(follower *pgcdc.Follower) prometheus.Collector { return collector{follower} }

func (c collector) Describe(descs chan<- *prometheus.Desc) { prometheus.DescribeByCollect(c, descs) }

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	s, number := c.follower.Stats(), map[bool]float64{true: 1}
	for _, m := range []struct {
		name  string
		kind  prometheus.ValueType
		help  string
		value float64
	}{
		{"active", gauge, "Whether this copy holds the slot.", number[s.Active]},
		{"standby", gauge, "Whether another copy holds the slot.", number[s.Standby]},
		{"failing", gauge, "Whether something is wrong with PostgreSQL, Redis or the set-up, or there is no progress.", number[s.Err != nil]},
		{"lag_seconds", gauge, "Age of the oldest commit read that Redis has not confirmed.", s.Lag.Seconds()},
		{"lag_bytes", gauge, "How far this copy, or for a standby the slot, is behind the end of the log.", float64(s.LagBytes)},
		{"retained_bytes", gauge, "How much of the log the slot keeps on disk.", float64(s.RetainedBytes)},
		{"changes_total", counter, "Row changes and truncations that Redis has confirmed.", float64(s.Changes)},
		{"clears_total", counter, "Caches cleared whole.", float64(s.Clears)},
		{"unmapped_total", counter, "Changes that could not be mapped to keys or written, and were answered with a clear.", float64(s.Unmapped)},
		{"replays_total", counter, "Times that the log was read again, since Redis may have lost writes.", float64(s.Replays)},
	} {
		metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc("pgcdc_"+m.name, m.help, nil, nil), m.kind, m.value)
	}
}
