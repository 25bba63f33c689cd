package nearcacheotel

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/nearcache/nearcache/tiered"
)

// errorTypes names the errors whose Go type says nothing. What became of a write comes before its cause. A silent
// Redis needs no line: its error tells semconv that it is a timeout.
var errorTypes = []struct {
	err  error
	name string
}{
	{tiered.ErrDropped, "dropped"},
	{tiered.ErrDeferred, "deferred"},
	{tiered.ErrClosed, "closed"},
	{tiered.ErrOverloaded, "overloaded"},
	{context.DeadlineExceeded, "timeout"},
	{context.Canceled, "canceled"},
}

// plainError is what semconv makes of an error that has only a text.
var plainError = semconv.ErrorType(errors.New(""))

// errorType never takes an error's text, which may hold a key, so it has few values.
func errorType(err error) attribute.KeyValue {
	for _, known := range errorTypes {
		if errors.Is(err, known.err) {
			return semconv.ErrorTypeKey.String(known.name)
		}
	}
	if typed := semconv.ErrorType(err); typed != plainError {
		return typed
	}
	return semconv.ErrorTypeOther
}
