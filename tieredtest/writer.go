package tieredtest

import (
	"context"
	"maps"
	"reflect"
	"slices"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/writes"
	"github.com/nearcache/nearcache/tiered"
)

// Writer returns a writer to the fleet's caches, as a job or another service would have. It has the fleet's options,
// and every call returns the same one. Settle covers its writes, and RedisDown cuts it off.
func (f *Fleet) Writer() *tiered.Writer {
	f.tb.Helper()
	if f.writer == nil {
		f.writer = connect(f, tiered.NewWriter)
	}
	return f.writer
}

// waitWriterSent is waitSent for a Writer. That has no Stats, so this reads the parts that a Client's come from.
func waitWriterSent(ctx context.Context, w *tiered.Writer) error {
	service := reflect.ValueOf(w).Elem().FieldByName("service").Elem()
	path, redis := field[writes.Path](service, "writes"), field[link.Link](service, "link")
	if err := path.Write(ctx, "", nil); err != nil { // sends nothing, but tells of Close
		return err
	}
	return poll(ctx, func() bool {
		return path.Deferred() == 0 && !slices.Contains(slices.Collect(maps.Values(redis.Breakers())), true)
	})
}

// field returns an unexported field, and panics if that is not a *T.
func field[T any](of reflect.Value, name string) *T {
	pointer := of.FieldByName(name)
	return reflect.NewAt(pointer.Type().Elem(), pointer.UnsafePointer()).Interface().(*T)
}
