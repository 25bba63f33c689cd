package nearcacheprom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/nearcache/nearcache/contrib/metrics"
	"github.com/nearcache/nearcache/counter"
)

type counterCollector struct {
	stats func() counter.Stats
	descs []*prometheus.Desc // one for each of metrics.Counters
}

// NewCounterCollector returns the metrics of a write-behind counter. Counters of different names can share a registry.
//
//	prometheus.MustRegister(nearcacheprom.NewCounterCollector(views))
func NewCounterCollector[K comparable](c *counter.Counter[K]) prometheus.Collector {
	collector, s := &counterCollector{stats: c.Stats}, c.Stats()
	labels := prometheus.Labels{serviceLabel: metrics.Text(s.Service), metrics.CounterLabel: metrics.Text(s.Name)}
	for _, m := range metrics.Counters {
		collector.descs = append(collector.descs, prometheus.NewDesc(name(m.Metric), m.Help, nil, labels))
	}
	return collector
}

func (c *counterCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		out <- desc
	}
}

func (c *counterCollector) Collect(out chan<- prometheus.Metric) {
	stats := c.stats()
	for i, m := range metrics.Counters {
		kind := prometheus.CounterValue
		if m.Gauge {
			kind = prometheus.GaugeValue
		}
		out <- prometheus.MustNewConstMetric(c.descs[i], kind, float64(m.Value(stats)))
	}
}
