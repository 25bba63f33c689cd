package main

import (
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/nearcache/nearcache/contrib/pgcdc"
	pgcdcprom "github.com/nearcache/nearcache/contrib/pgcdc/prometheus"
)

// serveMetrics serves /metrics in Prometheus's text format, until stop is called.
func serveMetrics(addr string, follower *pgcdc.Follower) (stop func() error, err error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, err
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(pgcdcprom.NewCollector(follower))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			slog.Error("no longer serving metrics", "error", err)
		}
	}()
	slog.Info("serving metrics", "url", "http://"+listener.Addr().String()+"/metrics")
	return server.Close, nil
}
