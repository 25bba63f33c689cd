package nearcacheotel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/nearcache/nearcache/contrib/metrics"
	"github.com/nearcache/nearcache/counter"
)

// InstrumentCounter reports the metrics of a write-behind counter until stop is called. It makes no spans.
func InstrumentCounter[K comparable](c *counter.Counter[K], opts Options) (stop func(), err error) {
	if c == nil {
		return nil, errors.New("nearcacheotel: the counter is nil")
	}
	meter, s := cmp.Or(opts.MeterProvider, otel.GetMeterProvider()).Meter(scope), c.Stats()
	attributes := metric.WithAttributes(
		attribute.String(prefix+"service", metrics.Text(s.Service)), attribute.String(prefix+metrics.CounterLabel, metrics.Text(s.Name)))
	instruments, observed := make([]metric.Int64Observable, len(metrics.Counters)), make([]metric.Observable, len(metrics.Counters))
	for i, m := range metrics.Counters {
		if instruments[i], err = observable(meter, m.Metric); err != nil {
			return nil, fmt.Errorf("nearcacheotel: %w", err)
		}
		observed[i] = instruments[i]
	}
	registration, err := meter.RegisterCallback(func(_ context.Context, out metric.Observer) error {
		stats := c.Stats()
		for i, m := range metrics.Counters {
			out.ObserveInt64(instruments[i], int64(m.Value(stats)), attributes)
		}
		return nil
	}, observed...)
	if err != nil {
		return nil, fmt.Errorf("nearcacheotel: %w", err)
	}
	return sync.OnceFunc(func() {
		if err := registration.Unregister(); err != nil {
			otel.Handle(err)
		}
	}), nil
}
