// Package filter knows which keys of a cache cannot exist. It holds marks, which is all that the bus says of a write.
//
// Invariant: it never excludes a key that was written since FenceTTL before its scan began. Whenever it may have missed
// a write, it excludes nothing.
package filter

import (
	"context"
	"encoding/binary"
	"log/slog"
	"sync"
	"time"

	"github.com/bits-and-blooms/bloom/v3"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/reads"
	"github.com/nearcache/nearcache/internal/run/logs"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/local"
	"github.com/nearcache/nearcache/remote"
)

// Holds is how many FenceTTLs a tombstone lasts in a cache with a filter. A new instance has not heard the writes of
// the last FenceTTL, and its scan of a replica may miss them; their tombstones keep the filter from being asked until
// a second scan, one FenceTTL later, has had another to finish in.
const Holds = 3

const (
	falsePositives = 0.002
	// maxRecent bounds the writes remembered for the next scan.
	maxRecent = 1 << 20
	// A time from Redis may read early, by a round trip.
	clockError = 100 * time.Millisecond
)

// Options describes a cache to its Filter.
type Options struct {
	Tier    *local.Tier
	Cache   keys.Mark
	Grouped bool // its keys have namespaces
	Timing
	Lag reads.Lag
	// Margin is how much further than now the bus must vouch.
	Margin time.Duration

	// List returns the mark of every key that exists. With primary, a replica may be too old.
	List func(ctx context.Context, primary bool) ([]keys.Mark, error)
	// Sync waits until every write so far has been heard.
	Sync func(context.Context) error

	Log     *logs.Logger
	Subject slog.Attr
}

// Filter is safe for concurrent use.
type Filter struct {
	opts   Options
	rescan chan struct{}

	mu       sync.RWMutex // guards what follows
	bloom    *bloom.BloomFilter
	ticket   local.Ticket // from before the scan
	expires  mono.Time
	room     int // how many more keys it can take
	scanning bool
	// Every write to the cache since heardSince, or else for at least FenceTTL and an intent's life, is in these two.
	recent, older []keys.Mark
	turnedAt      mono.Time
	heardSince    mono.Time
}

// New returns a Filter that excludes nothing until Run has scanned. Pass it every write from now on.
func New(opts Options) *Filter {
	now := mono.Now()
	return &Filter{opts: opts, rescan: make(chan struct{}, 1), turnedAt: now, heardSince: now}
}

func markBytes(m keys.Mark) []byte { return binary.BigEndian.AppendUint64(nil, uint64(m)) }

// Excludes reports whether the key is known not to exist. bumpedAt is from Redis, which the bus may be behind.
func (f *Filter) Excludes(key keys.Mark, groups []keys.Mark, bumpedAt mono.Time) bool {
	now := mono.Now()
	if !f.opts.Tier.Vouched(now.Add(f.opts.Margin)) {
		return false
	}
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.bloom == nil || now >= f.expires {
		return false
	}
	// A broken chain, Clear or Bump may stand for new rows. A scan that came soon after is short-lived, as a load is.
	ends := f.opts.Lag.After(bumpedAt, f.ticket.At, 0).Ends(false)
	if !f.opts.Tier.Valid(f.ticket, groups...) || bumpedAt.Within(f.opts.ReplicaLag+clockError, f.ticket.At) || ends != 0 && now >= ends {
		f.askForScan()
		return false
	}
	return !f.bloom.Test(markBytes(key))
}

func (f *Filter) askForScan() {
	select {
	case f.rescan <- struct{}{}:
	default:
	}
}

// Wrote takes a write to any cache, this instance's or another's.
func (f *Filter) Wrote(m keys.Mark) {
	if !m.KeyOf(f.opts.Cache) {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.bloom != nil && !f.bloom.TestAndAdd(markBytes(m)) {
		if f.room--; f.room == 0 {
			f.askForScan()
		}
	}
	if now := mono.Now(); len(f.recent) >= maxRecent {
		f.recent, f.older, f.turnedAt, f.heardSince = nil, nil, now, now
	} else if !f.scanning && now.Sub(f.turnedAt) >= f.opts.Fence+remote.IntentLife { // an announced row comes later
		f.recent, f.older, f.turnedAt = nil, f.recent, now
	}
	f.recent = append(f.recent, m)
}
