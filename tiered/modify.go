package tiered

import (
	"context"
	"errors"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/writes"
	"github.com/nearcache/nearcache/remote"
)

// Modify replaces a value with what change makes of it, in a cache with no loader, and restarts its TTL. It cannot undo
// a write that comes between its read and its own: it then calls change again, with what is there now. A Bump or Clear in
// between drops the result instead. If change returns an error, nothing is stored and Modify returns that error; so return
// one for a session that is not found. End a session with Delete: MarkDeleted loses to a Modify that raises the version.
//
// Without Redis it fails, and does not call change. After [ErrDeferred] the value is stored, but other instances may not
// have heard yet. Any other error from Redis says whether the outcome is unknown; nothing is retried. A [Tx] does not hold it.
func (c *Cache[K, V]) Modify(ctx context.Context, key K, change func(value V, found bool) (V, error)) error {
	return modifier[K, V]{c.setter}.modify(ctx, key, change)
}

// Touch restarts a value's TTL, in a cache with no loader. It returns [ErrMiss] if there is no value, and never brings
// back one that has been deleted. Without Redis it fails, and is not retried. A [Tx] does not hold it.
func (c *Cache[K, V]) Touch(ctx context.Context, key K) error {
	return modifier[K, V]{c.setter}.touch(ctx, key)
}

// modifier makes the writes that go on from the value that Redis has.
type modifier[K comparable, V any] struct{ *setter[K, V] }

// target also reports whether a Tx of ctx holds a write that covers the key.
func (m modifier[K, V]) target(ctx context.Context, method string, key K) (t *writes.Target, tenant string, held bool, err error) {
	if m.hasLoader() || m.opts.DependsOn != nil {
		return nil, "", false, m.keys.Errorf("%s is for a cache with no loader and no DependsOn: change the origin in Update", method)
	}
	if tenant, err = m.keys.tenant(ctx); err != nil {
		return nil, "", false, err
	}
	t = &writes.Target{Cache: m.keys.Name, Namespaces: m.keys.namespaces(tenant, key), Life: m.opts.TTL + m.grace()}
	m.schema.want(&t.Ref)
	t.Ref.Key, err = m.keys.redisKey(tenant, key)
	tx := m.invalidator.txs.in(ctx)
	return t, tenant, tx != nil && tx.covers(t.Ref.Key, t.Namespaces), err
}

// found leaves out a value that GetOrLoad stored as short-lived or with dependencies, which must not outlast those.
func (m modifier[K, V]) found(seen *remote.Query) bool {
	v := &seen.Value
	return seen.Fresh(mono.Now()) && !v.NotFound && (v.Schema == m.schema.onlyCopy || !v.Short && v.Dependencies == "")
}

func (m modifier[K, V]) decode(seen *remote.Query) (V, error) {
	value, err := m.values.decode(seen.Value.Bytes)
	if err != nil {
		m.counts.decodeErrors.Add(1)
		err = m.keys.Errorf("cannot decode the value of %s, which is unchanged: %w", seen.Key, err)
	}
	return value, err
}

func (m modifier[K, V]) modify(ctx context.Context, key K, change func(V, bool) (V, error)) error {
	t, tenant, held, err := m.target(ctx, "Modify", key)
	switch {
	case err != nil:
		return err
	case change == nil:
		return m.keys.Errorf("Modify was given a nil function")
	case held:
		return m.keys.Errorf("the Tx holds a write to %s, which would undo a Modify: commit it first", t.Ref.Key)
	}
	err = m.service.writes.Modify(ctx, t, func(seen *remote.Query) (w remote.Write, err error) {
		var value V
		found := m.found(seen)
		if found {
			if value, err = m.decode(seen); err != nil {
				return w, err
			}
		}
		if value, err = change(value, found); err != nil {
			return w, err
		}
		return m.write(tenant, key, value, &remote.Change{Schema: m.schema.onlyCopy, Seen: seen, Found: found})
	})
	if err == nil || errors.Is(err, ErrDeferred) {
		m.counts.addWrites(1, err)
	}
	return m.counted(err)
}

// write completes change, and returns the write that carries it.
func (m modifier[K, V]) write(tenant string, key K, value V, change *remote.Change) (remote.Write, error) {
	w, err := m.tombstone(tenant, key, value)
	if err != nil {
		return w, err
	}
	if w.Floor.Set && !change.Seen.Admits(w.Floor.Version, mono.Now()) {
		return w, m.keys.Errorf("version %d of %s is older than one that has been written, so the value is unchanged", w.Floor.Version, w.Key)
	}
	change.Payload, err = m.payload(key, value, "the old one stays")
	w.Change = change
	return w, err
}

func (m modifier[K, V]) touch(ctx context.Context, key K) error {
	t, _, held, err := m.target(ctx, "Touch", key)
	if err != nil {
		return err
	}
	if held {
		return ErrMiss // as Get would say
	}
	return m.counted(m.service.writes.Touch(ctx, t, func(seen *remote.Query) (remote.Payload, error) {
		if !m.found(seen) {
			return remote.Payload{}, ErrMiss
		}
		if m.opts.TTLFor == nil {
			return remote.Payload{Life: m.opts.TTL, Grace: m.grace()}, nil
		}
		value, err := m.decode(seen)
		if err != nil {
			return remote.Payload{}, err
		}
		return m.payload(key, value, "it is not renewed")
	}))
}

func (m modifier[K, V]) counted(err error) error {
	if errors.Is(err, writes.ErrUnread) || errors.Is(err, writes.ErrUnconfirmed) {
		m.counts.redisErrors.Add(1)
	}
	return err
}

func (m modifier[K, V]) grace() time.Duration {
	return max(m.opts.StaleWhileRevalidate, m.opts.StaleIfError)
}
