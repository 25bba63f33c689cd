package chaos

import (
	"context"
	"errors"
	"math/rand/v2"

	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/tiered"
)

const evictedLeases = "evicted leases and held marks"

// Strict is the instances' own counts of their strict caches.
type Strict struct {
	LocalHits  uint64 `json:"local_hits"`
	Writes     uint64 `json:"write_calls"` // with Bump and DropTenant in any cache
	LeaseWaits uint64 `json:"lease_waits"` // those that waited out a lease
}

func (s *Strict) add(other Strict) {
	s.LocalHits += other.LocalHits
	s.Writes += other.Writes
	s.LeaseWaits += other.LeaseWaits
}

func (in *instance) strictStats() Strict {
	stats := in.client.Stats()
	s := Strict{Writes: stats.StrictWrites, LeaseWaits: stats.LeaseWaits}
	for i, l := range in.loaders {
		if l.table.strict {
			s.LocalHits += in.caches[i].Stats().LocalHits
		}
	}
	return s
}

// writing makes an action of a write, which waits if it is to a strict cache.
func writing(write func(*worker, *row)) func(*worker, *row) {
	inStrict := waiting(write)
	return func(w *worker, r *row) {
		if r.table.strict {
			inStrict(w, r)
		} else {
			write(w, r)
		}
	}
}

// waiting makes an action of a write that may wait out a lease. Only a few of an instance's workers make one at a time.
// Otherwise all would soon be waiting, and nobody would read in the second after a failover.
func waiting(write func(*worker, *row)) func(*worker, *row) {
	return func(w *worker, r *row) {
		if !w.home.waiters.TryAcquire(1) {
			w.getEntry(r)
			return
		}
		defer w.home.waiters.Release(1)
		write(w, r)
	}
}

// introduceWriter waits out the service's first second. It also lets the write-only handle learn which caches are strict, so
// the limit for a writer that never has needs no excuse.
func (r *round) introduceWriter(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := r.writer.handles[r.origin.table("strict").index].Delete(ctx, "none")
		if !errors.Is(err, tiered.ErrDeferred) || !tasks.Sleep(ctx, outboxPoll) {
			return err
		}
	}
}

// evictLeases loses no value and no write, so it excuses nothing.
func (s *servers) evictLeases(ctx context.Context, rng *rand.Rand, sh shard) error {
	return s.evict(ctx, rng, sh, 2, ":#bus:0:*")
}

// mayUndoStrict reports whether l can take back a write to r that had waited for Redis's connected replicas and for every lease.
// The loss of the bus cannot, since the message has been heard.
func (l *loss) mayUndoStrict(r *row, w *write) bool {
	return !l.replicated && (l.holds(r) || w.kind == grouped) // resharding can put a token on any shard
}
