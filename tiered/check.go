package tiered

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/reads/admission"
)

const (
	// Redis counts in milliseconds, and deadlines must not overflow.
	shortest = time.Millisecond
	longest  = 10 * 365 * 24 * time.Hour

	defaultFenceTTL = 10 * time.Second
)

// checker fills in defaults, and remembers the first bad option.
type checker struct{ err error }

func (c *checker) require(ok bool, problem string) {
	if !ok && c.err == nil {
		c.err = errors.New(problem)
	}
}

func (c *checker) duration(name string, d *time.Duration, fallback time.Duration) {
	c.require(*d == 0 || *d >= shortest && *d <= longest, fmt.Sprintf("%s is %v: want from 1ms to 10 years, or 0 for the default", name, *d))
	*d = cmp.Or(*d, fallback)
}

// durationOrOff is for an option that a negative value turns off.
func (c *checker) durationOrOff(name string, d *time.Duration, fallback time.Duration) {
	if *d >= 0 {
		c.duration(name, d, fallback)
	}
}

func checkCount[N int | int64](c *checker, name string, n *N, fallback N) {
	c.require(*n >= 0, fmt.Sprintf("%s is %d: want a positive number, or 0 for the default", name, *n))
	*n = cmp.Or(*n, fallback)
}

// copies takes one as none: the record itself is that one.
func (c *checker) copies(n *int) {
	c.require(*n >= 0 && *n <= keys.MaxCopies, fmt.Sprintf("Copies is %d: want from 2 to %d, or 0 for none", *n, keys.MaxCopies))
	if *n == 1 {
		*n = 0
	}
}

func (c *checker) scope(scope Scope, service *Options) {
	c.require(scope >= 0 && scope <= ScopeTenant, fmt.Sprintf("Scope is %d: want ScopeGlobal or ScopeTenant", scope))
	c.require(scope != 0 || service.Tenant == nil, "Scope is required when Options.Tenant is set")
	c.require(scope != ScopeTenant || service.Tenant != nil, "Scope is ScopeTenant, which needs Options.Tenant")
}

func (o *Options) complete() error {
	var c checker
	c.require(o.Service != "", "Service is required")
	checkCount(&c, "LocalBytes", &o.LocalBytes, 64<<20)
	c.require(o.LocalBytes <= 1<<40, "LocalBytes is above 1 TiB")
	c.duration("MaxStaleness", &o.MaxStaleness, time.Second)
	c.duration("RedisTimeout", &o.RedisTimeout, 100*time.Millisecond)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	return c.err
}

func (o *CacheOptions[K, V]) complete(service *Options) error {
	var c checker
	c.require(o.Name != "", "Name is required")
	c.scope(o.Scope, service)
	c.require(o.ListKeys == nil || o.Scope != ScopeTenant, "ListKeys cannot be used with ScopeTenant: make the tenant part of the key of a ScopeGlobal cache")
	c.require(o.Admit >= AdmitHot && o.Admit <= AdmitNone, fmt.Sprintf("Admit is %d: want AdmitHot, AdmitAll or AdmitNone", o.Admit))
	c.require(!o.Shared || o.Clone == nil, "Shared says that a read makes no copy, and Clone how to make one: set one of them")
	c.require(o.Jitter < 1, fmt.Sprintf("Jitter is %v: want a fraction below 1", o.Jitter))
	c.require(o.AuditRate >= 0 && o.AuditRate <= 1, fmt.Sprintf("AuditRate is %v: want a fraction from 0 to 1", o.AuditRate))
	o.Jitter = max(cmp.Or(o.Jitter, 0.1), 0)

	checkCount(&c, "Schema", &o.Schema, 0)
	checkCount(&c, "MaxValueBytes", &o.MaxValueBytes, 8<<20)
	o.MaxValueBytes = min(o.MaxValueBytes, 64<<20) // Redis sends nothing while it copies a value, and would pass for silent
	checkCount(&c, "HotReads", &o.HotReads, 0)
	checkCount(&c, "MaxLoads", &o.MaxLoads, 64)
	checkCount(&c, "MaxBatch", &o.MaxBatch, 500)
	c.copies(&o.Copies)

	c.duration("TTL", &o.TTL, time.Minute)
	c.durationOrOff("NotFoundTTL", &o.NotFoundTTL, 5*time.Second)
	c.duration("FenceTTL", &o.FenceTTL, defaultFenceTTL)
	c.durationOrOff("ReplicaLag", &o.ReplicaLag, 0)
	c.duration("StaleWhileRevalidate", &o.StaleWhileRevalidate, 0)
	c.duration("StaleIfError", &o.StaleIfError, 0)
	o.admission = admission.NewRule(admission.Options{All: o.Admit == AdmitAll, HotReads: o.HotReads, LocalTTL: o.LocalTTL, MaxStaleness: o.MaxStaleness})
	c.duration("LocalTTL", &o.LocalTTL, o.admission.Life)
	c.require(!o.Strict || o.MaxStaleness == 0, "Strict allows no staleness, and MaxStaleness allows more: set one of them")
	c.duration("MaxStaleness", &o.MaxStaleness, service.MaxStaleness)
	c.require(o.MaxStaleness >= service.MaxStaleness,
		fmt.Sprintf("MaxStaleness is %v, below the client's %v: lower Options.MaxStaleness, or set Strict", o.MaxStaleness, service.MaxStaleness))
	c.require(!o.Strict || o.Copies == 0, "Strict cannot be used with Copies: a write that misses a key copy would leave it old")
	c.require(!o.Strict || o.ListKeys == nil, "Strict cannot be used with ListKeys, whose filter may lack a new row for MaxStaleness")
	c.duration("LoadTimeout", &o.LoadTimeout, 10*time.Second)
	c.duration("MaxWait", &o.MaxWait, 500*time.Millisecond)
	c.duration("ListKeysEvery", &o.ListKeysEvery, 10*time.Minute)

	if o.IsNotFound == nil {
		o.IsNotFound = func(err error) bool { return errors.Is(err, sql.ErrNoRows) }
	}
	return c.err
}

// exact reports whether the cache serves nothing old once a write has returned, on any instance.
func (o *CacheOptions[K, V]) exact() bool { return o.Strict || o.Admit == AdmitNone }
