// Package lent makes a loader's context from its caller's, which a framework may reuse as soon as the call returns.
//
// Invariants: a load whose context may have moved on to another tenant fails Check, and a closure whose call has ended
// fails its Tie.
package lent

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/run/guard"
	"github.com/nearcache/nearcache/internal/value"
)

// ErrReused means that a load may have seen another request's tenant.
var ErrReused = errors.New("its caller's context may have been reused for another tenant; copy that in Options.LoadContext")

// Options are a cache's functions of the same names. Either may be nil.
type Options struct {
	Tenant      func(context.Context) string
	LoadContext func(context.Context) context.Context
}

// Context never ends. It answers what Tenant asked as the caller's context did then, and passes other lookups on.
type Context struct {
	caller   context.Context
	base     context.Context // the caller's, or what LoadContext made of it
	outer    *Context        // of the loader that made the call, if one did
	tenant   string
	tenantOf func(context.Context) string
	// baseTenant is what Tenant makes of base while that is not reused. LoadContext may have stripped it.
	baseTenant string
	pins       []pin
	pinned     bool // the pins alone give the tenant
	copied     bool // by LoadContext

	returned    atomic.Bool
	perRequest  atomic.Bool // the loader can reach the framework's own context, and read it unseen
	lentPointer atomic.Bool // the loader has had a pinned value before Return, so not its copy
	reused      atomic.Bool
}

// pin is one lookup that Tenant made.
type pin struct {
	key, value any
	later      any // for once the call has returned: a copy of what value points to
}

// New must be called before the caller's call returns, and Return when it does.
func New(caller context.Context, tenant string, opts Options) *Context {
	c := &Context{caller: caller, base: caller, tenant: tenant, tenantOf: opts.Tenant, baseTenant: tenant}
	c.outer, _ = caller.Value(selfKey{}).(*Context)
	if opts.LoadContext != nil {
		if c.base, c.copied = opts.LoadContext(caller), true; c.base == nil {
			c.base = context.Background()
		}
	}
	if c.tenantOf != nil {
		if c.pin(c.base); c.copied {
			c.baseTenant = c.tenantIn(c.base)
			if !c.pinned {
				c.pin(caller)
			}
		}
	}
	return c
}

// recorder notes the lookups made in it.
type recorder struct {
	context.Context
	pins []pin
}

func (r *recorder) Value(key any) any {
	value := r.Context.Value(key)
	r.pins = append(r.pins, pin{key: key, value: value})
	return value
}

func (c *Context) pin(from context.Context) {
	r := &recorder{Context: from}
	if c.pinned = c.tenantIn(r) == c.tenant; !c.pinned {
		return
	}
	for _, p := range r.pins {
		if isContext(p.value) {
			c.noteContext(p.key, p.value)
			p.later = p.value
		} else if text, whole := value.DetachText(p.value); whole {
			p.value, p.later = text, text
		} else {
			p.value = text
			p.later, _ = value.Detach(text)
		}
		c.pins = append(c.pins, p)
	}
}

// noteContext takes a lookup that gave a context: the framework's own, unless LoadContext has put a copy in its place.
func (c *Context) noteContext(key, value any) {
	if !c.copied || same(value, c.caller.Value(key)) {
		c.perRequest.Store(true)
	}
}

func isContext(value any) bool {
	_, is := value.(context.Context)
	return is
}

// same is ==, and true where that cannot tell.
func same(a, b any) (equal bool) {
	defer func() { equal = recover() != nil || equal }()
	return a == b
}

// tenantIn is empty if Tenant panics, as one may that asserts its framework's type, or that meets a cleared context.
func (c *Context) tenantIn(ctx context.Context) string {
	defer guard.Ignore()
	return c.tenantOf(ctx)
}

// Return says that the caller's context is no longer ours.
func (c *Context) Return() { c.returned.Store(true) }

// gone reports whether the request that the caller's context came from may have ended.
func (c *Context) gone() bool { return c.returned.Load() || c.outer != nil && c.outer.gone() }

// Check follows a load. It returns ErrReused if the result may be another tenant's.
func (c *Context) Check() error {
	switch {
	case c.tenantOf == nil:
		return nil
	case c.gone() && c.perRequest.Load(): // first, so that Tenant does not read a context that others are changing
		return ErrReused
	case c.pinned && c.tenantIn(c) != c.tenant, c.lentPointer.Load() && c.tenantIn(asLent{c}) != c.tenant:
		return ErrReused
	}
	for ; c != nil; c = c.outer { // its lookups went through them all
		if c.reused.Load() {
			return ErrReused
		}
	}
	return nil
}

// asLent answers with what the pins first pointed to.
type asLent struct{ *Context }

func (c asLent) Value(key any) any {
	for _, p := range c.pins {
		if p.key == key {
			return p.value
		}
	}
	return c.Context.Value(key)
}

// OutlivesCall reports whether a load may pass Check after Return.
func (c *Context) OutlivesCall() bool { return !c.perRequest.Load() }

type (
	tenantKey struct{}
	selfKey   struct{}
)

// WithTenant is for a load that runs in its caller's own context.
func WithTenant(ctx context.Context, tenant string) context.Context {
	return context.WithValue(ctx, tenantKey{}, tenant)
}

// Tenant is the tenant that a loader's context is for.
func Tenant(ctx context.Context) string {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant
}

// Value implements context.Context.
func (c *Context) Value(key any) any {
	switch key.(type) {
	case tenantKey:
		return c.tenant
	case selfKey:
		return c
	}
	for _, p := range c.pins {
		if p.key == key && c.gone() {
			return p.later
		} else if p.key == key {
			c.lentPointer.Store(true)
			return p.value
		}
	}
	if c.tenantOf == nil {
		return context.WithoutCancel(c.base).Value(key)
	}
	return c.passOn(key)
}

// passOn looks a key up in a context that may be another request's by now. It asks for the tenant on both sides of
// the lookup, since by the end of the load the context may have come back to the first.
func (c *Context) passOn(key any) any {
	// Libraries probe every context for their own key types, and finding nothing brings no tenant's data. Frameworks
	// keep a request's values under strings.
	_, named := key.(string)
	suspect := named || !c.pinned
	moved := suspect && c.moved()
	value := context.WithoutCancel(c.base).Value(key)
	if text, ok := value.(string); ok {
		value = strings.Clone(text) // it may point into the request's buffer
	}
	if moved || (suspect || value != nil) && c.moved() {
		c.reused.Store(true)
	}
	if isContext(value) {
		c.noteContext(key, value)
	}
	return value
}

func (c *Context) moved() bool { return c.gone() && c.tenantIn(c.base) != c.baseTenant }

// Deadline implements context.Context.
func (*Context) Deadline() (time.Time, bool) { return time.Time{}, false }

// Done implements context.Context.
func (*Context) Done() <-chan struct{} { return nil }

// Err implements context.Context.
func (*Context) Err() error { return nil }
