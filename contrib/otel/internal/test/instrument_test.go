package nearcacheotel_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	nearcacheotel "github.com/nearcache/nearcache/contrib/otel"
	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/internal/test/metricstest"
	"github.com/nearcache/nearcache/tiered"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// backend keeps what a client reports.
type backend struct {
	t      *testing.T
	reader *sdkmetric.ManualReader
	spans  *tracetest.SpanRecorder
	tracer trace.Tracer
	stop   func()
}

func instrument(t *testing.T, client *tiered.Client) *backend {
	b := &backend{t: t, reader: sdkmetric.NewManualReader(), spans: tracetest.NewSpanRecorder()}
	traces := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(b.spans))
	stop, err := nearcacheotel.Instrument(client, nearcacheotel.Options{
		MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(b.reader)), TracerProvider: traces,
	})
	metricstest.WantErr(t, err, nil)
	t.Cleanup(stop)
	b.tracer, b.stop = traces.Tracer("test"), stop
	return b
}

func (b *backend) collect() metricstest.Series {
	var collected metricdata.ResourceMetrics
	metricstest.WantErr(b.t, b.reader.Collect(b.t.Context(), &collected), nil)
	series := metricstest.Series{}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			add := func(attributes attribute.Set, value float64) {
				words := []string{strings.TrimPrefix(m.Name, "nearcache.")}
				service, _ := attributes.Value("nearcache.service")
				for _, a := range attributes.ToSlice() {
					if a.Key != "nearcache.service" {
						words = append(words, a.Value.AsString())
					}
				}
				series[strings.Join(append(words, service.AsString()), " ")] += value
			}
			var points []metricdata.DataPoint[int64]
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				points = data.DataPoints
			case metricdata.Sum[float64]:
				for _, point := range data.DataPoints {
					add(point.Attributes, point.Value)
				}
			case metricdata.Gauge[int64]:
				points = data.DataPoints
			case metricdata.Histogram[float64]:
				for _, point := range data.DataPoints {
					add(point.Attributes, float64(point.Count))
					if _, failed := point.Attributes.Value("error.type"); failed { // counts under its name alone too
						all, _ := point.Attributes.Filter(func(a attribute.KeyValue) bool { return a.Key != "error.type" })
						add(all, float64(point.Count))
					}
				}
			}
			for _, point := range points {
				add(point.Attributes, float64(point.Value))
			}
		}
	}
	return series
}

func TestMetrics(t *testing.T) {
	metricstest.Run(t, func(t *testing.T, client *tiered.Client) func() metricstest.Series {
		return instrument(t, client).collect
	})
}

// trace runs call in a span named "request", and describes the spans that end meanwhile.
func (b *backend) trace(call func(context.Context)) (lines []string) {
	b.spans.Reset()
	ctx, request := b.tracer.Start(b.t.Context(), "request")
	call(ctx)
	names := map[trace.SpanID]string{request.SpanContext().SpanID(): "request"}
	for _, span := range b.spans.Ended() {
		names[span.SpanContext().SpanID()] = span.Name()
	}
	for _, span := range b.spans.Ended() {
		line := names[span.Parent().SpanID()] + " > " + span.Name()
		for _, a := range span.Attributes() {
			line += fmt.Sprintf(" %s=%v", strings.TrimPrefix(string(a.Key), "nearcache."), a.Value.AsInterface())
		}
		if status := span.Status(); status.Description != "" {
			first, _, _ := strings.Cut(strings.TrimPrefix(status.Description, "tiered: "), ":")
			line += fmt.Sprintf(" %v: %s", status.Code, first)
		}
		lines = append(lines, line)
	}
	return lines
}

func TestSpans(t *testing.T) {
	fleet := metricstest.Fleet(t)
	b := instrument(t, fleet.Clients[0])
	cache := metricstest.Cache(t, fleet.Clients[0], "product", func(ctx context.Context) {
		_, query := b.tracer.Start(ctx, "SELECT")
		query.End()
	})
	get := func(key string, want error) func(context.Context) {
		return func(ctx context.Context) { metricstest.Get(ctx, t, cache, key, want) }
	}
	write := func(want error) func(context.Context) {
		return func(ctx context.Context) { metricstest.WantErr(t, cache.DeleteMany(ctx, []string{"a", "b"}), want) }
	}
	want := func(what string, call func(context.Context), want ...string) {
		t.Helper()
		if got := b.trace(call); !slices.Equal(got, want) {
			t.Errorf("%s:\ngot  %q\nwant %q", what, got, want)
		}
	}
	const (
		read  = "request > nearcache.read service=shop cache=product keys=1"
		load  = "request > nearcache.load service=shop cache=product keys=1"
		wrote = "request > nearcache.write service=shop cache=product keys=2"
		query = "nearcache.load > SELECT"
	)
	want("a miss", get("1", nil), read, read, query, load)
	want("a local hit", get("1", nil))
	want("no such key", get("absent", tiered.ErrNotFound), read, read, query, load+" not_found=true")
	want("a failed load", get("broken", metricstest.ErrOrigin), read, read, query, load+" error.type=_OTHER Error: the origin is on fire")
	want("a write", write(nil), wrote)
	fleet.RedisDown()
	want("a deferred write", write(tiered.ErrDeferred), wrote+" error.type=deferred Error: invalidation deferred")

	b.stop()
	want("after stop", write(tiered.ErrDeferred))
	if depth, found := b.collect()["outbox_depth shop"]; found {
		t.Errorf("after stop, the outbox is still reported, as %v", depth)
	}
}

func TestGlobalProvidersAreTheDefault(t *testing.T) {
	b := &backend{t: t, reader: sdkmetric.NewManualReader(), spans: tracetest.NewSpanRecorder()}
	otel.SetMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(b.reader)))
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(b.spans)))
	client := metricstest.Fleet(t).Clients[0]
	stop, err := nearcacheotel.Instrument(client, nearcacheotel.Options{})
	metricstest.WantErr(t, err, nil)
	defer stop()

	metricstest.Get(t.Context(), t, metricstest.Cache(t, client, "product"), "1", nil)
	if loads, spans := b.collect()["loads product shop"], len(b.spans.Ended()); loads != 1 || spans != 3 {
		t.Errorf("got %v loads and %d spans, want 1 and 3", loads, spans)
	}
}

func TestNilClientIsRefused(t *testing.T) {
	if _, err := nearcacheotel.Instrument(nil, nearcacheotel.Options{}); err == nil {
		t.Error("got no error")
	}
}
