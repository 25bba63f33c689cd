// Package origin is the harness's database. It records every write, and judges reads against that record.
package origin

import (
	"context"
	"iter"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/tiered"
)

// Value is what a cache holds. The zero Value stands for not-found.
type Value struct {
	Row     int    `json:"row"`
	Version int64  `json:"version"`
	Body    string `json:"body"`
}

// Row is one key and its history.
type Row struct {
	Key string

	id      int
	version atomic.Int64 // zero until the row is made
	loaded  atomic.Int64 // the version that the last load saw
	mu      sync.Mutex   // guards writes
	writes  []write      // in order of version
}

type name struct{ tenant, key string }

// Counts is the work that an Origin has done.
type Counts struct {
	Loads    int64 // calls
	Rows     int64 // keys asked for
	Repeated int64 // rows loaded again with no write in between
	Unknown  int64 // keys that never name a row
}

// Origin is safe for concurrent use once its rows are added.
type Origin struct {
	life    context.Context
	latency time.Duration
	body    string
	byName  map[name]*Row

	mu         sync.Mutex // guards what follows
	counts     Counts
	busy, peak int
}

// New returns an empty origin whose loads take latency, or until life ends.
func New(life context.Context, latency time.Duration, valueSize int) *Origin {
	return &Origin{life: life, latency: latency, body: strings.Repeat("x", valueSize), byName: map[name]*Row{}}
}

// Add makes a row.
func (o *Origin) Add(tenant, key string) *Row {
	row := o.Reserve(tenant, key)
	row.version.Store(1)
	return row
}

// Reserve returns a row that does not exist until its first write.
func (o *Origin) Reserve(tenant, key string) *Row {
	row := &Row{Key: key, id: len(o.byName) + 1}
	o.byName[name{tenant, key}] = row
	return row
}

type (
	tenantKey struct{}
	stallKey  struct{}
)

// WithTenant says whose rows a context reads.
func WithTenant(ctx context.Context, tenant string) context.Context {
	return context.WithValue(ctx, tenantKey{}, tenant)
}

// Tenant is what WithTenant was given, or empty.
func Tenant(ctx context.Context) string {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant
}

// WithStall makes a load call stall after it has read its rows, and before it returns them.
func WithStall(ctx context.Context, stall func()) context.Context {
	return context.WithValue(ctx, stallKey{}, stall)
}

// Load returns a row or tiered.ErrNotFound.
func (o *Origin) Load(ctx context.Context, key string) (Value, error) {
	values, err := o.LoadMany(ctx, []string{key})
	value, found := values[key]
	if err == nil && !found {
		err = tiered.ErrNotFound
	}
	return value, err
}

// LoadMany takes as long as Load. Like a query, it sees the rows halfway through its round trip.
func (o *Origin) LoadMany(ctx context.Context, keys []string) (map[string]Value, error) {
	o.mu.Lock()
	o.busy++
	o.peak = max(o.peak, o.busy)
	o.mu.Unlock()

	ends := time.Now().Add(o.latency)
	tasks.Sleep(o.life, o.latency/2)
	values, repeated, unknown := o.read(Tenant(ctx), keys)
	if stall, ok := ctx.Value(stallKey{}).(func()); ok {
		stall()
	}
	tasks.Sleep(o.life, time.Until(ends))

	o.mu.Lock()
	defer o.mu.Unlock()
	o.busy--
	o.counts.Loads++
	o.counts.Rows += int64(len(keys))
	o.counts.Repeated += repeated
	o.counts.Unknown += unknown
	return values, o.life.Err()
}

func (o *Origin) read(tenant string, keys []string) (values map[string]Value, repeated, unknown int64) {
	values = make(map[string]Value, len(keys))
	for _, key := range keys {
		row := o.byName[name{tenant, key}]
		if row == nil {
			unknown++
		} else if version := row.version.Load(); version > 0 {
			values[key] = Value{row.id, version, o.body}
			if row.loaded.Swap(version) == version {
				repeated++
			}
		}
	}
	return values, repeated, unknown
}

// Keys yields the key of every row that exists.
func (o *Origin) Keys(context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for _, row := range o.byName {
			if row.version.Load() > 0 && !yield(row.Key, nil) {
				return
			}
		}
	}
}

// Counts returns the work since New or Reset, and the most loads that were under way at once.
func (o *Origin) Counts() (counts Counts, peak int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.counts, o.peak
}

// Reset zeroes Counts.
func (o *Origin) Reset() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.counts, o.peak = Counts{}, o.busy
}
