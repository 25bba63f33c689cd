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

// addCaches makes a cache for each way of spelling a key or storing a value.
func (p *Peer) addCaches() error {
	zstd, err := codec.Zstd(codec.MessagePack(), 1<<20)
	if err != nil {
		return err
	}
	type byInt = tiered.CacheOptions[int, Row]
	type byString = tiered.CacheOptions[string, Row]
	same := func(id int) int { return id }
	parity := func(id int) []string { return []string{namespaceOf(id)} }
	nothing := func(context.Context) iter.Seq2[int, error] { return func(func(int, error) bool) {} }
	return errors.Join(
		add(p, byInt{Name: "product", Namespaces: parity}, same),
		add(p, byInt{Name: "cart", Namespaces: parity, Scope: tiered.ScopeTenant}, same),
		add(p, byInt{Name: "bystander"}, same),
		add(p, byInt{Name: "tenant"}, same), // this name has a spelling of its own
		add(p, byInt{Name: "custom", Key: func(id int) string { return awkward + strconv.Itoa(id) }}, same),
		add(p, byInt{Name: "msgpack", Codec: codec.MessagePack()}, same),
		add(p, byInt{Name: "zstd", Codec: zstd}, same),
		add(p, byInt{Name: "listed", ListKeys: nothing}, same),
		add(p, byString{Name: "string"}, func(id int) string { return awkward + strconv.Itoa(id) }),
		add(p, byString{Name: "long"}, func(id int) string { return strings.Repeat(awkward, 50) + strconv.Itoa(id) }),
		add(p, tiered.CacheOptions[structKey, Row]{Name: "struct"}, func(id int) structKey {
			return structKey{id, awkward, true, [2]byte{0xab, 1}}
		}),
		add(p, tiered.CacheOptions[tiered.KeyParts, Row]{Name: "parts"}, func(id int) tiered.KeyParts {
			return tiered.KeyOf(strconv.Itoa(id), awkward)
		}),
		add(p, tiered.CacheOptions[netip.Addr, Row]{Name: "text"}, func(id int) netip.Addr {
			return netip.AddrFrom16([16]byte{14: byte(id >> 8), 15: byte(id)})
		}),
	)
}

func namespaceOf(id int) string { return awkward + strconv.Itoa(id%2) }

// cache is a typedCache of any key type.
type cache interface {
	read(ctx context.Context, id int) (tiered.Entry[Row], error)
	write(ctx context.Context, w Write) error
}

type typedCache[K comparable] struct {
	cache  *tiered.Cache[K, Row]
	writer *tiered.CacheWriter[K]
	key    func(id int) K
}

func add[K comparable](p *Peer, opts tiered.CacheOptions[K, Row], key func(id int) K) error {
	opts.Load = func(ctx context.Context, _ K) (Row, error) { return ctx.Value(originKey{}).(*origin).load(ctx) }
	opts.Version = func(r Row) int64 { return r.Version }
	opts.Schema = p.schema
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
	p.caches[opts.Name] = typedCache[K]{c, w, key}
	return err
}

func (c typedCache[K]) read(ctx context.Context, id int) (tiered.Entry[Row], error) {
	return c.cache.GetEntry(ctx, c.key(id))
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

func (c typedCache[K]) write(ctx context.Context, w Write) error {
	var to writes[K] = c.cache
	if w.ByWriter {
		to = c.writer
	}
	key, spare := c.key(w.Key.ID), c.key(0) // a batch has more than one key
	switch w.Op {
	case "Set":
		return c.cache.Set(ctx, key, w.Row)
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
