package nearcacheprom_test

import (
	"testing"

	"github.com/nearcache/nearcache/contrib/internal/metricstest"
	nearcacheprom "github.com/nearcache/nearcache/contrib/prometheus"
	"github.com/nearcache/nearcache/counter"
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
