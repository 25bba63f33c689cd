package tiered

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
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
	held      held
	last      map[string]int // for each record or token, its latest place in held
}

// held is the writes of a Tx, and whose each is.
type held struct {
	writes []remote.Write
	owners []owner

	announced []*writes.Announcement // by Prepare, here or in a Tx inside this one
	prepared  int                    // how many of the writes it had when Prepare was last called
}

type owner struct {
	cache  string
	counts *counts // nil for DropTenant
	spared bool    // it is, or was, a Set of a value that no loader could bring back

	onlyCopy bool // its cache has no loader, so nothing may be dropped for a commit that may not happen
}

func (h *held) add(w remote.Write, o owner) {
	o.spared = o.spared || w.Set != nil && !w.Set.Guarded
	h.writes, h.owners = append(h.writes, w), append(h.owners, o)
}

// transactions knows whether a Client has a Tx open, so that other reads need not search their contexts.
type transactions struct {
	open    atomic.Int64
	service *service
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
func (ts *transactions) hold(ctx context.Context, o owner, batch []remote.Write) bool {
	t := ts.in(ctx)
	if t == nil {
		return false
	}
	return ts.holdFrom(t, held{writes: batch, owners: slices.Repeat([]owner{o}, len(batch))})
}

func (ts *transactions) holdFrom(t *Tx, more held) bool {
	for t = ts.openFrom(t); t != nil; t = ts.openFrom(t.outer) {
		if t.add(more) {
			return true
		}
	}
	return false
}

func (t *Tx) add(more held) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended {
		return false
	}
	for i, w := range more.writes {
		if earlier, ok := t.last[w.Key]; ok {
			t.held.writes[earlier].Set = nil // nobody may see a value that the transaction went on to replace
		}
		t.last[w.Key] = len(t.held.writes)
		t.held.add(w, more.owners[i])
	}
	t.held.announced = append(t.held.announced, more.announced...)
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

func (t *Tx) end(discard bool) (h held, discarded bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.ended {
		h, t.held, t.last, t.ended, t.discarded = t.held, held{}, nil, true, discard
		t.owner.open.Add(-1)
	}
	return h, t.discarded
}

// Prepare announces the held writes; call it just before the database's commit. If this process dies after that commit,
// no instance serves the old values for longer than MaxStaleness. It leaves out the writes of a cache with no loader.
//
// Its errors are those of any write. After [ErrDeferred] the announcement is retried, and the commit may go ahead.
func (t *Tx) Prepare(ctx context.Context) error {
	t.mu.Lock()
	h, ended := t.held.announceable(t.held.prepared), t.ended
	t.held.prepared = len(t.held.writes)
	t.mu.Unlock()
	if ended {
		return errors.New("tiered: Prepare after Commit or Discard")
	}
	if len(h.writes) == 0 {
		return nil
	}
	announcement, err := t.owner.service.intents.Announce(ctx, h.cache(), h.writes)
	if announcement == nil {
		return err
	}
	h.count(false, err)
	more := held{announced: []*writes.Announcement{announcement}}
	if !t.add(more) {
		t.owner.abandon(&more)
	}
	return err
}

// announceable returns the writes from a given place on, but for those of caches with no loader, as plain deletions.
func (h *held) announceable(from int) (some held) {
	for i := from; i < len(h.writes); i++ {
		if !h.owners[i].onlyCopy {
			w := asDeletion(h.writes[i])
			w.Fence = cmp.Or(w.Fence, defaultFenceTTL) // DropTenant has none
			some.add(w, h.owners[i])
		}
	}
	return some
}

// Discard forgets the held writes. It does nothing after Commit, so it can be deferred.
//
// After Prepare it invalidates what that announced, with no version, since a commit that failed may still land.
func (t *Tx) Discard() {
	if h, _ := t.end(true); len(h.announced) > 0 {
		t.owner.abandon(&h)
	}
}

func (ts *transactions) abandon(h *held) {
	var unannounced held
	if h.prepared > 0 {
		unannounced = h.announceable(h.prepared)
	}
	all := h.announceable(0)
	_, err := ts.service.intents.Abandon(all.cache(), unannounced.writes, h.announced...)
	all.count(true, err)
	if err != nil {
		ts.service.log.Warn("Redis has not confirmed the writes of a Discard that follows Prepare", slog.Attr{}, err)
	}
}

// Commit sends the held writes together. Call it after the database's commit. Its errors are those of any write.
//
// Inside another Tx, which may yet roll back, it only deletes what it covers, and leaves the writes to the outer one.
func (t *Tx) Commit(ctx context.Context) error {
	h, discarded := t.end(false)
	if discarded {
		return errors.New("tiered: Commit after Discard: the writes are forgotten")
	}
	if t.owner.holdFrom(t.outer, h) {
		h = h.deletions()
	}
	if len(h.writes) == 0 {
		return nil
	}
	err := t.owner.service.intents.Commit(ctx, h.cache(), valuesLast(h.writes), h.announced...)
	h.count(true, err)
	return err
}

// cache is the name of the one that all the writes are to, or empty.
func (h *held) cache() string {
	if len(h.owners) == 0 || slices.ContainsFunc(h.owners, func(o owner) bool { return o.cache != h.owners[0].cache }) {
		return ""
	}
	return h.owners[0].cache
}

// count gives each cache the outcome of its writes. An announcement is not counted as an invalidation.
func (h *held) count(invalidated bool, err error) {
	perCache := map[*counts]int{}
	for _, o := range h.owners {
		perCache[o.counts]++
	}
	for n, keys := range perCache {
		if !invalidated {
			keys = 0
		}
		if n != nil {
			n.addWrites(keys, err)
		}
	}
}

func asDeletion(w remote.Write) remote.Write {
	w.Set, w.Floor, w.Unversioned, w.Yields = nil, remote.Floor{}, !w.Bump, false
	return w
}

// deletions is safe whether the rows are committed or not. It spares values that no loader could bring back.
func (h *held) deletions() (deletions held) {
	for i, w := range h.writes {
		if !h.owners[i].spared {
			deletions.add(asDeletion(w), h.owners[i])
		}
	}
	return deletions
}

// valuesLast puts the writes that store values after all the others, so that however they are mixed, the values wait for
// those only once. A value that a later bump covers is not stored.
func valuesLast(writes []remote.Write) []remote.Write {
	var invalidations, values []remote.Write
	bumpedLater := map[string]bool{}
	for _, w := range slices.Backward(writes) {
		if w.Set != nil && !slices.ContainsFunc(w.Set.Namespaces, func(token string) bool { return bumpedLater[token] }) {
			values = append(values, w)
			continue
		}
		w.Set, bumpedLater[w.Key] = nil, w.Bump
		invalidations = append(invalidations, w)
	}
	slices.Reverse(invalidations)
	return append(invalidations, values...)
}
