package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/codec"
	"github.com/nearcache/nearcache/tiered"
)

// awkward has every character that a Redis key escapes.
const awkward = "a:b{c}#d%e ü"

type structKey struct {
	ID     int
	region string
	Live   bool
	Digest [2]byte
}

func same(id int) int               { return id }
func parity(id int) []string        { return []string{namespaceOf(id)} }
func awkwardKey(id int) string      { return awkward + strconv.Itoa(id) }
func newStructKey(id int) structKey { return structKey{id, awkward, true, [2]byte{0xab, 1}} }
func newAddr(id int) netip.Addr     { return netip.AddrFrom16([16]byte{14: byte(id >> 8), 15: byte(id)}) }

// addCaches makes a cache with a loader for each way of spelling a key or storing a value.
func (p *Peer) addCaches() error {
	zstd, err := codec.Zstd(codec.MessagePack(), 1<<20)
	if err != nil {
		return err
	}
	type byInt = tiered.CacheOptions[int, Row]
	type byString = tiered.CacheOptions[string, Row]
	nothing := func(context.Context) iter.Seq2[int, error] { return func(func(int, error) bool) {} }
	return errors.Join(
		addLoaded(p, byInt{Name: "product", Namespaces: parity}, same),
		addLoaded(p, byInt{Name: "cart", Namespaces: parity, Scope: tiered.ScopeTenant}, same),
		addLoaded(p, byInt{Name: "bystander"}, same),
		addLoaded(p, byInt{Name: "tenant"}, same), // this name has a spelling of its own
		addLoaded(p, byInt{Name: "custom", Key: awkwardKey}, same),
		addLoaded(p, byInt{Name: "msgpack", Codec: codec.MessagePack()}, same),
		addLoaded(p, byInt{Name: "zstd", Codec: zstd}, same),
		addLoaded(p, byInt{Name: "listed", ListKeys: nothing}, same),
		addLoaded(p, byString{Name: "string"}, awkwardKey),
		addLoaded(p, byString{Name: "long"}, func(id int) string { return strings.Repeat(awkward, 50) + strconv.Itoa(id) }),
		addLoaded(p, tiered.CacheOptions[structKey, Row]{Name: "struct"}, newStructKey),
		addLoaded(p, tiered.CacheOptions[tiered.KeyParts, Row]{Name: "parts"}, func(id int) tiered.KeyParts {
			return tiered.KeyOf(strconv.Itoa(id), awkward)
		}),
		addLoaded(p, tiered.CacheOptions[netip.Addr, Row]{Name: "text"}, newAddr),
	)
}

func namespaceOf(id int) string { return awkward + strconv.Itoa(id%2) }

// cache is a typedCache of any types.
type cache interface {
	read(ctx context.Context, id int) (Result, error)
	write(ctx context.Context, w Write) error
}

type typedCache[K comparable, V any] struct {
	cache  *tiered.Cache[K, V]
	writer *tiered.CacheWriter[K]
	key    func(id int) K
	form   form[V]
}

// form is how a cache's values hold a Row.
type form[V any] struct {
	wrap   func(Row) V
	unwrap func(V) (Row, error)
}

func addLoaded[K comparable](p *Peer, opts tiered.CacheOptions[K, Row], key func(id int) K) error {
	opts.Load = func(ctx context.Context, _ K) (Row, error) { return ctx.Value(originKey{}).(*origin).load(ctx) }
	opts.Version = func(r Row) int64 { return r.Version }
	opts.Schema = p.schema
	return add(p, opts, key, form[Row]{func(r Row) Row { return r }, func(r Row) (Row, error) { return r, nil }})
}

func add[K comparable, V any](p *Peer, opts tiered.CacheOptions[K, V], key func(id int) K, f form[V]) error {
	if opts.Scope != tiered.ScopeTenant {
		opts.Scope = tiered.ScopeGlobal
	}
	if !p.defaults {
		opts.Admit, opts.MaxWait = tiered.AdmitAll, 20*time.Millisecond
		opts.TTL, opts.LocalTTL, opts.NotFoundTTL, opts.FenceTTL, opts.LoadTimeout = time.Hour, time.Hour, time.Hour, time.Hour, time.Hour
	}
	c, err := tiered.NewCache(p.client, opts)
	if err != nil {
		return err
	}
	w, err := tiered.NewCacheWriter(p.writer, tiered.CacheWriterOptions[K]{Name: opts.Name, Scope: opts.Scope, Key: opts.Key, FenceTTL: opts.FenceTTL})
	p.caches[opts.Name] = typedCache[K, V]{c, w, key, f}
	return err
}

func (c typedCache[K, V]) read(ctx context.Context, id int) (Result, error) {
	entry, err := c.cache.GetEntry(ctx, c.key(id))
	result := Result{Source: entry.Source, Behind: entry.Behind}
	if err == nil {
		result.Row, err = c.form.unwrap(entry.Value)
	}
	return result, err
}

// writes is what a Cache and a CacheWriter have in common.
type writes[K comparable] interface {
	Invalidate(context.Context, K, int64) error
	InvalidateMany(context.Context, map[K]int64) error
	Delete(context.Context, K) error
	DeleteMany(context.Context, []K) error
	MarkDeleted(context.Context, K, int64) error
	Bump(context.Context, ...string) error
	Clear(context.Context) error
}

func (c typedCache[K, V]) write(ctx context.Context, w Write) error {
	var to writes[K] = c.cache
	if w.ByWriter {
		to = c.writer
	}
	key, spare := c.key(w.Key.ID), c.key(0) // a batch has more than one key
	switch w.Op {
	case "Set":
		return c.cache.Set(ctx, key, c.form.wrap(w.Row))
	case "Invalidate":
		return to.Invalidate(ctx, key, w.Row.Version)
	case "InvalidateMany":
		return to.InvalidateMany(ctx, map[K]int64{spare: 1, key: w.Row.Version})
	case "Delete":
		return to.Delete(ctx, key)
	case "DeleteMany":
		return to.DeleteMany(ctx, []K{spare, key})
	case "MarkDeleted":
		return to.MarkDeleted(ctx, key, w.Row.Version)
	case "MarkDeletedMany":
		return c.writer.MarkDeletedMany(ctx, map[K]int64{spare: 1, key: w.Row.Version})
	case "Bump":
		return to.Bump(ctx, namespaceOf(w.Key.ID))
	case "Clear":
		return to.Clear(ctx)
	}
	return fmt.Errorf("no such write: %q", w.Op)
}

type (
	tenantKey struct{}
	originKey struct{}
)

func asTenant(k Key) context.Context {
	return context.WithValue(context.Background(), tenantKey{}, k.Tenant)
}

func tenantOf(ctx context.Context) string {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant
}

// origin answers the loads of one read.
type origin struct {
	read            Read
	pause           chan<- struct{}
	loaded, primary atomic.Bool
}

func (o *origin) load(ctx context.Context) (Row, error) {
	row := o.read.Origin
	if tiered.NeedsPrimary(ctx) {
		o.primary.Store(true)
	}
	if !o.loaded.Swap(true) && o.read.Slow != nil {
		row = *o.read.Slow
		o.pause <- struct{}{}
		o.pause <- struct{}{}
	}
	if row.Version == 0 {
		return Row{}, tiered.ErrNotFound
	}
	return row, nil
}
