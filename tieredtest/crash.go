package tieredtest

import (
	"context"
	"io"
)

// Crash kills instance i, as far as the others can tell: nothing more of its reaches Redis, not even a write that was
// deferred. Its client is closed. Call it inside an Update's commit, or after Tx.Prepare, to play a writer that dies
// before it has invalidated.
func (f *Fleet) Crash(i int) {
	f.tb.Helper()
	if i < 0 || i >= len(f.Clients) {
		f.tb.Fatalf("tieredtest: Crash(%d) in a fleet of %d instances", i, len(f.Clients))
	}
	f.crash(f.Clients[i])
}

// CrashWriter is [Fleet.Crash] for the fleet's Writer. The next call of [Fleet.Writer] starts another.
func (f *Fleet) CrashWriter() {
	f.tb.Helper()
	f.crash(f.Writer())
	f.writer = nil
}

type victim interface {
	io.Closer
	Shutdown(context.Context) error
}

func (f *Fleet) crash(v victim) {
	f.redis.crash(f.processes[v])
	over, cancel := context.WithCancel(context.Background())
	cancel()
	_ = v.Shutdown(over) // it reports the writes that are lost, which is the point
}
