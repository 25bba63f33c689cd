package integration_test

import (
	"context"
	"testing"
	"time"

	"github.com/nearcache/nearcache/codec"
	"github.com/nearcache/nearcache/codec/fastjson"
	"github.com/nearcache/nearcache/tiered"
)

// schemaPerInstance is a rolling deploy: instance i runs Schema i.
func schemaPerInstance(c *config) { c.Cache.Schema = c.Index }

func TestTwoSchemasShareARecordAndAThirdEvictsTheOlder(t *testing.T) {
	onEach(t, 3, func(t *testing.T, f *fleet) {
		a, b, c := f.instances[0], f.instances[1], f.instances[2]
		f.origin.commit(1, 4900)
		a.want(1, 4900, viaOrigin)
		b.want(1, 4900, viaOrigin)
		for range 3 {
			a.want(1, 4900, viaRedis)
			b.want(1, 4900, viaRedis)
		}
		equal(t, "records", len(f.redisKeys("shop:product:*")), 1)

		c.want(1, 4900, viaOrigin)
		b.want(1, 4900, viaRedis)
		a.want(1, 4900, viaOrigin)
	}, schemaPerInstance, admit(tiered.AdmitNone))
}

func TestWriteByEitherSchemaReachesBoth(t *testing.T) {
	forWrites(t, allWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		f.share(1, 4900)
		for n, writer := range f.instances {
			change(writer, 1, 5900+n)
			f.wantAll(1, 5900+n)

			f.origin.commit(10+n, 4900)
			finish := f.slowRead(f.instances[1-n], 10+n)
			change(writer, 10+n, 5900)
			finish()
			f.wantAll(10+n, 5900)
		}
	}, schemaPerInstance)
}

func TestFloorAndRemovalHoldAcrossSchemas(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.share(1, 4900)
		f.share(2, 4900)
		old := b.get(1).Value
		catchUp := f.origin.lag()
		check(t, a.cache.Set(a.ctx, 1, f.origin.commit(1, 5900)))
		check(t, a.cache.MarkDeleted(a.ctx, 2, f.origin.remove(2)))
		check(t, b.cache.Set(b.ctx, 1, old))
		f.settle()
		equal(t, "Behind", b.get(1).Behind, true)
		equal(t, "Behind", b.get(2).Behind, true)
		a.want(1, 5900, viaRedis)
		a.wantNotFound(2, viaRedis)
		catchUp()
		b.want(1, 5900)
		b.wantNotFound(2)
	}, schemaPerInstance, maxWait(20*time.Millisecond))
}

func TestSchemasThatMissTogetherBothEndUpCached(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.commit(1, 4900)
		finish := f.slowRead(a, 1)
		waiting := b.joinGet(1)
		finish()
		equal(t, "source", waiting.must().Source, viaOrigin)
		a.want(1, 4900, viaRedis)
		b.want(1, 4900, viaRedis)
	}, schemaPerInstance, admit(tiered.AdmitNone), maxWait(time.Hour))
}

func TestOneSchemasTroubleLeavesTheOthersValue(t *testing.T) {
	const ttl = 20 * time.Millisecond
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a, b := f.instances[0], f.add(func(c *config) { c.Cache.TTL, c.Cache.LoadTimeout = ttl, time.Second })
		f.origin.commit(1, 4900)
		a.get(1)
		b.get(1)
		outlast(ttl)
		a.want(1, 4900, viaRedis)
		f.origin.fail(errOriginDown)
		wantErr(t, errOf(b.cache.Get(b.ctx, 1)), errOriginDown)
		a.want(1, 4900, viaRedis)
		if left := f.admin.PTTL(a.ctx, recordKey(1)).Val(); left < 50*time.Minute {
			t.Fatalf("the record expires in %v", left)
		}
	}, schemaPerInstance, admit(tiered.AdmitNone))
}

// skuCache holds a struct whose one field has the type of sku.
func skuCache[T any](in *instance, schema int, sku T) *tiered.Cache[int, struct{ SKU T }] {
	return newCache(in, tiered.CacheOptions[int, struct{ SKU T }]{
		Name: "sku", Schema: schema, Admit: tiered.AdmitNone, TTL: time.Hour,
		Load: func(context.Context, int) (struct{ SKU T }, error) { return struct{ SKU T }{sku}, nil },
	})
}

func TestChangedTypeIsNeverDecodedOnceSchemaIsRaised(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		before, after := skuCache(a, 1, "7"), skuCache(b, 2, 7)
		for _, from := range []tiered.Source{viaOrigin, viaRedis} {
			wantEntry(a, before, 1, struct{ SKU string }{"7"}, from)
			wantEntry(b, after, 1, struct{ SKU int }{7}, from)
		}
		equal(t, "DecodeErrors", before.Stats().DecodeErrors+after.Stats().DecodeErrors, 0)
	})
}

// mislabelled is a change of encoding that no fingerprint shows: its codecs have no name.
type mislabelled struct{ tiered.Codec }

func TestChangedEncodingWithoutANewSchemaIsRepaired(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		opts := tiered.CacheOptions[int, string]{Name: "sku", Admit: tiered.AdmitNone, TTL: time.Hour, Load: loading[int](new("seven"))}
		opts.Codec = mislabelled{fastjson.Codec()}
		before := newCache(a, opts)
		opts.Codec = mislabelled{codec.MessagePack()}
		after := newCache(b, opts)
		wantEntry(a, before, 1, "seven", viaOrigin)
		wantEntry(b, after, 1, "seven", viaOrigin)
		wantEntry(b, after, 1, "seven", viaRedis)
		wantEntry(a, before, 1, "seven", viaOrigin)
		wantEntry(a, before, 1, "seven", viaRedis)
		equal(t, "DecodeErrors of the old code", before.Stats().DecodeErrors, 1)
		equal(t, "DecodeErrors of the new code", after.Stats().DecodeErrors, 1)
		equal(t, "a log that says what to do", b.logs.contains("raise Schema"), true)
	})
}

func TestDamagedRecordIsAMissThatTheFillRepairs(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a, key := f.instances[0], recordKey(1)
		f.origin.commit(1, 4900)
		a.get(1)
		whole := f.admin.Get(a.ctx, key).Val()
		damages := []func() error{func() error { f.evict(key); return f.admin.HSet(a.ctx, key, "price", 1).Err() }}
		for _, junk := range []string{"", `{"price":1}`, "nc1|", whole[:len(whole)-1], "nc2" + whole[3:]} {
			damages = append(damages, func() error { return f.admin.Set(a.ctx, key, junk, 0).Err() })
		}
		for _, damage := range damages {
			check(t, damage())
			a.want(1, 4900, viaOrigin)
			a.want(1, 4900, viaRedis)
			check(t, damage())
			f.update(a, 1, 4900)
			equal(t, "the tombstone expires", f.admin.PTTL(a.ctx, key).Val() > 0, true)
		}
	}, admit(tiered.AdmitNone))
}
