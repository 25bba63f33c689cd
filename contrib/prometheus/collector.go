// Package nearcacheprom reports a [tiered.Client] to Prometheus.
//
//	prometheus.MustRegister(nearcacheprom.NewCollector(client))
//
// Keys and tenants are never labels, and a local hit runs no code of this package. README.md lists the
// metrics, and alerts.yml holds rules for them.
package nearcacheprom

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/nearcache/nearcache/contrib/metrics"
	"github.com/nearcache/nearcache/tiered"
)

const (
	prefix = "nearcache_"
	// serviceLabel is not "service", which Kubernetes scrape configurations put on every series.
	serviceLabel = "cache_service"
)

type collector struct {
	source      metrics.Source
	descs       []*prometheus.Desc // one for each of metrics.All
	durations   map[tiered.OperationKind]*prometheus.HistogramVec
	propagation prometheus.Histogram
}

// NewCollector returns the metrics of client and of all its caches, those made later too. It observes client for as
// long as that lives, so call it once. Clients of different services can share a registry.
func NewCollector(client *tiered.Client) prometheus.Collector {
	service := prometheus.Labels{serviceLabel: metrics.Text(client.Stats().Service)}
	c := &collector{
		source:      metrics.Source{Client: client},
		durations:   map[tiered.OperationKind]*prometheus.HistogramVec{},
		propagation: prometheus.NewHistogram(histogram(metrics.Propagation, service)),
	}
	for _, m := range metrics.All {
		c.descs = append(c.descs, prometheus.NewDesc(name(m), m.Help, m.Labels, service))
	}
	for kind, h := range metrics.Durations {
		c.durations[kind] = prometheus.NewHistogramVec(histogram(h, service), []string{metrics.CacheLabel})
	}
	client.Observe(tiered.Hooks{
		Start: c.start,
		Heard: func(delay time.Duration) { c.propagation.Observe(delay.Seconds()) },
	})
	return c
}

func name(m metrics.Metric) string {
	name := prefix + m.Name
	if m.Bytes {
		name += "_bytes"
	}
	if m.Seconds {
		name += "_seconds"
	}
	if !m.Gauge {
		name += "_total"
	}
	return name
}

func histogram(h metrics.Histogram, labels prometheus.Labels) prometheus.HistogramOpts {
	return prometheus.HistogramOpts{Name: prefix + h.Name + "_seconds", Help: h.Help, ConstLabels: labels, Buckets: metrics.Buckets}
}

func (c *collector) start(ctx context.Context, op tiered.Operation) (context.Context, func(error)) {
	began := time.Now()
	return ctx, func(err error) {
		c.source.Ended(op, err)
		if durations := c.durations[op.Kind]; durations != nil { // a newer core may have more kinds
			durations.WithLabelValues(metrics.Text(op.Cache)).Observe(time.Since(began).Seconds())
		}
	}
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		out <- desc
	}
	for _, durations := range c.durations {
		durations.Describe(out)
	}
	c.propagation.Describe(out)
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	snapshot := c.source.Snapshot()
	for i, m := range metrics.All {
		kind := prometheus.CounterValue
		if m.Gauge {
			kind = prometheus.GaugeValue
		}
		m.Read(snapshot, func(value uint64, labels ...string) {
			out <- prometheus.MustNewConstMetric(c.descs[i], kind, m.Float(value), labels...)
		})
	}
	for _, durations := range c.durations {
		durations.Collect(out)
	}
	c.propagation.Collect(out)
}
