package nearcacheotel_test

import (
	"testing"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	nearcacheotel "github.com/nearcache/nearcache/contrib/otel"
	"github.com/nearcache/nearcache/counter"
	"github.com/nearcache/nearcache/internal/test/metricstest"
)

func TestCounterMetrics(t *testing.T) {
	b := &backend{t: t, reader: sdkmetric.NewManualReader()}
	opts := nearcacheotel.Options{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(b.reader))}
	var stops []func()
	metricstest.RunCounters(t, func(counters ...*counter.Counter[int]) func() metricstest.Series {
		for _, c := range counters {
			stop, err := nearcacheotel.InstrumentCounter(c, opts)
			metricstest.WantErr(t, err, nil)
			stops = append(stops, stop)
		}
		return b.collect
	})
	for _, stop := range stops {
		stop()
	}
	if left := b.collect(); len(left) > 0 {
		t.Errorf("after stop: %v", left)
	}
	if _, err := nearcacheotel.InstrumentCounter[int](nil, opts); err == nil {
		t.Error("a nil counter was taken")
	}
}
