package deps

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/local"
)

const (
	// ManyKeys is how many keys a value can depend on for its whole TTL. With more it is short-lived, and the log says how
	// to narrow them, since each Redis hit has to check them all.
	ManyKeys = 1000
	// MaxKeys is how many it can follow at all. With more it is kept nowhere, since a write to the rest would not drop it.
	MaxKeys = 10_000
	// Both limits allow so many times as many tokens, since keys bring theirs along.
	tokensPerKey = 3
)

// loaders counts the Trackers that are open, of any client: a loader may read another's cache. While there are none, a hit
// need not search its context.
var loaders struct {
	_    [64]byte // every hit reads it, so it has a cache line to itself
	open atomic.Int64
	_    [64]byte
}

// Terms is what the reads of a loader need to know of its load.
type Terms struct {
	Checker *Checker      // of its client; nil if its values are kept nowhere
	Life    time.Duration // about how long its values will need their dependencies
	Online  bool          // some value may be stored in Redis
	Exact   bool          // its caller gets nothing old once a write has returned
	Bound   time.Duration // its cache's MaxStaleness
	Global  bool          // its values are not kept by tenant
	Names   bool          // its cache has DependsOn, which may name what it reads quietly
}

// Tracker notes what one loader call reads. It is safe for concurrent use.
type Tracker struct {
	Terms
	ctx   trackerContext
	ended atomic.Bool

	mu    sync.Mutex // guards reads
	reads Reads
}

// Reads is what a loader has read.
type Reads struct {
	gathered
	Ends     mono.Time // of the first to expire, of those that are short-lived
	Doubtful bool      // one cannot be followed, or may have been old already
	Loose    bool      // one is of a cache that is not strict
	Private  bool      // one may be shown to nobody but the load's caller
	Tenant   string    // as in Set
	Paused   bool      // one failed with an error that asks for a pause

	aside     map[string]Aside // by record
	overtaken bool             // one had been written before the loader returned
	unnamed   map[keys.Mark]struct{}

	// These have been gathered. The values of one LoadMany call all bring the same.
	lists map[*List]bool
	bases map[*local.Basis]bool
}

// gathered is dependencies, each once.
type gathered struct {
	deps    []Dep
	at      map[string]int
	records int
}

func (g *gathered) over(limit int) bool {
	return g.records > limit || len(g.deps)-g.records > tokensPerKey*limit
}

func (r *Reads) over(limit int) bool {
	return r.gathered.over(limit) || len(r.unnamed) > (1+tokensPerKey)*limit
}

// add reports false if d has been seen in another state.
func (g *gathered) add(d Dep) (agrees bool) {
	at, known := g.at[d.Key]
	switch {
	case known && (g.deps[at].State == 0 || d.State == 0):
		g.deps[at].State = 0
	case known:
		return g.deps[at].State == d.State
	case !g.over(MaxKeys):
		if g.at == nil {
			g.at = map[string]int{}
		}
		if g.at[d.Key], g.deps = len(g.deps), append(g.deps, d); !d.Token {
			g.records++
		}
	}
	return true
}

type trackerKey struct{}

// trackerContext is not the Tracker itself, since package lent takes a context inside a context for a framework's.
type trackerContext struct {
	context.Context
	tracker  *Tracker
	answered atomic.Uint64 // lookups that have found something in the context of the load's caller
}

func (c *trackerContext) Value(key any) any {
	if key == (trackerKey{}) {
		return c.tracker
	}
	value := c.Context.Value(key)
	if value != nil {
		c.answered.Add(1)
	}
	return value
}

// NewTracker returns a Tracker, which must be ended.
func NewTracker(terms Terms) *Tracker {
	loaders.open.Add(1)
	return &Tracker{Terms: terms}
}

// Context is the loader's, and is asked for once. A nil Tracker follows nothing.
func (t *Tracker) Context(ctx context.Context) context.Context {
	if t == nil {
		return Outside(ctx)
	}
	t.ctx.Context, t.ctx.tracker = ctx, t
	return &t.ctx
}

// End returns what has been read. Later reads are not followed.
func (t *Tracker) End() Reads {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended.Store(true)
	loaders.open.Add(-1)
	return t.reads
}

// Outside hides any Tracker of ctx, for work that no loader waits for.
func Outside(ctx context.Context) context.Context {
	return context.WithValue(ctx, trackerKey{}, (*Tracker)(nil))
}

// quietTracker is a Tracker in a context whose reads are not dependencies. It still has to know whose data they show, and
// DependsOn may yet name them.
type quietTracker Tracker

