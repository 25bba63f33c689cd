package tiered

import (
	"context"
	"errors"
	"fmt"

	"github.com/nearcache/nearcache/internal/writes"
	"github.com/nearcache/nearcache/remote"
)

// Update announces a write, calls commit, and then invalidates with the version that it returns; zero means none. If this
// process dies after the commit, no instance serves the old value for longer than MaxStaleness.
//
// It returns commit's error. A commit that fails or panics may still land, so the key is invalidated then too. Trouble
// with Redis never stops the commit, and is logged and retried; only a strict cache returns it, as [ErrDeferred], which
// means committed but not confirmed. For a bad key, [ErrNoTenant] or [ErrClosed], commit is not called.
//
// A commit that deletes the row returns zero, since its last version would let a lagging replica's row back in.
//
// Inside a [Tx], commit runs at once and the invalidation is held, for [Tx.Prepare] to announce.
func (c *Cache[K, V]) Update(ctx context.Context, key K, commit func(context.Context) (version int64, err error)) error {
	return c.invalidator.update(ctx, key, commit)
}

// Update is like [Cache.Update]. After [ErrMismatch] the commit has been made. A writer that has never reached Redis cannot tell
// whether the cache is strict, and so returns [ErrDeferred].
func (c *CacheWriter[K]) Update(ctx context.Context, key K, commit func(context.Context) (version int64, err error)) error {
	return c.invalidator.update(ctx, key, commit)
}

func (in *invalidator[K]) update(ctx context.Context, key K, commit func(context.Context) (int64, error)) error {
	if commit == nil {
		return in.keys.Errorf("Update was given a nil function")
	}
	if in.onlyCopy { // a commit shows that there is an origin, as for a cache that is read with GetOrLoad
		withOrigin := *in
		withOrigin.onlyCopy = false
		in = &withOrigin
	}
	tenant, err := in.keys.tenant(ctx)
	if err != nil {
		return err
	}
	w, err := in.tombstone(tenant, deletion, key, 0)
	if err != nil {
		return err
	}
	announced, err := in.announce(ctx, w)
	if err != nil {
		return err
	}

	committed := false
	defer func() { // also after a panic
		if !committed {
			in.abandon(ctx, w, announced)
		}
	}()
	version, err := commit(ctx)
	if err != nil {
		return err
	}
	committed = true

	var bad error
	if version > 0 {
		w.Unversioned, w.Floor = false, remote.Floor{Set: true, Version: version}
	} else if version < 0 {
		bad = in.keys.Errorf("the commit is made, but its version %d of %s is negative, and counts as none", version, w.Key)
	}
	err = in.deliver(ctx, tenant, []remote.Write{w}, func(batch []remote.Write) error {
		open := announced
		announced = nil // a CacheWriter may send twice
		return in.send(ctx, batch, open...)
	})
	return also(bad, in.afterCommit(err))
}

// announce returns nothing inside a Tx.
func (in *invalidator[K]) announce(ctx context.Context, w remote.Write) ([]*writes.Announcement, error) {
	if in.txs.in(ctx) != nil {
		return nil, nil
	}
	batch := []remote.Write{w}
	if in.claim != nil {
		in.lengthen(batch)
	}
	announcement, err := in.service.intents.Announce(ctx, in.keys.Name, batch)
	if announcement == nil {
		return nil, err
	}
	in.counts.addWrites(0, err)
	if err != nil {
		in.service.log.Warn("Redis has not confirmed an announcement; the commit goes ahead", in.keys.Subject(), err)
	}
	return []*writes.Announcement{announcement}, nil
}

func (in *invalidator[K]) abandon(ctx context.Context, w remote.Write, announced []*writes.Announcement) {
	if announced == nil {
		in.logUnconfirmed(in.send(ctx, []remote.Write{w}))
		return
	}
	n, err := in.service.intents.Abandon(in.keys.Name, nil, announced...)
	in.counts.addWrites(n, err)
	in.logUnconfirmed(err)
}

// afterCommit is what Update makes of its write's error. Its caller must not take that for a commit that failed.
func (in *invalidator[K]) afterCommit(err error) error {
	if errors.Is(err, ErrMismatch) {
		return err
	}
	in.logUnconfirmed(err)
	switch {
	case err == nil || !in.isStrict():
		return nil
	case errors.Is(err, ErrDeferred):
		return err
	default:
		return fmt.Errorf("%w: %s", ErrDeferred, err.Error()) // not wrapped, since ErrClosed says that there was no commit
	}
}

func (in *invalidator[K]) logUnconfirmed(err error) {
	if err != nil {
		in.service.log.Warn("Redis has not confirmed the write that follows a commit", in.keys.Subject(), err)
	}
}

// isStrict is also true for a CacheWriter that has never been able to find out.
func (in *invalidator[K]) isStrict() bool {
	return in.strict || in.service.bus.MayBeStrict(in.keys.Mark) || in.claim != nil && !in.service.census.WasNotStrict(in.keys.Name)
}
