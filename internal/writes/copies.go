package writes

import (
	"context"
	"slices"
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

// Copies knows how many key copies there are. It is a describe.Census.
type Copies interface {
	ToWrite(key string, token bool, now mono.Time) (copies int, sure bool)
	Look(ctx context.Context, patience time.Duration)
}

// sequels returns the writes that must follow those that Redis has just confirmed.
//
// A key copy is filled from its record. So its tombstone comes after the record's, or it could be filled with the old
// value in between. On Cluster the two also have different copies of each token, so a bump runs a second time.
func (p *Path) sequels(ctx context.Context, patience patienceFor, confirmed []remote.Write, awaited bool) (sequels []remote.Write) {
	sharded, now, looked := p.opts.Link.Sharded(), mono.Now(), false
	for i := range confirmed {
		w := &confirmed[i]
		if w.Bump && (w.Sequel || !sharded || !w.Changed()) || !w.Bump && keys.IsCopy(w.Key) {
			continue
		}
		copies, sure := p.opts.Copies.ToWrite(w.Key, w.Bump, now)
		if !sure && !looked {
			p.opts.Copies.Look(ctx, patience(0)())
			copies, _ = p.opts.Copies.ToWrite(w.Key, w.Bump, now)
			looked = true
		}
		if copies == 0 {
			continue
		}
		next := *w
		next.Defer()
		next.Begin(now, awaited)
		next.Sequel, next.Yields = true, false
		if w.Bump {
			sequels = append(sequels, next)
			continue
		}
		for n := 1; n <= copies; n++ {
			next.Key = keys.Copy(w.Key, n, sharded)
			sequels = append(sequels, next)
		}
	}
	return sequels
}

// sendAll is send, for writes and then their sequels. It leaves those unconfirmed once anything has failed.
func (p *Path) sendAll(ctx context.Context, patience patienceFor, bytes int, writes []remote.Write) attempt {
	first := patience(bytes)
	p.opts.Link.AwaitRouting(ctx, link.Write, first())
	a := p.send(ctx, first, writes)
	for chunk := range slices.Chunk(p.sequels(ctx, patience, a.confirmed, true), chunkWrites) {
		if a.cause != nil {
			a.unconfirmed = append(a.unconfirmed, chunk...)
			continue
		}
		next := p.send(ctx, patience(0), chunk)
		a.cause, a.unconfirmed, a.receipt = next.cause, next.unconfirmed, next.receipt
		a.applied = slices.Compact(append(a.applied, next.applied...))
		if next.published != nil {
			a.published = next.published
		}
	}
	return a
}

// CoversCopy is Covers for a key copy. It may have been filled from its record at any time before the last sequel, so
// a bump covers it whichever tokens that has replaced.
func (p *Path) CoversCopy(record, copy string, namespaces []string) bool {
	// In this order, since a record's write leaves the outbox only after its sequels have entered it.
	if _, covered := p.outbox.covers(&remote.Ref{Key: record, Tokens: namespaces}, namespaces); covered {
		return true
	}
	_, covered := p.outbox.covers(&remote.Ref{Key: copy}, nil)
	return covered
}
