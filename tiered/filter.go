package tiered

import (
	"context"
	"encoding/binary"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/bits-and-blooms/bloom/v3"

	"github.com/nearcache/nearcache/internal/mono"
	"github.com/nearcache/nearcache/internal/tasks"
	"github.com/nearcache/nearcache/local"
	"github.com/nearcache/nearcache/remote"
)

const (
	falsePositives = 0.002
	// maxRecent bounds the writes remembered for the next scan.
	maxRecent = 1 << 20
	// filteredHolds is how many FenceTTLs a tombstone lasts in a cache with a filter. A new instance has not heard
	// the writes of the last FenceTTL, and its scan of a replica may miss them; their tombstones keep the filter
	// from being asked until a second scan, one FenceTTL later, has had another to finish in.
	filteredHolds = 3
	// Scans take at most a tenth of the time.
	scanRest    = 9
	minScanRest = 250 * time.Millisecond
	// A time from Redis may read early, by a round trip.
	clockError = 100 * time.Millisecond
)

// filter knows which keys cannot exist. It holds marks, which is all that the bus says of a write.
type filter struct {
	tier  *local.Tier
	cache local.Mark
	fence time.Duration
	lag   time.Duration
	// margin is how much further than now the bus must vouch. Under AdmitNone, a write that has not been heard must
	// still have its tombstone.
	margin time.Duration
	stale  chan struct{} // asks for a scan

	mu       sync.RWMutex // guards what follows
	bloom    *bloom.BloomFilter
	ticket   local.Ticket // from before the scan
	expires  mono.Raw
	room     int // how many more keys it can take
	scanning bool
	// Every write to the cache since heardSince, or else for at least FenceTTL, is in these two.
	recent, older []local.Mark
	turnedAt      mono.Raw
	heardSince    mono.Raw
}

func (c *Cache[K, V]) startFilter() *filter {
	now := mono.Now().Raw()
	f := &filter{
		tier: c.client.tier, cache: c.keys.cacheMark, fence: c.opts.FenceTTL, lag: c.opts.ReplicaLag,
		stale: make(chan struct{}, 1), turnedAt: now, heardSince: now,
	}
	if c.opts.Admit == AdmitNone {
		f.margin = max(0, c.client.service.opts.MaxStaleness-(filteredHolds-1)*f.fence)
	}
	c.client.filters.add(f)
	c.client.tasks.Go(func(ctx context.Context) { c.maintain(ctx, f) })
	return f
}

func markBytes(m local.Mark) []byte { return binary.BigEndian.AppendUint64(nil, uint64(m)) }

// finishFiltered answers a read that the filter excludes.
func (c *Cache[K, V]) finishFiltered(r *read[K, V]) {
	c.counts.filtered.Add(1)
	r.finish(Entry[V]{}, ErrNotFound)
	if r.admitted {
		// The filter is only as fresh as the bus, so age the ticket until the copy too needs vouching.
		r.ticket.At -= c.client.service.opts.MaxStaleness
		c.keep(r, r.entry.Value, &remote.Slot{NotFound: true, Expires: mono.Now().Raw() + c.opts.NotFoundTTL})
	}
}

// excludes reports whether the key is known not to exist. bumpedAt is from Redis, which the bus may be behind.
func (f *filter) excludes(key local.Mark, groups []local.Mark, bumpedAt mono.Raw) bool {
	now := mono.Now().Raw()
	if !f.tier.Vouched(now + f.margin) {
		return false
	}
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.bloom == nil || now >= f.expires {
		return false
	}
	if !f.tier.Valid(f.ticket, groups...) || within(bumpedAt, f.lag+clockError, f.ticket.At) { // a broken chain, Clear or Bump
		f.askForScan()
		return false
	}
	return !f.bloom.Test(markBytes(key))
}

func (f *filter) askForScan() {
	select {
	case f.stale <- struct{}{}:
	default:
	}
}

