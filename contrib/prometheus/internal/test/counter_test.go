package nearcacheprom_test

import (
	"testing"

	nearcacheprom "github.com/nearcache/nearcache/contrib/prometheus"
	"github.com/nearcache/nearcache/counter"
	"github.com/nearcache/nearcache/internal/test/metricstest"
)

func TestCounterMetrics(t *testing.T) {
	metricstest.RunCounters(t, func(counters ...*counter.Counter[int]) func() metricstest.Series {
		registry := register()
		for _, c := range counters {
			registry.MustRegister(nearcacheprom.NewCounterCollector(c))
		}
		return func() metricstest.Series { return collect(t, registry) }
	})
}
