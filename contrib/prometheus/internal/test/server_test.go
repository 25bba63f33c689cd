package nearcacheprom_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// requirePrometheus skips the test under -short. With no binary on PATH it skips too, or fails if
// NEARCACHE_REQUIRE_PROMETHEUS is 1.
func requirePrometheus(t *testing.T) (binary string) {
	if testing.Short() {
		t.Skip("needs a Prometheus server, and -short starts none")
	}
	binary, err := exec.LookPath("prometheus")
	if err != nil && os.Getenv("NEARCACHE_REQUIRE_PROMETHEUS") == "1" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	return binary
}

// server is a Prometheus on loopback, which has alerts.yml as it is.
type server struct{ url string }

func runPrometheus(t *testing.T, binary string, targets []string) server {
	dir := t.TempDir()
	config, log := filepath.Join(dir, "prometheus.yml"), must(os.Create(filepath.Join(dir, "log")))
	check(os.WriteFile(config, fmt.Appendf(nil, `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: fleet, static_configs: [{targets: %s}]}]
`, must(filepath.Abs("../../alerts.yml")), must(json.Marshal(targets))), 0o600))
	free := must(net.Listen("tcp", "127.0.0.1:0"))
	check(free.Close())

	cmd := exec.CommandContext(t.Context(), binary, "--config.file="+config, "--storage.tsdb.path="+dir, "--web.listen-address="+free.Addr().String())
	cmd.Stderr = log
	check(cmd.Start())
	exited := make(chan struct{})
	go func() { _ = cmd.Wait(); close(exited) }()
	t.Cleanup(func() { <-exited; _ = log.Close(); http.DefaultClient.CloseIdleConnections() })

	s := server{"http://" + free.Addr().String()}
	testbed.Eventually(t, "Prometheus to start", func() bool {
		select {
		case <-exited:
			t.Fatalf("Prometheus has exited:\n%s", read(t, log.Name()))
		default:
		}
		_, err := ask[[]string](s, "labels", nil)
		return err == nil
	})
	return s
}

// ask calls the HTTP API.
func ask[T any](s server, path string, form url.Values) (data T, _ error) {
	reply, err := http.Get(s.url + "/api/v1/" + path + "?" + form.Encode())
	if err != nil {
		return data, err
	}
	defer reply.Body.Close()
	var body struct {
		Status, Error string
		Data          T
	}
	if err := json.NewDecoder(reply.Body).Decode(&body); err != nil {
		return data, fmt.Errorf("%s: %w", reply.Status, err)
	} else if body.Status != "success" {
		return data, fmt.Errorf("%s: %s", reply.Status, body.Error)
	}
	return body.Data, nil
}

// sample is the latest value of a series.
type sample struct {
	labels map[string]string
	value  float64
}

// query asks for a range, as a graph does, or for an instant.
func (s server) query(expr string, instant bool) (samples []sample, _ error) {
	now := time.Now().Unix()
	path, form := "query_range", url.Values{"query": {expr}, "start": {fmt.Sprint(now - 60)}, "end": {fmt.Sprint(now)}, "step": {"15"}}
	if instant {
		path, form = "query", url.Values{"query": {expr}}
	}
	type point [2]json.RawMessage
	data, err := ask[struct {
		Result []struct {
			Metric map[string]string
			Value  point
			Values []point
		}
	}](s, path, form)
	for _, series := range data.Result {
		if n := len(series.Values); n > 0 {
			series.Value = series.Values[n-1]
		}
		samples = append(samples, sample{series.Metric, must(strconv.ParseFloat(must(strconv.Unquote(string(series.Value[1]))), 64))})
	}
	return samples, err
}