func (f *filter) wrote(m local.Mark) {
	if !m.KeyOf(f.cache) {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.bloom != nil && !f.bloom.TestAndAdd(markBytes(m)) {
		if f.room--; f.room == 0 {
			f.askForScan()
		}
	}
	if now := mono.Now().Raw(); len(f.recent) >= maxRecent {
		f.recent, f.older, f.turnedAt, f.heardSince = nil, nil, now, now
	} else if !f.scanning && now-f.turnedAt >= f.fence {
		f.recent, f.older, f.turnedAt = nil, f.recent, now
	}
	f.recent = append(f.recent, m)
}

func (c *Cache[K, V]) maintain(ctx context.Context, f *filter) {
	for failures := 0; c.client.listener.Sync(ctx) == nil; {
		began := mono.Now().Raw()
		next, err := c.scan(ctx, f)
		rest := max(scanRest*(mono.Now().Raw()-began), minScanRest)
		if err == nil {
			failures = 0
		} else if ctx.Err() == nil {
			c.client.log.warn("ListKeys failed; it will run again", c.keys.subject(), err)
			failures = min(failures+1, 8)
			next, rest = 0, max(rest, minScanRest<<failures)
		}
		if !tasks.Sleep(ctx, min(rest, c.opts.ListKeysEvery)) {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(next - mono.Now().Raw()):
		case <-f.stale:
			// Every instance is asked at the same moment.
			tasks.Sleep(ctx, rand.N(rest))
		}
	}
}

// scan replaces the filter, and returns when to do so again.
func (c *Cache[K, V]) scan(ctx context.Context, f *filter) (next mono.Raw, err error) {
	f.mu.Lock()
	f.scanning = true
	select {
	case <-f.stale:
	default:
	}
	ticket := f.tier.Ticket(mono.Now().Raw())
	heardSince := max(f.heardSince, f.tier.LastDrop(local.Everything))
	f.mu.Unlock()

	// Bump and Clear leave no tombstones, so only ReplicaLag says how long a replica may miss what they stand for.
	blindAt := f.tier.LastDrop(f.cache)
	if c.opts.Namespaces != nil {
		blindAt = f.tier.LastGroupDrop()
	}
	early := within(max(heardSince, blindAt), f.fence, ticket.At)
	marks, err := c.listMarks(withLoad(ctx, &load{slots: newSlots(1), primary: early, lent: make(chan struct{}, 1)}))
	room := len(marks)/4 + 1024
	built := bloom.NewWithEstimates(uint(len(marks)+room), falsePositives)
	for _, m := range marks {
		built.Add(markBytes(m))
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.scanning = false; err != nil {
		return 0, err
	}
	for _, written := range [][]local.Mark{f.older, f.recent} {
		for _, m := range written {
			if !built.TestAndAdd(markBytes(m)) {
				room--
			}
		}
	}
	heardSince = max(heardSince, f.heardSince)
	f.bloom, f.ticket, f.room, f.expires = built, ticket, room, ticket.At+longest
	next = ticket.At + c.opts.ListKeysEvery*9/10 + rand.N(c.opts.ListKeysEvery/5)
	if within(heardSince, f.fence, ticket.At) {
		f.expires = ticket.At + (filteredHolds-1)*f.fence
	}
	if settled := max(heardSince, blindAt) + f.fence; ticket.At < settled {
		next = min(next, settled+rand.N(f.fence/4+1))
	}
	if within(blindAt, c.opts.ReplicaLag, ticket.At) {
		f.expires = min(f.expires, blindAt+c.opts.ReplicaLag)
		next = min(next, f.expires)
	}
	if room <= 0 {
		c.client.log.log(slog.LevelWarn, "far more keys are written than ListKeys yields, so its filter stops fewer reads", c.keys.subject())
	}
	return next, nil
}

func (c *Cache[K, V]) listMarks(ctx context.Context) ([]local.Mark, error) {
	var marks []local.Mark
	failure := make(chan error, 1)
	go guard(func() error {
		for key, err := range c.opts.ListKeys(ctx) {
			if err != nil {
				return err
			}
			redisKey, err := c.keys.redisKey("", key)
			if err != nil || ctx.Err() != nil {
				return err
			}
			marks = append(marks, local.KeyMark(c.keys.cacheMark, redisKey))
		}
		return nil
	}, func(err error) { failure <- err })
	if err := <-failure; err != nil {
		return nil, err
	}
	return marks, ctx.Err()
}
