package debugpage

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"

	"github.com/nearcache/nearcache/tiered"
)

// report is all that the page shows. Its JSON names are public.
type report struct {
	Service    string        `json:"service"`
	Healthy    bool          `json:"healthy"`
	Mode       string        `json:"mode"`
	Vouching   bool          `json:"vouching"`
	Outbox     int           `json:"outbox"`
	Flushes    uint64        `json:"flushes"`
	Repaired   uint64        `json:"repaired_writes"`
	Restores   uint64        `json:"restores"`
	LocalBytes int64         `json:"local_bytes"`
	Shards     []shardReport `json:"shards"`
	Caches     []cacheReport `json:"caches"`
	Key        *keyReport    `json:"key,omitempty"`
}

type shardReport struct {
	Addr        string `json:"addr"`
	BreakerOpen bool   `json:"breaker_open"`
}

type cacheReport struct {
	Name    string            `json:"name"`
	Reads   uint64            `json:"reads"`
	Tiers   []tierReport      `json:"tiers"`
	Counts  map[string]uint64 `json:"counts"`
	HotKeys []hotKey          `json:"hot_keys"`
}

type tierReport struct {
	Tier  string  `json:"tier"`
	Reads uint64  `json:"reads"`
	Share float64 `json:"share"`
}

type hotKey struct {
	Key            string  `json:"key"`
	Tenant         string  `json:"tenant,omitempty"`
	ReadsPerSecond float64 `json:"reads_per_second"`
}

type keyName struct {
	Cache  string `json:"cache"`
	Tenant string `json:"tenant,omitempty"`
	Key    string `json:"key"`
}

type keyReport struct {
	keyName
	Error    string       `json:"error,omitempty"` // with a RedisKey, it means that only Local and Deferred are known
	RedisKey string       `json:"redis_key,omitempty"`
	Local    *copyReport  `json:"local"`
	Redis    *copyReport  `json:"redis"`
	Floor    *floorReport `json:"floor"`
	Leased   bool         `json:"leased"`
	Deferred bool         `json:"deferred"`

	Announced    bool               `json:"announced"`
	Dependencies []dependencyReport `json:"dependencies,omitempty"` // those that have changed come first
}

type dependencyReport struct {
	RedisKey string `json:"redis_key"`
	Changed  bool   `json:"changed"`
}

type copyReport struct {
	Version   int64   `json:"version"`
	NotFound  bool    `json:"not_found"`
	Bytes     int64   `json:"bytes"`
	ExpiresIn float64 `json:"expires_in_seconds"`
}

type floorReport struct {
	Version   int64   `json:"version"`
	Deleted   bool    `json:"deleted"`
	ExpiresIn float64 `json:"expires_in_seconds"`
}

// newReport also returns the HTTP status. A sick cache is still a page served, so that it passes for no probe.
func newReport(ctx context.Context, client *tiered.Client, q query) (r report, status int) {
	stats := client.Stats()
	r = report{
		Service: stats.Service, Healthy: stats.Vouching && stats.Outbox == 0 && stats.Mode == tiered.ModeNormal,
		Mode: stats.Mode.String(), Vouching: stats.Vouching, Outbox: stats.Outbox, Flushes: stats.Flushes,
		Repaired: stats.RepairedWrites, Restores: stats.Restores,
		LocalBytes: stats.LocalBytes, Shards: []shardReport{}, Caches: []cacheReport{},
	}
	for _, shard := range stats.Shards {
		r.Shards = append(r.Shards, shardReport{shard.Addr, shard.BreakerOpen})
		r.Healthy = r.Healthy && !shard.BreakerOpen
	}
	for _, name := range slices.Sorted(maps.Keys(stats.Caches)) {
		r.Caches = append(r.Caches, newCacheReport(name, stats.Caches[name], client.HotKeys(name, q.top)))
	}
	if q.key == nil {
		return r, http.StatusOK
	}
	info, err := client.Inspect(ctx, q.key.Cache, q.key.Tenant, q.key.Key)
	r.Key = newKeyReport(*q.key, info, err)
	if _, known := stats.Caches[q.key.Cache]; !known {
		return r, http.StatusNotFound
	}
	if errors.Is(err, tiered.ErrNoTenant) {
		r.Key.Error = "this cache is tenant-scoped: give a tenant"
		return r, http.StatusBadRequest
	}
	return r, http.StatusOK
}

func newCacheReport(name string, s tiered.Stats, hot []tiered.HotKey[string]) cacheReport {
	c := cacheReport{Name: name, Reads: s.LocalHits + s.RedisHits + s.Misses, HotKeys: []hotKey{}, Counts: map[string]uint64{
		"loads": s.Loads, "load_errors": s.LoadErrors, "shed_loads": s.ShedLoads, "refused_fills": s.RefusedFills,
		"invalidations": s.Invalidations, "redis_errors": s.RedisErrors, "decode_errors": s.DecodeErrors,
		"expired_reads": s.ExpiredReads, "behind_reads": s.BehindReads, "filtered_reads": s.FilteredReads, "replica_hits": s.ReplicaHits,
		"audits": s.Audits, "audit_mismatches": s.AuditMismatches, "encode_errors": s.EncodeErrors, "timed_out_waits": s.TimedOutWaits,
		"dependency_drops": s.DependencyDrops, "short_dependents": s.ShortDependents,
	}}
	tier := func(name string, reads uint64) tierReport {
		return tierReport{name, reads, float64(reads) / float64(max(c.Reads, 1))}
	}
	c.Tiers = []tierReport{tier("local", s.LocalHits), tier("redis", s.RedisHits), tier("miss", s.Misses)}
	for _, h := range hot {
		c.HotKeys = append(c.HotKeys, hotKey{h.Key, h.Tenant, h.ReadsPerSecond})
	}
	return c
}

func newKeyReport(name keyName, info tiered.KeyInfo, err error) *keyReport {
	k := &keyReport{
		keyName: name, RedisKey: info.RedisKey, Local: newCopyReport(info.Local), Redis: newCopyReport(info.Redis),
		Leased: info.Leased, Deferred: info.Deferred, Announced: info.Announced,
	}
	for _, changed := range []bool{true, false} {
		for _, d := range info.Dependencies() {
			if d.Changed == changed {
				k.Dependencies = append(k.Dependencies, dependencyReport(d))
			}
		}
	}
	if info.FloorLeft > 0 {
		k.Floor = &floorReport{info.Floor, info.Deleted, info.FloorLeft.Seconds()}
	}
	if err != nil {
		k.Error = err.Error()
	}
	return k
}

func newCopyReport(info *tiered.CopyInfo) *copyReport {
	if info == nil {
		return nil
	}
	return &copyReport{info.Version, info.NotFound, info.Bytes, info.ExpiresIn.Seconds()}
}
