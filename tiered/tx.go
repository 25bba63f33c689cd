package tiered

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nearcache/nearcache/internal/writes"
	"github.com/nearcache/nearcache/remote"
)

// Tx holds a Client's writes while a database transaction is open. It is safe for concurrent use.
type Tx struct {
	owner *transactions
	outer *Tx // that the context had already, of any client

	mu        sync.Mutex // guards what follows
	ended     bool
	discarded bool
	held      []heldWrite
	last      map[string]int // for each record or token, its latest place in held
}

type heldWrite struct {
	writes.Write
	cache  string
	counts *counts // nil for DropTenant
}

// transactions knows whether a Client has a Tx open, so that other reads need not search their contexts.
type transactions struct {
	open   atomic.Int64
	writes *writes.Path
}

type txKey struct{}

// Begin goes with a database transaction. Under the context that it returns, for every cache of this client, writes
// are held until [Tx.Commit]. A key that a held write covers, and any miss, is loaded in the caller's own context and
// goroutine; that load is not shared, not capped by MaxLoads, and kept nowhere. Other hits are served as usual.
//
// Every Tx must be committed or discarded. After that its context behaves like any other.
func (c *Client) Begin(ctx context.Context) (context.Context, *Tx) {
	t := &Tx{owner: c.txs, last: map[string]int{}}
	t.outer, _ = ctx.Value(txKey{}).(*Tx)
	c.txs.open.Add(1)
	return context.WithValue(ctx, txKey{}, t), t
}

// outsideTx hides any Tx from work that others share.
func outsideTx(ctx context.Context) context.Context {
	return context.WithValue(ctx, txKey{}, (*Tx)(nil))
}

// in returns the innermost open Tx of ctx, or nil. A Writer has nil transactions.
func (ts *transactions) in(ctx context.Context) *Tx {
	if ts == nil || ts.open.Load() == 0 {
		return nil
	}
	t, _ := ctx.Value(txKey{}).(*Tx)
	return ts.openFrom(t)
}

func (ts *transactions) openFrom(t *Tx) *Tx {
	for t != nil && (t.owner != ts || t.hasEnded()) {
		t = t.outer
	}
	return t
}

func (t *Tx) hasEnded() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.ended
}

// hold reports whether ctx has an open Tx, which then has the writes.
func (ts *transactions) hold(ctx context.Context, cache string, n *counts, batch []writes.Write) bool {
	t := ts.in(ctx)
	if t == nil {
		return false
	}
	held := make([]heldWrite, len(batch))
	for i, w := range batch {
		held[i] = heldWrite{w, cache, n}
	}
	return ts.holdFrom(t, held)
}

func (ts *transactions) holdFrom(t *Tx, held []heldWrite) bool {
	for t = ts.openFrom(t); t != nil; t = ts.openFrom(t.outer) {
		if t.add(held) {
			return true
		}
	}
	return false
}

func (t *Tx) add(held []heldWrite) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended {
		return false
	}
	for _, w := range held {
		if earlier, ok := t.last[w.Key]; ok {
			t.held[earlier].Value = nil // nobody may see a value that the transaction went on to replace
		}
		t.last[w.Key], t.held = len(t.held), append(t.held, w)
	}
	return true
}

// covers reports whether t, or a Tx around it, holds a write to a record.
func (t *Tx) covers(redisKey string, namespaces []string) bool {
	for ts := t.owner; t != nil; t = ts.openFrom(t.outer) {
		if t.holds(redisKey) || slices.ContainsFunc(namespaces, t.holds) {
			return true
		}
	}
	return false
}

func (t *Tx) holds(key string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, ok := t.last[key]
	return ok
}

func (t *Tx) end(discard bool) (held []heldWrite, discarded bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.ended {
		held, t.held, t.last, t.ended, t.discarded = t.held, nil, nil, true, discard
		t.owner.open.Add(-1)
	}
	return held, t.discarded
}

// Discard forgets the held writes. It does nothing after Commit, so it can be deferred.
func (t *Tx) Discard() { t.end(true) }

// Commit sends the held writes together. Call it after the database's commit. Its errors are those of any write.
//
// Inside another Tx, which may yet roll back, it only deletes what it covers, and leaves the writes to the outer one.
func (t *Tx) Commit(ctx context.Context) error {
	held, discarded := t.end(false)
	if discarded {
		return errors.New("tiered: Commit after Discard: the writes are forgotten")
	}
	if t.owner.holdFrom(t.outer, held) {
		held = deletionsOf(held)
	}
	var first error
	for len(held) > 0 {
		together := held[:sendable(held)]
		held = held[len(together):]
		if err := t.owner.send(ctx, together); first == nil || errors.Is(err, ErrDropped) {
			first = err
		}
	}
	return first
}

// deletionsOf is safe whether the rows are committed or not. It spares values that no loader could bring back.
func deletionsOf(held []heldWrite) (deletions []heldWrite) {
	for _, w := range held {
		if w.Value == nil || w.Value.Guarded {
			w.Value, w.Floor, w.Unversioned = nil, remote.Floor{}, !w.Bump
			deletions = append(deletions, w)
		}
	}
	return deletions
}

// sendable is how many writes can go in one call. A value that no loader could bring back waits for an earlier bump
// of its namespace, whose new token it needs.
func sendable(held []heldWrite) int {
	bumped := map[string]bool{}
	for i, w := range held {
		if w.Bump {
			bumped[w.Key] = true
		} else if v := w.Value; v != nil && !v.Guarded && slices.ContainsFunc(v.Namespaces, func(token string) bool { return bumped[token] }) {
			return i
		}
	}
	return len(held)
}

func (ts *transactions) send(ctx context.Context, held []heldWrite) error {
	batch, cache, perCache := make([]writes.Write, len(held)), held[0].cache, map[*counts]int{}
	for i, w := range held {
		batch[i] = w.Write
		perCache[w.counts]++
		if w.cache != cache {
			cache = ""
		}
	}
	err := ts.writes.Write(ctx, cache, batch)
	for n, keys := range perCache {
		if n != nil {
			n.addWrites(keys, err)
		}
	}
	return err
}
