package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/nearcache/nearcache/contrib/pgcdc"
)

// serveMetrics serves /metrics in Prometheus's text format, until stop is called.
func serveMetrics(addr string, stats func() pgcdc.Stats) (stop func() error, err error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) { writeMetrics(w, stats()) })
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			slog.Error("no longer serving metrics", "error", err)
		}
	}()
	slog.Info("serving metrics", "url", "http://"+listener.Addr().String()+"/metrics")
	return server.Close, nil
}

func writeMetrics(w http.ResponseWriter, s pgcdc.Stats) {
	w.Header().Set("Content-Type", "text/plain; version=0.0.4")
	number := map[bool]float64{true: 1}
	for _, m := range []struct {
		name, kind, help string
		value            float64
	}{
		{"active", "gauge", "Whether this copy holds the slot.", number[s.Active]},
		{"standby", "gauge", "Whether another copy holds the slot.", number[s.Standby]},
		{"failing", "gauge", "Whether something is wrong with PostgreSQL, Redis or the set-up.", number[s.Err != nil]},
		{"lag_seconds", "gauge", "Age of the oldest commit read that Redis has not confirmed.", s.Lag.Seconds()},
		{"lag_bytes", "gauge", "How far the slot is behind the end of the log.", float64(s.LagBytes)},
		{"retained_bytes", "gauge", "How much of the log the slot keeps on disk.", float64(s.RetainedBytes)},
		{"changes_total", "counter", "Row changes and truncations that Redis has confirmed.", float64(s.Changes)},
		{"clears_total", "counter", "Caches cleared whole.", float64(s.Clears)},
	} {
		fmt.Fprintf(w, "# HELP pgcdc_%[1]s %[2]s\n# TYPE pgcdc_%[1]s %[3]s\npgcdc_%[1]s %[4]v\n", m.name, m.help, m.kind, m.value)
	}
}
