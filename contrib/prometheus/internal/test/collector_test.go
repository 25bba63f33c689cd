package nearcacheprom_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	dto "github.com/prometheus/client_model/go"
	"go.yaml.in/yaml/v2"

	nearcacheprom "github.com/nearcache/nearcache/contrib/prometheus"
	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/internal/test/metricstest"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
	"github.com/nearcache/nearcache/tieredtest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func register(clients ...*tiered.Client) *prometheus.Registry {
	registry := prometheus.NewPedanticRegistry()
	for _, client := range clients {
		registry.MustRegister(nearcacheprom.NewCollector(client))
	}
	return registry
}

func gather(t *testing.T, registry *prometheus.Registry) []*dto.MetricFamily {
	t.Helper()
	families, err := registry.Gather()
	metricstest.WantErr(t, err, nil)
	return families
}

var affixes = regexp.MustCompile(`^nearcache_|(_(total|bytes|seconds))+$`)

func collect(t *testing.T, registry *prometheus.Registry) metricstest.Series {
	series := metricstest.Series{}
	for _, family := range gather(t, registry) {
		for _, m := range family.Metric {
			name, service := affixes.ReplaceAllString(family.GetName(), ""), ""
			for _, label := range m.Label {
				if label.GetName() == "cache_service" {
					service = label.GetValue()
				} else {
					name += " " + label.GetValue()
				}
			}
			series[name+" "+service] = m.Counter.GetValue() + m.Gauge.GetValue() + float64(m.Histogram.GetSampleCount())
		}
	}
	return series
}

func TestMetrics(t *testing.T) {
	metricstest.Run(t, func(t *testing.T, client *tiered.Client) func() metricstest.Series {
		registry := register(client)
		return func() metricstest.Series { return collect(t, registry) }
	})
}

func TestServicesShareARegistry(t *testing.T) {
	series := collect(t, register(tieredtest.New(t, tiered.Options{Service: "a"}), tieredtest.New(t, tiered.Options{Service: "b"})))
	if series["mode normal a"] != 1 || series["mode normal b"] != 1 {
		t.Errorf("got %v", series)
	}
}

// busy returns a registry in which every metric has a series.
func busy(t *testing.T) *prometheus.Registry {
	client, server := metricstest.Fleet(t).Clients[0], testbed.RunEmbedded(t)
	replicated := must(tiered.New(testbed.Connect(t, server, testbed.ClientOptions{}),
		tiered.Options{Service: "replicated", Replicas: testbed.Connect(t, server, testbed.ClientOptions{})}))
	t.Cleanup(func() { _ = replicated.Close() })
	testbed.Eventually(t, "the replica to be known", func() bool { return len(replicated.Stats().Replicas) > 0 })
	registry, cache := register(client, replicated), metricstest.Cache(t, client, "product")
	metricstest.Get(t.Context(), t, cache, "1", nil)
	metricstest.WantErr(t, cache.Clear(t.Context()), nil)
	views, _ := metricstest.Counter(t, "views")
	registry.MustRegister(nearcacheprom.NewCounterCollector(views))
	return registry
}

func TestNamesFollowPrometheusConventions(t *testing.T) {
	if problems, err := testutil.GatherAndLint(busy(t)); err != nil || len(problems) > 0 {
		t.Error(problems, err)
	}
}

func read(t *testing.T, path string) []byte {
	text, err := os.ReadFile(path)
	metricstest.WantErr(t, err, nil)
	return text
}

func TestAlertsNameOnlyMetricsAndLabelsThatExist(t *testing.T) {
	labelsOf := map[string]map[string]bool{}
	for _, family := range gather(t, busy(t)) {
		labels, name := map[string]bool{}, family.GetName()
		for _, label := range family.Metric[0].Label {
			labels[label.GetName()] = true
		}
		if family.GetType() == dto.MetricType_HISTOGRAM {
			labels["le"], labelsOf[name+"_count"] = true, labels
			name += "_bucket"
		}
		labelsOf[name] = labels
	}
	var file struct {
		Groups []struct {
			Name  string
			Rules []struct {
				Alert, Expr, For    string
				Labels, Annotations map[string]string
			}
		}
	}
	metricstest.WantErr(t, yaml.UnmarshalStrict(read(t, "../../alerts.yml"), &file), nil)
	metricName, grouping := regexp.MustCompile(`nearcache_\w+`), regexp.MustCompile(`by \(([^)]+)\)`)
	for _, rule := range file.Groups[0].Rules {
		names := metricName.FindAllString(rule.Expr, -1)
		if len(names) == 0 {
			t.Errorf("%s names no metric", rule.Alert)
		}
		for _, name := range names {
			for label := range strings.SplitSeq(grouping.FindStringSubmatch(rule.Expr)[1], ", ") {
				if !labelsOf[name][label] {
					t.Errorf("%s: there is no %s with the label %s", rule.Alert, name, label)
				}
			}
		}
	}
}

func TestDocsListEveryMetric(t *testing.T) {
	docs := string(read(t, "../../README.md"))
	for _, family := range gather(t, busy(t)) {
		if name := strings.TrimPrefix(family.GetName(), "nearcache_"); !strings.Contains(docs, "`"+name+"`") {
			t.Errorf("README.md leaves out %s", name)
		}
	}
}
