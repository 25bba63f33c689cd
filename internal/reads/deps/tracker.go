package deps

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// MaxKeys is how many keys a value can follow. It can follow three times as many tokens, since keys bring theirs along.
const MaxKeys = 1000

const maxTokens = 3 * MaxKeys

// loaders counts the Trackers that are open, of any client: a loader may read another's cache. While there are none, a hit
// need not search its context.
var loaders struct {
	_    [64]byte // every hit reads it, so it has a cache line to itself
	open atomic.Int64
	_    [64]byte
}

// Terms is what the reads of a loader need to know of its load.
type Terms struct {
	Checker *Checker      // of its client
	Life    time.Duration // about how long its values will need their dependencies
	Online  bool          // some value may be stored in Redis
	Exact   bool          // its cache serves nothing old once a write has returned
	Global  bool          // its values are not kept by tenant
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

	overtaken bool // one had been written before the loader returned
	unnamed   []keys.Mark
	lists     map[*List]bool // that have been gathered
}

// gathered is dependencies, each once.
type gathered struct {
	deps    []Dep
	at      map[string]int
	records int
}

func (g *gathered) tooMany() bool { return g.records > MaxKeys || len(g.deps)-g.records > maxTokens }

// add reports false if d has been seen in another state.
func (g *gathered) add(d Dep) (agrees bool) {
	at, known := g.at[d.Key]
	switch {
	case known && (g.deps[at].State == 0 || d.State == 0):
		g.deps[at].State = 0
	case known:
		return g.deps[at].State == d.State
	case !g.tooMany():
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
		return Untracked(ctx)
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

// Untracked hides any Tracker of ctx.
func Untracked(ctx context.Context) context.Context {
	return context.WithValue(ctx, trackerKey{}, (*Tracker)(nil))
}

// Tracking reports whether any context of the process may have a Tracker.
func Tracking() bool { return loaders.open.Load() != 0 }

// TrackerOf returns that of the loader which ctx is for, or nil.
func TrackerOf(ctx context.Context) *Tracker {
	if !Tracking() {
		return nil
	}
	t, _ := ctx.Value(trackerKey{}).(*Tracker)
	if t == nil || t.ended.Load() {
		return nil
	}
	return t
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

// AddSet takes the dependencies of a dependency.
func (r *Reads) AddSet(s *Set) {
	if s == nil {
		return
	}
	r.Loose = r.Loose || !s.Strict
	for _, l := range s.Lists {
		if r.lists[l] {
			continue
		}
		if r.lists == nil {
			r.lists = map[*List]bool{}
		}
		r.lists[l] = true
		r.AddMarks(l.unnamed)
		for _, d := range l.Deps {
			r.Add(d)
		}
	}
}

// AddProof takes the dependencies of a dependency that has just been loaded.
func (r *Reads) AddProof(p *Proof) {
	if p != nil {
		r.AddSet(&p.Set)
		r.EndBy(p.Ends)
		r.overtaken = r.overtaken || p.Verdict == Overtaken
	}
}

// AddMarks takes what a local copy rests on.
func (r *Reads) AddMarks(marks []keys.Mark) {
	if len(r.unnamed) < MaxKeys+maxTokens {
		r.unnamed = append(r.unnamed, marks...)
	} else if len(marks) > 0 {
		r.Doubtful = true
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
	return len(r.deps) == 0 && len(r.unnamed) == 0 && r.Ends == 0 && !r.Doubtful && !r.Loose && !r.Private && r.Tenant == ""
}
