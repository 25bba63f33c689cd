package tieredtest

import (
	"context"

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

// waitWriterSent leaves out a Writer that is closed.
func waitWriterSent(ctx context.Context, w *tiered.Writer) error {
	return poll(ctx, func() bool {
		stats := w.Stats()
		return stats.Mode == tiered.ModeBypass || hasSent(stats)
	})
}
