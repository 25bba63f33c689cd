// Package nearcacheotel reports a [tiered.Client] to OpenTelemetry: its metrics, and a span for each Redis read,
// load and write.
//
//	stop, err := nearcacheotel.Instrument(client, nearcacheotel.Options{})
//
// Keys and tenants are never attributes, and a local hit runs no code of this package. README.md lists
// the metrics and the spans.
package nearcacheotel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/nearcache/nearcache/contrib/metrics"
	"github.com/nearcache/nearcache/tiered"
)

const (
	scope  = "github.com/nearcache/nearcache/contrib/otel"
	prefix = "nearcache."
)

// Options says where telemetry goes. A nil provider means the global one; a no-op one turns its signal off.
type Options struct {
	MeterProvider  metric.MeterProvider
	TracerProvider trace.TracerProvider
}

type observer struct {
	source      metrics.Source
	service     attribute.KeyValue
	tracer      trace.Tracer
	durations   map[tiered.OperationKind]metric.Float64Histogram
	propagation metric.Float64Histogram
}

// Instrument reports client and all its caches, those made later too, until stop is called. The meter provider holds
// on to client until then.
func Instrument(client *tiered.Client, opts Options) (stop func(), err error) {
	if client == nil {
		return nil, errors.New("nearcacheotel: the client is nil")
	}
	meter := cmp.Or(opts.MeterProvider, otel.GetMeterProvider()).Meter(scope)
	o := &observer{
		source:  metrics.Source{Client: client},
		service: attribute.String(prefix+"service", metrics.Text(client.Stats().Service)),
		tracer:  cmp.Or(opts.TracerProvider, otel.GetTracerProvider()).Tracer(scope),
	}
	registration, err := o.register(meter)
	if err != nil {
		return nil, fmt.Errorf("nearcacheotel: %w", err)
	}
	ofService := metric.WithAttributes(o.service)
	unhook := client.Observe(tiered.Hooks{
		Start: o.start,
		Heard: func(delay time.Duration) { o.propagation.Record(context.Background(), delay.Seconds(), ofService) },
	})
	return sync.OnceFunc(func() {
		unhook()
		if err := registration.Unregister(); err != nil {
			otel.Handle(err)
		}
	}), nil
}

func (o *observer) start(ctx context.Context, op tiered.Operation) (context.Context, func(error)) {
	began, cache := time.Now(), attribute.String(prefix+metrics.CacheLabel, metrics.Text(op.Cache))
	kind := trace.SpanKindClient
	if op.Kind == tiered.OperationLoad {
		kind = trace.SpanKindInternal // the loader's own spans are the calls to the origin
	}
	ctx, span := o.tracer.Start(ctx, prefix+op.Kind.String(), trace.WithSpanKind(kind),
		trace.WithAttributes(o.service, cache, attribute.Int(prefix+"keys", op.Keys)))
	return ctx, func(err error) {
		o.source.Ended(op, err)
		attributes := []attribute.KeyValue{o.service, cache}
		if errors.Is(err, tiered.ErrNotFound) {
			span.SetAttributes(attribute.Bool(prefix+"not_found", true))
		} else if err != nil {
			failure := errorType(err)
			attributes = append(attributes, failure)
			span.SetAttributes(failure)
			span.SetStatus(codes.Error, metrics.Text(err.Error()))
		}
		if durations := o.durations[op.Kind]; durations != nil { // a newer core may have more kinds
			durations.Record(ctx, time.Since(began).Seconds(), metric.WithAttributes(attributes...))
		}
		span.End()
	}
}
