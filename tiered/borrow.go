package tiered

import (
	"context"
	"strings"

	"github.com/nearcache/nearcache/internal/reads/deps"
	"github.com/nearcache/nearcache/internal/reads/lent"
	"github.com/nearcache/nearcache/internal/reads/loads"
	"github.com/nearcache/nearcache/internal/run/guard"
	"github.com/nearcache/nearcache/internal/value"
)

// What a caller lends, its context, tenant and keys, is ours only until the call returns. All work that may outlive
// the call takes what it needs through this file, before then.

// TenantOf tells a loader which tenant its load is for. It is empty in a global cache, and outside a loader.
func TenantOf(ctx context.Context) string { return lent.Tenant(ctx) }

// borrow gives q a context for loads. giveBack must follow.
func (p *parts[K, V]) borrow(q *request[K, V]) {
	if q.lent == nil {
		q.tenant = strings.Clone(q.tenant)
		q.lent = lent.New(q.ctx, q.tenant, lent.Options{Tenant: p.keys.tenantOf, LoadContext: p.service.opts.LoadContext})
	}
}

func (q *request[K, V]) giveBack() {
	if q.tie != nil {
		q.tie.End()
	}
	if q.lent != nil {
		q.lent.Return()
	}
}

// loadContext follows borrow. It ends with the call if that has a closure, and otherwise never.
func (q *request[K, V]) loadContext() context.Context {
	var ctx context.Context = q.lent
	if q.Closure {
		if q.tie == nil {
			q.tie = lent.NewTie(q.ctx, q.lent)
		}
		ctx = q.tie.Context()
	}
	return outsideTx(loads.Within(ctx, q.ctx))
}

// ownTarget follows borrow.
func (p *parts[K, V]) ownTarget(q *request[K, V], t *target[K]) target[K] {
	owned := *t
	if t.custody != keyLent {
		return owned
	}
	key, whole := value.Detach(t.key)
	if p.copies.indirect && !p.keys.names(q.tenant, key, t.query.Key) {
		key, whole = t.key, false // it is spelled by its address
	}
	if owned.key, owned.tenant, owned.custody = key, q.tenant, keyShared; whole {
		owned.custody = keyOwned
	}
	return owned
}

// detach returns a copy of q for work in the background, or nil if that could not be sure of its tenant, or would use
// the caller's transaction. q must have no closure.
func (p *parts[K, V]) detach(q *request[K, V]) *request[K, V] {
	detached := *q
	detached.lent, detached.tracker = nil, nil
	p.borrow(&detached)
	inTx := p.bringsTx(&detached)
	detached.giveBack()
	if inTx {
		return nil
	}
	if !detached.lent.OutlivesCall() {
		p.log.Warn("nothing is refreshed or audited in the background", p.keys.Subject(), lent.ErrReused)
		return nil
	}
	detached.ctx = outsideTx(deps.Outside(loads.Outside(detached.lent)))
	return &detached
}

// inBackground runs work for a request from detach, until the client closes. done follows in any case.
func (p *parts[K, V]) inBackground(q *request[K, V], what string, work, done func()) {
	started := p.tasks.Go(func(closing context.Context) {
		var cancel context.CancelFunc
		q.ctx, cancel = context.WithCancel(q.ctx)
		defer cancel()
		defer context.AfterFunc(closing, cancel)()
		guard.Run(what, func() error { work(); return nil }, func(err error) {
			if done(); err != nil {
				p.log.Warn("a callback failed in the background", p.keys.Subject(), err)
			}
		})
	})
	if !started {
		done()
	}
}
