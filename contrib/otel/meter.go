package nearcacheotel

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/nearcache/nearcache/contrib/metrics"
	"github.com/nearcache/nearcache/tiered"
)

// register makes the instruments, and one callback that reads every counter and gauge.
func (o *observer) register(meter metric.Meter) (_ metric.Registration, err error) {
	if o.propagation, err = histogram(meter, metrics.Propagation); err != nil {
		return nil, err
	}
	o.durations = map[tiered.OperationKind]metric.Float64Histogram{}
	for kind, h := range metrics.Durations {
		if o.durations[kind], err = histogram(meter, h); err != nil {
			return nil, err
		}
	}
	instruments := make([]metric.Observable, len(metrics.All))
	for i, m := range metrics.All {
		if m.Seconds {
			instruments[i], err = meter.Float64ObservableCounter(prefix+m.Name, metric.WithDescription(m.Help), metric.WithUnit("s"))
		} else {
			instruments[i], err = observable(meter, m)
		}
		if err != nil {
			return nil, err
		}
	}
	return meter.RegisterCallback(func(_ context.Context, out metric.Observer) error {
		snapshot := o.source.Snapshot()
		for i, m := range metrics.All {
			m.Read(snapshot, func(value uint64, labels ...string) {
				attributes := []attribute.KeyValue{o.service}
				for at, label := range labels {
					attributes = append(attributes, attribute.String(prefix+m.Labels[at], label))
				}
				switch instrument := instruments[i].(type) {
				case metric.Int64Observable:
					out.ObserveInt64(instrument, int64(value), metric.WithAttributes(attributes...))
				case metric.Float64Observable:
					out.ObserveFloat64(instrument, m.Float(value), metric.WithAttributes(attributes...))
				}
			})
		}
		return nil
	}, instruments...)
}

func histogram(meter metric.Meter, h metrics.Histogram) (metric.Float64Histogram, error) {
	return meter.Float64Histogram(prefix+h.Name, metric.WithDescription(h.Help), metric.WithUnit("s"),
		metric.WithExplicitBucketBoundaries(metrics.Buckets...))
}

func observable(meter metric.Meter, m metrics.Metric) (metric.Int64Observable, error) {
	help, unit := metric.WithDescription(m.Help), metric.WithUnit("")
	if m.Bytes {
		unit = metric.WithUnit("By")
	}
	if m.Gauge {
		return meter.Int64ObservableGauge(prefix+m.Name, help, unit)
	}
	return meter.Int64ObservableCounter(prefix+m.Name, help, unit)
}
