package tiered

import (
	"errors"

	"github.com/nearcache/nearcache/internal/reads/loads"
	"github.com/nearcache/nearcache/internal/writes"
)

var (
	// ErrNotFound is what a loader returns, wrapped or not, for a key that does not exist. It is cached briefly.
	ErrNotFound = errors.New("tiered: not found")
	// ErrMiss means that nothing is cached and there is no loader to ask.
	ErrMiss = errors.New("tiered: cache miss")
	// ErrBehind means that GetAtLeast could not get the version asked for.
	ErrBehind = errors.New("tiered: origin is behind the wanted version")
	// ErrNoTenant means that a tenant-scoped cache was used with a context that names no tenant.
	ErrNoTenant = errors.New("tiered: no tenant in context")
	// ErrOverloaded means that a load found no free permit under MaxLoads in time, or that its key had too many
	// loaders running all that time.
	ErrOverloaded = loads.ErrOverloaded
	// ErrDeferred means that Redis did not confirm a write. This instance has dropped its copy and keeps retrying.
	ErrDeferred = writes.ErrDeferred
	// ErrDropped means that the client shut down with writes that Redis had not confirmed, which nobody will retry.
	ErrDropped = writes.ErrDropped
	// ErrMismatch means that a CacheWriter disagrees with the cache that it names, as that cache's instances describe it.
	// The write was made all the same, but they may go on serving the old value. Mend the options, and write again.
	ErrMismatch = errors.New("tiered: the writer does not match its cache")
	// ErrClosed is what writes return after Close. Reads go on, straight to the loader.
	ErrClosed = writes.ErrClosed
)

var errNilClient = errors.New("tiered: the client is nil")
