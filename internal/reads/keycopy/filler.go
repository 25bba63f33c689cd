package keycopy

import (
	"context"
	"sync"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/remote"
)

// maxFilling bounds the copies that one cache fills at once. A later read asks again for one that had no room.
const maxFilling = 256

// Filler fills one cache's key copies from their records, in the background. It is safe for concurrent use.
type Filler struct {
	Store     *remote.Store
	Tasks     *tasks.Group
	Versioned bool
	// Life bounds a copy's life, from before its record was read. So it bounds the harm of a write that misses the copy.
	Life     time.Duration
	Patience time.Duration

	mu      sync.Mutex // guards filling
	filling map[string]bool
}

// Want is a copy that a read has found empty.
type Want struct {
	Copy, Record remote.Ref
	Rejected     string // the ID of a value in the copy that is of no use
}

// Start fills those of wants that nobody is filling, with values that expire by until.
func (f *Filler) Start(wants []Want, until mono.Time) {
	if wants = f.claim(wants); len(wants) == 0 {
		return
	}
	if !f.Tasks.Go(func(ctx context.Context) { defer f.release(wants); f.fill(ctx, wants, until) }) {
		f.release(wants)
	}
}

func (f *Filler) claim(wants []Want) (claimed []Want) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.filling == nil {
		f.filling = map[string]bool{}
	}
	for _, w := range wants {
		if !f.filling[w.Copy.Key] && len(f.filling) < maxFilling {
			f.filling[w.Copy.Key], claimed = true, append(claimed, w)
		}
	}
	return claimed
}

func (f *Filler) release(wants []Want) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, w := range wants {
		delete(f.filling, w.Copy.Key)
	}
}

// fill is a load whose origin is the record: it takes the copy's lease first, and only then reads. A write reaches the
// record before the copy, so either this reads what the write left, or the write ends the lease.
func (f *Filler) fill(ctx context.Context, wants []Want, until mono.Time) {
	copies := make([]*remote.Query, len(wants))
	for i, w := range wants {
		copies[i] = &remote.Query{Ref: w.Copy, Rejected: w.Rejected, Discard: true}
	}
	asked := mono.Now()
	f.Store.Lease(ctx, f.Patience, min(f.Life, f.Patience), copies)
	leased := mono.Now()

	var records []*remote.Query
	var fills []*remote.Fill
	for i, q := range copies {
		if q.Err == nil && q.Granted {
			records, fills = append(records, &remote.Query{Ref: wants[i].Record}), append(fills, &remote.Fill{Query: q, Failed: true})
		}
	}
	if len(fills) == 0 {
		return
	}
	f.Store.Read(ctx, f.Patience, records)
	now := mono.Now()
	for i, q := range records {
		record := q.View
		// What is known of the clock of the copy's shard may be ahead by as long as the lease took.
		ends := min(record.Value.Expires, until, leased.Add(f.Life)).Add(-leased.Sub(asked))
		if fill := fills[i]; q.Err == nil && record.Valid(now) && now < ends {
			fill.Payload = remote.Payload{Bytes: record.Value.Bytes, NotFound: record.Value.NotFound, Life: ends.Sub(now), Limit: ends, Details: record.Value.Details}
			fill.Versioned, fill.Version, fill.Failed = f.Versioned, record.Value.Version, false
		}
	}
	f.Store.Fill(fills) // a copy that stays empty costs only speed, and reads report the faults of Redis
}
