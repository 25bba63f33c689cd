package tiered

import (
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/nearcache/nearcache/internal/reads/dbtx"
)

// strayTxs knows where a cache's loader has taken a database transaction from its context, with no Begin.
//
// The first such load is found out only as it runs, and is then kept from everyone but its caller. From then on a
// call whose context has a transaction in that place is read as under Begin. So it takes no lease that others would
// wait for, and no refresh uses its transaction behind its back.
type strayTxs struct {
	key atomic.Pointer[any] // of the context's value; nil until one is found
}

// tookTx reports whether a loader has looked a transaction up in watch.
func (ld *loader[K, V]) tookTx(q *request[K, V], watch *dbtx.Watch) bool {
	lookup := watch.Found()
	if lookup == nil {
		return false
	}
	if !q.Closure { // the next closure may be quite another
		ld.strays.key.Store(new(lookup.Key))
	}
	ld.log.Log(slog.LevelWarn, "a loader took a database transaction from its context, so what it loads there is neither cached "+
		"nor shared; use Client.Begin, or take the transaction out in Options.LoadContext",
		ld.keys.Subject(), slog.String("type", fmt.Sprintf("%T", lookup.Value)))
	return true
}

// bringsTx reports whether the cache's loader would find a transaction in the context of q.
func (p *parts[K, V]) bringsTx(q *request[K, V]) bool {
	key := p.loader.strays.key.Load()
	if key == nil || q.Closure {
		return false
	}
	p.borrow(q)
	return dbtx.Holds(q.lent.Value(*key))
}
