package pgcdcprom_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/contrib/pgcdc"
	pgcdcprom "github.com/nearcache/nearcache/contrib/pgcdc/prometheus"
	"github.com/nearcache/nearcache/internal/test/pgtest"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	return string(text)
}

func register(t *testing.T, rdb redis.UniversalClient, postgres string) (*pgcdc.Follower, *prometheus.Registry) {
	follower, err := pgcdc.New(rdb, pgcdc.Options{
		Postgres: postgres, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
		Rules: []pgcdc.Rule{{Table: "t", Service: "shop", Cache: "c", Key: []string{"id"}, Tenant: "tenant"}},
	})
	check(t, err)
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(pgcdcprom.NewCollector(follower))
	return follower, registry
}

func TestNamesAreTheReleasedOnesAndDocumented(t *testing.T) {
	_, registry := register(t, testbed.Connect(t, testbed.RunEmbedded(t), testbed.ClientOptions{}), "dbname=unused")
	families, err := registry.Gather()
	check(t, err)
	kinds, docs := map[string]string{}, read(t, "../../../README.md")
	for _, family := range families {
		if kinds[family.GetName()] = family.GetType().String(); !strings.Contains(docs, "`"+family.GetName()+"`") {
			t.Errorf("README.md leaves out %s", family.GetName())
		}
	}
	for name, kind := range map[string]string{
		"active": "GAUGE", "standby": "GAUGE", "failing": "GAUGE", "lag_seconds": "GAUGE", "lag_bytes": "GAUGE", "retained_bytes": "GAUGE",
		"changes_total": "COUNTER", "clears_total": "COUNTER",
	} {
		if got := kinds["pgcdc_"+name]; got != kind {
			t.Errorf("pgcdc_%s is %q, want %s", name, got, kind)
		}
	}
	for _, name := range regexp.MustCompile(`pgcdc_\w+`).FindAllString(read(t, "../../../prometheus/alerts.yml"), -1) {
		if kinds[name] == "" {
			t.Errorf("alerts.yml names %s, which does not exist", name)
		}
	}
}

func TestPackagePgcdcImportsNoPrometheus(t *testing.T) {
	imports, err := exec.Command("go", "list", "-deps", "../../..").Output()
	if check(t, err); strings.Contains(string(imports), "prometheus") || !strings.Contains(string(imports), "pglogrepl") {
		t.Fatalf("it imports:\n%s", imports)
	}
}

// startPrometheus scrapes target, and returns a function that lists the alerts that fire. The rules are those of
// alerts.yml, with no wait, and with windows and thresholds that a test can reach.
func startPrometheus(t *testing.T, binary, target string) (firing func() []string) {
	dir, rules := t.TempDir(), regexp.MustCompile(`for: \d+m`).ReplaceAllString(read(t, "../../../prometheus/alerts.yml"), "for: 0s")
	rules = strings.NewReplacer("> 10", "> 2", "[2m]", "[3s]", "5 * 1024 ^ 3", "8 * 1024 ^ 2").Replace(rules)
	check(t, os.WriteFile(filepath.Join(dir, "alerts.yml"), []byte(rules), 0o600))
	check(t, os.WriteFile(filepath.Join(dir, "prometheus.yml"), fmt.Appendf(nil, `
global: {scrape_interval: 500ms, evaluation_interval: 250ms}
rule_files: [alerts.yml]
scrape_configs: [{job_name: shop, static_configs: [{targets: [%q]}]}]`, target), 0o600))

	spare := httptest.NewServer(nil)
	spare.Close()
	cmd := exec.Command(binary, "--web.listen-address", spare.Listener.Addr().String())
	cmd.Dir, cmd.Stderr = dir, t.Output()
	check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return func() (names []string) {
		response, err := http.Get(spare.URL + "/api/v1/alerts")
		if err != nil {
			return []string{err.Error()}
		}
		defer response.Body.Close()
		var body struct {
			Data struct {
				Alerts []struct{ Labels, Annotations map[string]string }
			}
		}
		if err := json.NewDecoder(response.Body).Decode(&body); err != nil {
			return []string{err.Error()}
		}
		for _, alert := range body.Data.Alerts {
			if summary := alert.Annotations["summary"]; !strings.Contains(summary, "shop") || strings.Contains(summary, "error") {
				t.Errorf("the summary is %q", summary)
			}
			names = append(names, strings.TrimPrefix(alert.Labels["alertname"], "Pgcdc"))
		}
		slices.Sort(names)
		return names
	}
}

func TestAlertsFireOnARealPrometheus(t *testing.T) {
	pgtest.Require(t)
	binary, err := exec.LookPath("prometheus")
	if err != nil && os.Getenv("NEARCACHE_REQUIRE_PROMETHEUS") != "1" {
		t.Skip(err)
	}
	check(t, err)
	pg, proxy := pgtest.Run(t, "wal_level = logical"), testbed.RunProxy(t)
	sql := func(script string) {
		_, err := pg.Psql(script)
		check(t, err)
	}
	sql("CREATE TABLE t (id int, tenant text); ALTER TABLE t REPLICA IDENTITY FULL; CREATE PUBLICATION nearcache FOR TABLE t")
	follower, registry := register(t, testbed.Connect(t, testbed.RunServer(t), testbed.ClientOptions{Proxy: proxy}), pg.URL())
	var gone atomic.Bool
	target := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !gone.Load() {
			promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, r)
		}
	}))
	defer target.Close()
	firing := startPrometheus(t, binary, target.Listener.Addr().String())
	want := func(alerts ...string) {
		t.Helper()
		testbed.Eventually(t, fmt.Sprint("exactly these alerts: ", alerts), func() bool { return slices.Equal(firing(), alerts) })
	}
	want("NotFollowing")

	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = follower.Run(ctx) })
	defer running.Wait()
	defer cancel()
	want()

	heal := proxy.Refuse()
	sql("INSERT INTO t VALUES (1, 'a')")
	want("Failing", "Lagging", "Stalled")
	sql("SELECT pg_switch_wal(); INSERT INTO t VALUES (2, NULL)")
	want("Failing", "Lagging", "RetainingWAL", "Stalled", "UnmappedChanges")
	heal()
	testbed.Eventually(t, "the stall to end", func() bool {
		return !slices.ContainsFunc(firing(), func(name string) bool { return name != "RetainingWAL" && name != "UnmappedChanges" })
	})

	gone.Store(true)
	want("NotFollowing", "UnmappedChanges")
}
