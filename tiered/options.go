package tiered

import (
	"context"
	"iter"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/reads/admission"
)

// Options configures what the caches of one service instance share.
type Options struct {
	// Service prefixes every key and names the bus. Required.
	Service string
	// Tenant reads the tenant from a context. When set, every cache must state its Scope. The values that it reads stay
	// as they were for the loader, even if a framework reuses the context; the loader can also ask TenantOf.
	Tenant func(context.Context) string
	// LoadContext makes a loader's context from the caller's, before the call returns, for any load that may be shared,
	// cached or outlive the call. It takes out a transaction, or copies a framework's pooled context.
	LoadContext func(context.Context) context.Context
	// LocalBytes bounds the heap that all local copies take together. Default 64 MiB.
	LocalBytes int64
	// MaxStaleness bounds how long after an invalidation another instance may serve the old value. Default 1 s.
	MaxStaleness time.Duration
	// RedisTimeout is how long Redis may be silent before a read goes to the loader. Default 100 ms.
	RedisTimeout time.Duration
	// Replicas leads to Redis's replicas, which then answer most of the hits that the local tier misses, under the same
	// promise; AdmitNone never reads them. It is a client or a Ring of one server's replicas, a Sentinel client with
	// ReplicaOnly, or a Cluster client with ReadOnly. It stays the caller's to close. Default none.
	Replicas redis.UniversalClient
	// Logger gets changes of state and faults that no caller sees, rate-limited. Default slog.Default().
	Logger *slog.Logger
}

// Scope says whose data a cache holds. It may be left out only while Options.Tenant is nil.
type Scope int

const (
	ScopeGlobal Scope = iota + 1 // the same for everyone, like the lookup that finds the tenant
	ScopeTenant                  // needs Options.Tenant; a call without a tenant gets ErrNoTenant
)

// Admission says which keys get a local copy.
type Admission int

const (
	AdmitHot  Admission = iota // every key for 5 s, and popular ones for LocalTTL; sampling decides when room is short
	AdmitAll                   // every key for LocalTTL, within LocalBytes
	AdmitNone                  // none: each read asks Redis, so every instance sees a write at once
)

