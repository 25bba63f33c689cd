package tiered

import (
	"github.com/nearcache/nearcache/internal/mono"
	"github.com/nearcache/nearcache/remote"
)

// needsPrimary reports whether a write may be too recent for a replica. Without Redis it goes by what this instance
// has heard.
func (c *Cache[K, V]) needsPrimary(f *flight[K, V], now mono.Raw) bool {
	r, fence := &f.read, c.opts.FenceTTL
	return r.short || r.deferred || r.floor.Set || within(r.WroteAt, fence, now) || within(r.BumpedAt, fence, now) ||
		r.offline && within(c.client.tier.LastDrop(f.marks...), fence, now)
}

// lagLimit is when a load's value must expire because it may predate a write that left no floor; or zero.
func (c *Cache[K, V]) lagLimit(f *flight[K, V]) (limit mono.Raw) {
	r := &f.read
	writes := [...]mono.Raw{r.BlindAt, r.BumpedAt, 0}
	if c.opts.Version == nil {
		writes[0] = r.WroteAt
	}
	if r.offline {
		writes[2] = c.client.tier.LastDrop(f.marks...)
	}
	for _, wroteAt := range writes {
		// The earliest end wins: what was loaded may predate that write, which the replica has by then. Redis
		// remembers only the last of each kind.
		if end := wroteAt + c.opts.ReplicaLag; within(wroteAt, c.opts.ReplicaLag, f.job.created) && c.opts.ReplicaLag > 0 && (limit == 0 || end < limit) {
			limit = end
		}
	}
	return limit
}

// prepare gives a flight its result, and works out what to tell Redis.
func (c *Cache[K, V]) prepare(f *flight[K, V], result loaded[V]) {
	if f.err = result.err; f.err != nil {
		f.Failed = true
		if f.read.stale != nil {
			f.Rest = c.opts.MaxWait
		}
		return
	}
	f.value, f.Value, f.Version = result.value, result.Value, result.version
	f.Versioned = c.opts.Version != nil
	f.EndBy(f.lagEnds)
	// The floor that the load began under decides, since it may have ended before the fill reaches Redis.
	floor := f.read.floor
	f.behind.Store(c.below(floor, f))
	if mayJustExist := f.NotFound && f.Versioned && floor.Set && !floor.Deleted; mayJustExist || f.behind.Load() {
		f.Life = 0
	}
	if f.Life < shortest {
		f.Bytes = ""
	}
}

// fill ends a job's leases, and keeps locally what may be kept.
func (c *Cache[K, V]) fill(j *job[K, V]) {
	var fills []*remote.Fill
	for _, f := range j.flights {
		if !f.read.offline {
			fills = append(fills, &f.Fill)
		}
	}
	if len(fills) > 0 {
		c.client.service.store.Fill(fills)
	}
	var failure error
	for _, f := range j.flights {
		if f.Err != nil {
			failure = f.Err
		}
		switch {
		case f.Failed:
		case f.Verdict == remote.Stored:
			if f.admit.Load() {
				c.keepLoaded(f, f.Expires)
			}
		case f.Verdict == remote.Behind:
			f.behind.Store(true)
			fallthrough
		case f.Verdict == remote.Refused:
			c.counts.refusedFills.Add(1)
		case f.read.offline || f.Err != nil:
			c.keepUnfilled(f)
		}
	}
	if failure != nil && !c.client.closed.Load() {
		c.redisFailed(failure)
	}
}

// keepUnfilled keeps a value that Redis never saw, hot or not, to shield the origin. Nobody can vouch for it, so it
// lives MaxStaleness from its ticket.
func (c *Cache[K, V]) keepUnfilled(f *flight[K, V]) {
	if f.Life < shortest {
		return
	}
	expires := min(f.read.ticket.At+c.client.service.opts.MaxStaleness, f.job.loadedAt+f.Life)
	if f.Limit != 0 {
		expires = min(expires, f.Limit)
	}
	c.keepLoaded(f, expires)
}

func (c *Cache[K, V]) keepLoaded(f *flight[K, V], expires mono.Raw) {
	c.keep(&f.read, f.value, &remote.Slot{NotFound: f.NotFound, Version: f.Version, Bytes: f.Bytes, Expires: expires})
}
