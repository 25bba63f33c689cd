// Package metrics says what is measured, so that the Prometheus and OpenTelemetry modules report the same. Only an
// exporter needs it. It is part of the root module, so it lists what that release of the library counts.
package metrics

import (
	"time"

	"github.com/nearcache/nearcache/tiered"
)

// Metric is a counter or a gauge. Each module spells its name in its own way.
type Metric struct {
	Name    string
	Help    string
	Gauge   bool
	Bytes   bool
	Seconds bool // its values are nanoseconds, to be reported as seconds
	Labels  []string
	Read    func(*Snapshot, Emit)
}

// Float is a value of m in its unit.
func (m Metric) Float(value uint64) float64 {
	if m.Seconds {
		return time.Duration(value).Seconds()
	}
	return float64(value)
}

// Emit takes one series, with a value for each of the metric's Labels.
type Emit func(value uint64, labels ...string)

// CacheLabel is the label that names a cache.
const CacheLabel = "cache"

// All lists every counter and gauge.
var All = []Metric{
	{
		Name: "reads", Help: "Keys read, by the tier that had them: local, redis or miss.", Labels: []string{CacheLabel, "tier"},
		Read: func(s *Snapshot, emit Emit) {
			for name, cache := range s.Caches {
				emit(cache.LocalHits, Text(name), "local")
				emit(cache.RedisHits, Text(name), "redis")
				emit(cache.Misses, Text(name), "miss")
			}
		},
	},
	perCache("replica_hits", "Hits in Redis that a replica answered.", func(s tiered.Stats) uint64 { return s.ReplicaHits }),
	perCache("loads", "Loader calls.", func(s tiered.Stats) uint64 { return s.Loads }),
	perCache("load_errors", "Loader calls that failed. Not-found is no failure.", func(s tiered.Stats) uint64 { return s.LoadErrors }),
	perCache("shed_loads", "Loads that never got a permit under MaxLoads.", func(s tiered.Stats) uint64 { return s.ShedLoads }),
	perCache("refused_fills", "Loaded values that a write or the floor kept out of Redis.", func(s tiered.Stats) uint64 { return s.RefusedFills }),
	perCache("expired_reads", "Reads served from a stale window.", func(s tiered.Stats) uint64 { return s.ExpiredReads }),
	perCache("behind_reads", "Reads given a version below the floor.", func(s tiered.Stats) uint64 { return s.BehindReads }),
	perCache("filtered_reads", "Misses that the filter of ListKeys answered.", func(s tiered.Stats) uint64 { return s.FilteredReads }),
	perCache("timed_out_waits", "Reads that waited out MaxWait for another instance's load, and then loaded too.", func(s tiered.Stats) uint64 { return s.TimedOutWaits }),
	perCache("encode_errors", "Loaded values that the codec could not carry, and that were returned uncached.", func(s tiered.Stats) uint64 { return s.EncodeErrors }),
	perCache("decode_errors", "Records that could not be decoded.", func(s tiered.Stats) uint64 { return s.DecodeErrors }),
	perCache("redis_errors", "Round trips and writes that failed, or that a breaker skipped.", func(s tiered.Stats) uint64 { return s.RedisErrors }),
	perCache("invalidations", "Keys and namespaces written.", func(s tiered.Stats) uint64 { return s.Invalidations }),
	perCache("dependency_drops", "Values that a write to a dependency had made old.", func(s tiered.Stats) uint64 { return s.DependencyDrops }),
	perCache("short_dependents", "Loaded values that their dependencies made short-lived.", func(s tiered.Stats) uint64 { return s.ShortDependents }),
	perCache("audits", "Hits that were loaded again and compared.", func(s tiered.Stats) uint64 { return s.Audits }),
	perCache("audit_mismatches", "Cached values that differ from the origin's for good.", func(s tiered.Stats) uint64 { return s.AuditMismatches }),
	{
		Name: "local", Help: "Heap that local copies and their tables take.", Gauge: true, Bytes: true,
		Read: func(s *Snapshot, emit Emit) { emit(uint64(s.LocalBytes)) },
	},
	{
		Name: "breaker_open", Help: "1 while reads skip a Redis primary.", Gauge: true, Labels: []string{"shard"},
		Read: func(s *Snapshot, emit Emit) {
			for _, shard := range s.Shards {
				emit(bit(shard.BreakerOpen), Text(shard.Addr))
			}
		},
	},
	{
		Name: "replica_in_use", Help: "1 while reads go to a Redis replica; 0 while it is down, slow or behind.", Gauge: true, Labels: []string{"replica"},
		Read: func(s *Snapshot, emit Emit) {
			for _, replica := range s.Replicas {
				emit(bit(replica.InUse), Text(replica.Addr))
			}
		},
	},
	{
		Name: "outbox_depth", Help: "Writes that Redis has not confirmed yet.", Gauge: true,
		Read: func(s *Snapshot, emit Emit) { emit(uint64(s.Outbox)) },
	},
	{
		Name: "bus_vouching", Help: "1 while the bus vouches for local copies.", Gauge: true,
		Read: func(s *Snapshot, emit Emit) { emit(bit(s.Vouching)) },
	},
	{
		Name: "mode", Help: "1 for the mode that the instance is in.", Gauge: true, Labels: []string{"mode"},
		Read: func(s *Snapshot, emit Emit) {
			for _, mode := range []tiered.Mode{tiered.ModeNormal, tiered.ModeNoLocal, tiered.ModeBypass} {
				emit(bit(s.Mode == mode), mode.String())
			}
		},
	},
	{
		Name: "flushes", Help: "Times that the bus had to drop every local copy.",
		Read: func(s *Snapshot, emit Emit) { emit(s.Flushes) },
	},
	{
		Name: "repaired_writes", Help: "Writes that Redis had lost, or may have, and that were repeated.",
		Read: func(s *Snapshot, emit Emit) { emit(s.RepairedWrites) },
	},
	{
		Name: "restores", Help: "Times that Redis had lost too much to repair, and every cache was cleared.",
		Read: func(s *Snapshot, emit Emit) { emit(s.Restores) },
	},
	{
		Name: "journal", Help: "Heap that the latest writes take, which a failover may need repeated.", Gauge: true, Bytes: true,
		Read: func(s *Snapshot, emit Emit) { emit(uint64(s.JournalBytes)) },
	},
	{
		Name: "open_intents", Help: "Keys and namespaces whose announced writes wait for their commits.", Gauge: true,
		Read: func(s *Snapshot, emit Emit) { emit(uint64(s.OpenIntents)) },
	},
	{
		Name: "intent_renewals", Help: "Renewals of announcements, one for each 10 s that a commit has lasted.",
		Read: func(s *Snapshot, emit Emit) { emit(s.IntentRenewals) },
	},
	{
		Name: "strict_lease_held", Help: "1 while the instance holds the lease that its strict caches need for local hits.", Gauge: true,
		Read: func(s *Snapshot, emit Emit) { emit(bit(s.Leased)) },
	},
	{
		Name: "strict_writes", Help: "Calls that waited, because they may have covered a strict value.",
		Read: func(s *Snapshot, emit Emit) { emit(s.StrictWrites) },
	},
	{
		Name: "strict_wait", Help: "Time that those calls waited.", Seconds: true,
		Read: func(s *Snapshot, emit Emit) { emit(uint64(s.StrictWait)) },
	},
	{
		Name: "strict_lease_waits", Help: "Leases that strict writes had to wait out, by their holder.", Labels: []string{"holder"},
		Read: func(s *Snapshot, emit Emit) {
			const doubt = "doubt" // always there, so that a panel of a healthy service shows zero
			emit(s.LeaseWaitsFor[doubt], doubt)
			for holder, waits := range s.LeaseWaitsFor {
				if holder != doubt {
					emit(waits, Text(holder))
				}
			}
		},
	},
	{
		Name: "deferred_writes", Help: "Calls that returned ErrDeferred.",
		Read: func(s *Snapshot, emit Emit) { emit(s.deferred) },
	},
	{
		Name: "dropped_writes", Help: "Calls that returned ErrDropped.",
		Read: func(s *Snapshot, emit Emit) { emit(s.dropped) },
	},
}

func perCache(name, help string, count func(tiered.Stats) uint64) Metric {
	return Metric{Name: name, Help: help, Labels: []string{CacheLabel}, Read: func(s *Snapshot, emit Emit) {
		for name, cache := range s.Caches {
			emit(count(cache), Text(name))
		}
	}}
}

func bit(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

// Histogram is a distribution of seconds.
type Histogram struct{ Name, Help string }

// Durations holds a histogram, by cache, for each kind of operation.
var Durations = map[tiered.OperationKind]Histogram{
	tiered.OperationRead:  {"redis_read_duration", "Round trips for records or their leases."},
	tiered.OperationLoad:  {"load_duration", "Loader calls, without the wait for a permit."},
	tiered.OperationWrite: {"write_duration", "Calls that invalidate."},
}

// Propagation is fed by Hooks.Heard.
var Propagation = Histogram{"propagation_delay", "Time from Redis publishing another instance's write until this one heard it."}

// Buckets reach from a round trip on loopback to the default LoadTimeout.
var Buckets = []float64{.00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10}