// Quietly returns a context whose reads are not dependencies.
func Quietly(ctx context.Context) context.Context {
	t, _ := TrackerOf(ctx)
	return context.WithValue(ctx, trackerKey{}, (*quietTracker)(t))
}

// Tracking reports whether any context of the process may have a Tracker.
func Tracking() bool { return loaders.open.Load() != 0 }

// TrackerOf returns that of the loader which ctx is for, or nil; and whether ctx is to read quietly.
func TrackerOf(ctx context.Context) (t *Tracker, quiet bool) {
	if !Tracking() {
		return nil, false
	}
	switch found := ctx.Value(trackerKey{}).(type) {
	case *Tracker:
		t = found
	case *quietTracker:
		t, quiet = (*Tracker)(found), true
	}
	if t == nil || t.ended.Load() {
		return nil, false
	}
	return t, quiet
}

// Inherited reports whether a global load is reading as its caller's tenant, and not as one that its loader has put in ctx.
func (t *Tracker) Inherited(ctx context.Context, tenantOf func(context.Context) string) bool {
	if !t.Global {
		return false
	}
	before := t.ctx.answered.Load()
	tenant := tenantOf(ctx)
	return t.ctx.answered.Load() != before && tenantOf(&t.ctx) == tenant
}

// Note has add change what has been read, unless the loader has returned.
func (t *Tracker) Note(add func(*Reads)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.ended.Load() {
		add(&t.reads)
	}
}

// Add takes one dependency. One whose state is not known is followed only from the end of the load.
func (r *Reads) Add(d Dep) {
	r.overtaken = !r.add(d) || r.overtaken
	r.Doubtful = r.Doubtful || d.State == 0
}

// Aside is what a read has shown of its value, besides the states of its record and tokens.
type Aside struct {
	Set       *Set      // the value's own dependencies
	Ends      mono.Time // if it is short-lived
	Doubtful  bool      // as in Reads
	Overtaken bool      // as a Verdict
}

// AddAside takes that for a dependency.
func (r *Reads) AddAside(a Aside) {
	r.EndBy(a.Ends)
	r.Doubtful, r.overtaken = r.Doubtful || a.Doubtful, r.overtaken || a.Overtaken
	if a.Set != nil {
		r.Loose = r.Loose || !a.Set.Strict
		for _, l := range a.Set.Lists {
			r.addList(l)
		}
	}
}

// SetAside keeps that for a record which was read quietly, in case DependsOn names it.
func (r *Reads) SetAside(record string, a Aside) {
	if a == (Aside{}) {
		return
	}
	if r.aside == nil {
		r.aside = map[string]Aside{}
	}
	if earlier, twice := r.aside[record]; twice {
		r.AddAside(earlier) // that is rare, so all the values may as well depend on it
	}
	r.aside[record] = a
}

func (r *Reads) addList(l *List) {
	if r.lists[l] {
		return
	}
	if r.lists == nil {
		r.lists = map[*List]bool{}
	}
	r.lists[l] = true
	r.addMarks(l.unnamed)
	for _, d := range l.Deps {
		r.Add(d)
	}
}

// AddCopy takes what a local copy rests on.
func (r *Reads) AddCopy(g local.Grounds) {
	r.EndBy(g.Until)
	r.addMarks(g.Marks)
	for _, b := range g.Bases {
		if r.bases == nil {
			r.bases = map[*local.Basis]bool{}
		}
		if !r.bases[b] {
			r.bases[b] = true
			r.addMarks(b.Marks)
		}
	}
}

func (r *Reads) addMarks(marks []keys.Mark) {
	if len(marks) == 0 || r.over(MaxKeys) {
		return
	}
	if r.unnamed == nil {
		r.unnamed = map[keys.Mark]struct{}{}
	}
	for _, m := range marks {
		r.unnamed[m] = struct{}{}
	}
}

// EndBy has the load's values expire by a given time, unless that is zero.
func (r *Reads) EndBy(until mono.Time) { r.Ends = mono.Earlier(r.Ends, until) }

// Bind keeps the load's values from all but one tenant.
func (r *Reads) Bind(tenant string) {
	r.Private = r.Private || r.Tenant != "" && r.Tenant != tenant
	r.Tenant = tenant
}

// None reports whether the loader has read nothing.
func (r *Reads) None() bool {
	return len(r.deps) == 0 && len(r.unnamed) == 0 && r.Ends == 0 && !r.Doubtful && !r.Loose && !r.Private && !r.Paused && r.Tenant == ""
}
