package tiered

import (
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// Stats counts a cache's work. Each key read adds one to LocalHits, RedisHits or Misses.
type Stats struct {
	LocalHits, RedisHits, Misses uint64
	Loads, LoadErrors            uint64 // loader calls; not-found is no error
	RefusedFills                 uint64
	Invalidations                uint64 // keys and namespaces written through this cache
	RedisErrors                  uint64 // round trips and writes that failed, or that a breaker skipped

	ExpiredReads  uint64 // served from a stale window
	BehindReads   uint64 // given a version below the floor
	FilteredReads uint64 // misses that the filter of ListKeys answered
	TimedOutWaits uint64 // reads that waited out MaxWait for another instance's load, and then loaded too
	ShedLoads     uint64 // loads that never got a permit under MaxLoads
	DecodeErrors  uint64
	EncodeErrors  uint64 // loaded values that the codec could not carry whole; their callers got them, and Redis did not

	Audits, AuditMismatches uint64

	ReplicaHits uint64 // the RedisHits that a replica answered

	DependencyDrops uint64 // values, found in Redis or just loaded, that a write to a dependency had made old
	ShortDependents uint64 // loaded values that their dependencies made short-lived
}

// ClientStats is a snapshot of one instance.
type ClientStats struct {
	Service    string
	Mode       Mode
	LocalBytes int64 // what local copies and their tables take now
	Vouching   bool
	Flushes    uint64 // times that the bus had to drop every local copy
	Outbox     int    // writes that Redis has not confirmed yet
	Shards     []ShardStats
	Caches     map[string]Stats

	RepairedWrites uint64 // this instance's writes that Redis had lost, or may have, and that it repeated
	Restores       uint64 // times that it found a restore, or another loss too deep to repair, and had every cache cleared
	JournalBytes   int64  // what it holds of its latest writes, to repeat them

	OpenIntents    int    // keys and namespaces whose writes have been announced here, and wait for their commits
	IntentRenewals uint64 // one for each 10 s that an announced commit has lasted

	Leased       bool          // this instance holds its lease, without which a strict cache has no local hits
	StrictWrites uint64        // calls that waited, because they may have covered a value of a strict cache
	StrictWait   time.Duration // how long they waited, in all
	LeaseWaits   uint64        // those of them that had to wait out a lease, or as much of it as their deadline allowed
	// LeaseWaitsFor says for whom: an instance as "host:pid", "doubt" when Redis may have lost a lease, or "not strict" for
	// instances that do not have the cache as Strict. Once it has 32 keys, further instances count as "others".
	LeaseWaitsFor map[string]uint64

	Replicas []ReplicaStats // that Options.Replicas knows of
}

// ShardStats is the health of one Redis primary.
type ShardStats struct {
	Addr        string
	BreakerOpen bool
}

// HotKey is a key and its estimated rate on this instance.
type HotKey[K comparable] struct {
	Key            K
	Tenant         string
	ReadsPerSecond float64
}

// Stats returns the counts since NewCache.
func (c *Cache[K, V]) Stats() Stats {
	n := c.parts.counts
	return Stats{
		LocalHits: c.copies.hits.sum(), RedisHits: n.redisHits.Load(), Misses: n.misses.Load(),
		Loads: n.loads.Load(), LoadErrors: n.loadErrors.Load(), RefusedFills: n.refusedFills.Load(),
		Invalidations: n.invalidations.Load(), RedisErrors: n.redisErrors.Load(),
		ExpiredReads: n.expired.Load(), BehindReads: n.behind.Load(), FilteredReads: n.filtered.Load(),
		ShedLoads: n.shed.Load(), TimedOutWaits: n.timedOutWaits.Load(), DecodeErrors: n.decodeErrors.Load(), EncodeErrors: n.encodeErrors.Load(),
		Audits: n.audits.Load(), AuditMismatches: n.auditMismatches.Load(), ReplicaHits: n.replicaHits.Load(),
		DependencyDrops: n.dependencyDrops.Load(), ShortDependents: n.shortDependents.Load(),
	}
}

// Stats returns this instance's health, and the counts of each cache.
func (c *Client) Stats() ClientStats {
	stats := c.service.stats()
	stats.Mode, stats.LocalBytes, stats.Flushes = c.mode.current(), c.tier.Bytes()+c.sketches.Bytes(), c.flushes.Load()
	stats.Vouching = !c.mode.closed.Load() && c.tier.Vouched(mono.Now())
	stats.Leased = !c.mode.closed.Load() && c.tier.Leased(mono.Now())
	stats.Replicas = replicaStats(c.replicas)
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, cache := range c.caches {
		stats.Caches[name] = cache.Stats()
	}
	return stats
}

// Stats returns the writer's outbox, its repairs, its strict writes and the health of Redis. What concerns reads stays zero, but for
// Mode, which is ModeBypass once it is closed, as a Client's is.
func (w *Writer) Stats() ClientStats {
	stats := w.service.stats()
	if w.ending.begun.Load() {
		stats.Mode = ModeBypass
	}
	return stats
}

func (s *service) stats() ClientStats {
	stats := ClientStats{Service: s.opts.Service, Outbox: s.writes.Deferred(), Caches: map[string]Stats{}}
	repairs := s.writes.Watch.Stats()
	stats.RepairedWrites, stats.Restores, stats.JournalBytes = repairs.Repaired, repairs.Clears, repairs.JournalBytes
	strict := s.writes.StrictStats()
	stats.StrictWrites, stats.StrictWait, stats.LeaseWaits, stats.LeaseWaitsFor = strict.Writes, strict.Waited, strict.WaitedOut, strict.WaitedFor
	stats.OpenIntents, stats.IntentRenewals = s.intents.Open(), s.intents.Renewals()
	breakers := s.link.Breakers()
	for _, addr := range slices.Sorted(maps.Keys(breakers)) {
		stats.Shards = append(stats.Shards, ShardStats{addr, breakers[addr]})
	}
	return stats
}

// HotKeys returns up to n of this instance's most read keys, hottest first. It knows 512 at most.
func (c *Cache[K, V]) HotKeys(n int) []HotKey[K] { return c.copies.hottest(n) }

type counts struct {
	redisHits, misses, expired, behind, filtered atomic.Uint64
	timedOutWaits, replicaHits                   atomic.Uint64
	loads, loadErrors, shed, refusedFills        atomic.Uint64
	invalidations, redisErrors, decodeErrors     atomic.Uint64
	encodeErrors, audits, auditMismatches        atomic.Uint64
	dependencyDrops, shortDependents             atomic.Uint64
}

func (n *counts) addRead(source Source, expired, behind bool) {
	if source == SourceRedis {
		n.redisHits.Add(1)
	} else {
		n.misses.Add(1)
	}
	if expired {
		n.expired.Add(1)
	}
	if behind {
		n.behind.Add(1)
	}
}

func (n *counts) addWrites(writes int, err error) {
	if !errors.Is(err, ErrClosed) {
		n.invalidations.Add(uint64(writes))
	}
	if errors.Is(err, ErrDeferred) || errors.Is(err, ErrDropped) {
		n.redisErrors.Add(1)
	}
}
