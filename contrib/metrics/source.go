package metrics

import (
	"errors"
	"strconv"
	"sync/atomic"
	"unicode/utf8"

	"github.com/nearcache/nearcache/tiered"
)

// Source adds to a client's Stats what only its hooks can tell.
type Source struct {
	Client            *tiered.Client
	deferred, dropped atomic.Uint64
}

// Snapshot is what one collection reads.
type Snapshot struct {
	tiered.ClientStats
	deferred, dropped uint64
}

// Snapshot reads the counts, without I/O.
func (s *Source) Snapshot() *Snapshot {
	return &Snapshot{s.Client.Stats(), s.deferred.Load(), s.dropped.Load()}
}

// Ended notes how an operation ended.
func (s *Source) Ended(op tiered.Operation, err error) {
	switch {
	case op.Kind != tiered.OperationWrite: // a loader may pass on the error of a write that is counted already
	case errors.Is(err, tiered.ErrDropped):
		s.dropped.Add(1)
	case errors.Is(err, tiered.ErrDeferred):
		s.deferred.Add(1)
	}
}

// Text quotes a name that is not UTF-8, which would spoil a whole scrape or export.
func Text(name string) string {
	if utf8.ValidString(name) {
		return name
	}
	return strconv.Quote(name)
}