// CacheOptions configures one kind of cached value. Only Name is required.
type CacheOptions[K comparable, V any] struct {
	// Name is unique within a Client, and part of every key.
	Name string

	// Load reads one value from the origin. Its context keeps the caller's values but not its cancellation.
	// Its key is a copy, also of what the key points to, since the load may outlive the call.
	Load func(ctx context.Context, key K) (V, error)
	// LoadMany reads several; a key left out of the result is not found. Either loader stands in for the other.
	// If the origin ignores case, Key must too: a row that comes back as "DEF" for "def" is an error.
	LoadMany func(ctx context.Context, keys []K) (map[K]V, error)
	// IsNotFound says which loader errors mean "no such key". Default: ErrNotFound and sql.ErrNoRows.
	// A read's error then matches ErrNotFound under errors.Is, and every sentinel that this accepts.
	IsNotFound func(error) bool
	// Version reads a value's row version, which grows with each write. It turns the version fence on.
	Version func(V) int64
	// Key spells a key for Redis, distinctly for distinct keys. Strings, integers, bools, TextMarshalers,
	// and structs and arrays of those (unexported fields too) need none. A time.Time does, since its zone may or may
	// not matter.
	Key func(K) string
	// Namespaces names the groups that a key belongs to; Bump invalidates a whole group.
	Namespaces func(K) []string
	// DependsOn names what a value shows besides what its loader read through a cache, such as the rows of a search page. A
	// write that covers any dependency drops the value. With it, Set only invalidates. Over 1,000 keys make a value short-lived.
	DependsOn func(K, V) []Ref
	// Scope keeps tenants apart.
	Scope Scope
	// ListKeys yields every key that exists. It feeds a Bloom filter that answers ErrNotFound without a load.
	ListKeys func(ctx context.Context) iter.Seq2[K, error]
	// ListKeysEvery is about how often ListKeys runs again. Default 10 min.
	ListKeysEvery time.Duration

	// Schema keeps old and new code from reading each other's values. A loaded value carries a fingerprint of V's and K's
	// fields, so raise it only for a change that those do not show, such as a price in another unit. What is Set in a
	// cache with no loader carries Schema alone, and so outlasts a change of type.
	Schema int
	// Codec defaults to encoding/json. NewCache refuses a type with a field that JSON never carries. With any codec, a
	// value that decodes to something else is returned as it was loaded, logged, and kept out of Redis.
	Codec Codec
	// Omit names the fields, as "Type.field", that the cache may lose. They always come back zero.
	Omit []string
	// Shared says that callers never change a value, so a read need not copy it. Without it each caller owns what it
	// gets: whatever a slice, a map, a pointer or an interface leads to is copied for each read.
	Shared bool
	// Clone replaces that copy.
	Clone func(V) V
	// Cost is the heap that a value holds, in bytes, in place of measuring it.
	Cost func(V) int64
	// MaxValueBytes bounds an encoded value; a larger one is returned but not cached. Default 8 MiB; at most 64 MiB.
	MaxValueBytes int

	// TTL is a value's life in Redis. Default 1 min. Nothing is stored without an expiry.
	TTL time.Duration
	// TTLFor chooses the TTL from the value; zero means TTL, negative means do not cache. Its result is never exceeded.
	TTLFor func(K, V) time.Duration
	// Jitter spreads TTL by this fraction either way. Default 0.1; negative turns it off.
	Jitter float64
	// NotFoundTTL is the life of a not-found marker. Default 5 s; negative turns it off.
	NotFoundTTL time.Duration
	// FenceTTL is how long an invalidation keeps older versions out. It must outlast replica lag. Default 10 s.
	FenceTTL time.Duration
	// ReplicaLag is how far behind a replica that loaders read may be. It guards writes that carry no version, such as
	// Delete and Bump: what is loaded within this long of one expires when that time is up. By default such a value
	// expires MaxStaleness after the write, and its successor FenceTTL after it, unless the loader heeds NeedsPrimary.
	// Negative says that loaders read the primary, which saves those two loads.
	ReplicaLag time.Duration
	// StaleWhileRevalidate serves a value this long past its TTL while one load replaces it. Default off.
	StaleWhileRevalidate time.Duration
	// StaleIfError serves a value this long past its TTL when the load fails or outlasts MaxWait. Default off.
	StaleIfError time.Duration

	// Strict says that once a write has returned nil, no instance serves the old value. Hits stay local, and writes wait until
	// every instance has acknowledged them: up to a second for one that is silent, or in a service's first second. At its
	// deadline a write returns ErrDeferred. A strict value's dependencies must be strict too, or it is not cached.
	Strict bool
	// MaxStaleness is a longer bound than the client's, for a cache that would rather be old than absent: its local copies go on
	// being served for this long without Redis. They also live at least this long from a key's first read, within their TTL,
	// unless LocalTTL is shorter.
	MaxStaleness time.Duration

	// LocalTTL is the longest life of a local copy. Default 30 s. Under AdmitHot, the copy from a key's first read ends
	// after 5 s unless it has had a hit.
	LocalTTL time.Duration
	// Admit defaults to AdmitHot.
	Admit Admission
	// HotReads is how many reads on this instance, within about 5 s or a LocalTTL that is set, make a key hot. Hot keys are
	// reloaded early and use Copies. Default 4. If it is set, AdmitHot gives no other key a local copy.
	HotReads int
	// Copies spreads the Redis reads of each hot key over this many key copies, up to 64, on different shards. It is for
	// a few very hot keys that cannot be held locally: every write of the cache also writes each copy. Default none.
	Copies int

	// LoadTimeout bounds one load, its wait under MaxLoads included. Default 10 s.
	LoadTimeout time.Duration
	// MaxWait is how long a read waits for another instance's load, or for a lagging origin. After that one more instance takes the
	// load up, and then one each time that the wait has doubled. Default 500 ms.
	MaxWait time.Duration
	// MaxLoads caps this cache's concurrent loader calls on this instance. Default 64.
	MaxLoads int
	// MaxBatch bounds the keys in one LoadMany call. Default 500.
	MaxBatch int

	// AuditRate is the fraction of hits to load again in the background and compare, ten a second at most, to find
	// writes that nobody invalidates. Default off.
	AuditRate float64

	admission admission.Rule // set by complete, which alone knows which options were left out
}
