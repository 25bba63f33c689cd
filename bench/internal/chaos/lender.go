package chaos

import (
	"context"
	"sync/atomic"
	"unsafe"
)

// lender gives out keys and a context as a web framework does, and scribbles over them once a call has returned.
type lender struct {
	context.Context
	call   atomic.Pointer[call]
	decoys []*call // by tenant
	buffer []byte
}

func newLender() *lender {
	l := &lender{Context: context.Background()}
	for tenant := range tenants {
		l.decoys = append(l.decoys, newCall(tenant))
	}
	l.call.Store(l.decoys[0])
	return l
}

// Value implements context.Context.
func (l *lender) Value(key any) any {
	if key == (callKey{}) {
		return l.call.Load()
	}
	return nil
}

func (l *lender) lend(key string) string {
	l.buffer = append(l.buffer, key...)
	return unsafe.String(&l.buffer[len(l.buffer)-len(key)], len(key))
}

// reclaim turns each key into that of another row, and the context into another tenant's.
func (l *lender) reclaim() {
	for i, digit := range l.buffer {
		l.buffer[i] = '0' + (digit-'0'+1)%10
	}
	l.buffer = l.buffer[:0]
	l.call.Store(l.decoys[(l.call.Load().tenant+1)%len(tenants)])
}

// copyContext is an Options.LoadContext.
func copyContext(ctx context.Context) context.Context { return callOf(ctx).ctx }

// key is good until reclaim.
func (w *worker) key(r *row) string {
	if w.lender == nil {
		return r.name
	}
	return w.lender.lend(r.name)
}

func (w *worker) keys(rows []*row) []string {
	keys := make([]string, len(rows))
	for i, r := range rows {
		keys[i] = w.key(r)
	}
	return keys
}

func (w *worker) lendAll(versions map[string]int64) map[string]int64 {
	if w.lender == nil {
		return versions
	}
	lent := make(map[string]int64, len(versions))
	for key, version := range versions {
		lent[w.lender.lend(key)] = version
	}
	return lent
}

// context is good until reclaim. Without LoadContext, only what Tenant reads is kept for a loader, and a global cache
// does not call Tenant.
func (w *worker) context(r *row) context.Context {
	c := w.call(r)
	if w.lender == nil || !r.table.perTenant && !w.home.copiesContexts {
		return c.ctx
	}
	w.lender.call.Store(c)
	return w.lender
}

// reclaim follows each call.
func (w *worker) reclaim() {
	if w.lender != nil {
		w.lender.reclaim()
	}
}
