// Package way holds the caches that the harness compares, behind one interface.
package way

import (
	"context"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/bench/internal/origin"
	"github.com/nearcache/nearcache/tiered"
)

// Instance is one instance's cache.
type Instance interface {
	// Get returns tiered.ErrNotFound for a row that does not exist.
	Get(ctx context.Context, key string) (origin.Value, error)
	GetMany(ctx context.Context, keys []string) (map[string]origin.Value, error)
	// Warm does what this way can to get ready for keys. Its reads are left out of Counts.
	Warm(ctx context.Context, keys []string) error
	Invalidate(ctx context.Context, change Change) error
	// Counts covers the time since the instance was opened.
	Counts() Counts
	Close()
}

// Change is a commit. A way that cannot invalidate a namespace or a tenant at once goes key by key.
type Change struct {
	Versions map[string]int64
	Tenant   bool // if set, Versions is all of the context's tenant

	// These describe a change to one item of a list. The writer knows the item and the list, but not which page shows it.
	Item      string
	Namespace string   // the list's
	Pages     []string // every key of the namespace
}

// Counts says what an instance has done.
type Counts struct {
	Local, Redis, Misses int64 // reads, by what answered them
	Invalidated          int64 // keys, namespaces and tenants named by writes
	RedisErrors          int64
}

// Plus returns c + times × d.
func (c Counts) Plus(times int64, d Counts) Counts {
	return Counts{
		c.Local + times*d.Local, c.Redis + times*d.Redis, c.Misses + times*d.Misses,
		c.Invalidated + times*d.Invalidated, c.RedisErrors + times*d.RedisErrors,
	}
}

// Tuning is the options that a user may set. Each is the tiered option of the same name.
type Tuning struct {
	LocalBytes                          int64
	MaxStaleness, RedisTimeout          time.Duration
	TTL, NotFoundTTL, LocalTTL, MaxWait time.Duration
	StaleWhileRevalidate                time.Duration
	Admit                               tiered.Admission
	HotReads, MaxLoads, MaxBatch        int
}

// Shape is what a scenario needs of its cache.
type Shape struct {
	Tenants    bool
	Namespaces func(key string) []string // values in namespaces have no version fence
	Items      func(key string) []string // what a page shows, for the way that follows items
	ListKeys   bool
}

// Setup is what opening an instance takes.
type Setup struct {
	Tuning
	Shape
	Service string
	Origin  *origin.Origin
	Logger  *slog.Logger
}

// cacheName is the middle of every key.
const cacheName = "row"

// RedisKey is where every way keeps a key that needs no escaping.
func (s *Setup) RedisKey(tenant, key string) string {
	if tenant != "" {
		return s.Service + ":tenant:" + tenant + ":" + cacheName + ":" + key
	}
	return s.Service + ":" + cacheName + ":" + key
}

// Way is one way to cache.
type Way struct {
	Name, Title string
	Promise     func(Tuning) origin.Promise
	// Open returns an instance that is ready to serve. rdb stays the caller's.
	Open func(ctx context.Context, rdb *redis.Client, setup Setup) (Instance, error)
}

// The ways that the harness compares.
var (
	Plain = Way{
		Name: "plain", Title: "cache-aside", Open: openPlain,
		Promise: func(Tuning) origin.Promise { return origin.Promise{} },
	}
	NoLocal = Way{
		Name: "no-local", Title: "nearcache, no local",
		Promise: func(Tuning) origin.Promise { return origin.Promise{Made: true} },
		Open: func(ctx context.Context, rdb *redis.Client, setup Setup) (Instance, error) {
			setup.Admit = tiered.AdmitNone
			return openNear(ctx, rdb, setup)
		},
	}
	Near = Way{
		Name: "nearcache", Title: "nearcache", Open: openNear,
		Promise: func(t Tuning) origin.Promise {
			if t.Admit == tiered.AdmitNone {
				return origin.Promise{Made: true}
			}
			return origin.Promise{Made: true, Bound: t.MaxStaleness}
		},
	}
	// DependsOn is Near, but for a change to a list: it invalidates the item, where Near bumps the list's namespace.
	DependsOn = Way{Name: "depends-on", Title: "nearcache, DependsOn", Promise: Near.Promise, Open: openFollowing}
	// All is the ways that suit any scenario.
	All = []Way{Plain, NoLocal, Near}
)
