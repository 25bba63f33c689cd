package integration_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func TestBumpDropsItsGroupInEveryCacheAndNothingElse(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		lists := newCache(b, lasting(tiered.CacheOptions[string, int]{
			Name: "list", Namespaces: func(name string) []string { return []string{name} },
			Load: func(context.Context, string) (int, error) { return 0, nil },
		}))
		for id := range 4 {
			f.share(id, 4900)
		}
		wantEntry(b, lists, "odd", 0, viaOrigin)
		wantEntry(b, lists, "other", 0, viaOrigin)

		check(t, a.cache.Bump(a.ctx, "odd", "unused"))
		f.settle()
		a.want(1, 4900, viaOrigin)
		b.want(3, 4900, viaOrigin)
		wantEntry(b, lists, "odd", 0, viaOrigin)
		a.want(0, 4900, viaLocal)
		b.want(2, 4900, viaLocal)
		wantEntry(b, lists, "other", 0, viaLocal)
		f.add().want(0, 4900, viaRedis)

		check(t, a.cache.Clear(a.ctx))
		f.settle()
		b.want(0, 4900, viaOrigin)
		b.want(1, 4900, viaOrigin)
		wantEntry(b, lists, "odd", 0, viaLocal)
	}, inGroups)
}

func TestGroupWritesCostTheSameWhateverIsCached(t *testing.T) {
	forWrites(t, groupWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a := f.instances[0]
		change(a, 0, 100) // teaches Redis the scripts
		check(t, errOf(a.cache.GetMany(a.ctx, f.origin.seed(300, 4900))))
		before := f.admin.Get(a.ctx, recordKey(7)).Val()
		sent := a.trafficOf(func() { change(a, 7, 5900) })
		if len(sent.commands) != 2 || len(sent.named("token", "publish")) != 2 || sent.roundTrips > 1 {
			t.Fatalf("sent %q in %d round trips", sent.commands, sent.roundTrips)
		}
		equal(t, "record", f.admin.Get(a.ctx, recordKey(7)).Val(), before)
		a.want(7, 5900, viaOrigin)
	})
}

func TestLostTokenRevivesNothing(t *testing.T) {
	forWrites(t, groupWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.pair()
		tokens := []string{"shop:#ns:all", "shop:#cache:product"}
		for id := range 3 {
			f.origin.commit(id, 4900)
			f.origin.commit(10+id, 4900)
			b.want(id, 4900)
			finish := f.slowRead(b, 10+id)
			f.origin.commit(10+id, 5900)
			change(a, id, 5900)
			f.evict(tokens...)
			if id > 0 {
				a.wantNotFound(20 + id) // makes fresh tokens
			}
			finish()
			b.want(id, 5900, viaOrigin)
			a.want(10+id, 5900, viaOrigin)
		}
	}, admit(tiered.AdmitNone))
}

func TestDamagedTokenIsReplaced(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		const token = "shop:#ns:all"
		f.origin.commit(1, 4900)
		a.get(1)
		for _, damage := range []func() error{
			func() error { return f.admin.Set(a.ctx, token, "junk", 0).Err() },
			func() error { f.evict(token); return f.admin.LPush(a.ctx, token, "junk").Err() },
		} {
			check(t, damage())
			a.want(1, 4900, viaOrigin)
			a.want(1, 4900, viaRedis)
			check(t, damage())
			check(t, a.cache.Bump(a.ctx, "all"))
		}
	}, inGroups, admit(tiered.AdmitNone))
}

func TestTokensOutliveTheirRecords(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		check(t, a.cache.Set(a.ctx, 1, f.origin.commit(1, 4900)))
		check(t, a.cache.Bump(a.ctx, "even"))
		f.origin.commit(2, 4900)
		a.get(2)
		check(t, a.cache.Bump(a.ctx, "odd")) // must not shorten the token
		for _, token := range []string{"shop:#cache:product", "shop:#ns:all", "shop:#ns:odd", "shop:#ns:even"} {
			if ttl := f.admin.PTTL(a.ctx, token).Val(); ttl < f.admin.PTTL(a.ctx, recordKey(1)).Val() {
				t.Errorf("%s expires in %v, before a record that needs it", token, ttl)
			}
		}
	}, inGroups, func(c *config) { c.Cache.TTL, c.Cache.Jitter, c.Cache.StaleIfError = 5*time.Hour, -1, time.Hour })
}

func TestOrderOfNamespacesDoesNotMatter(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		f.share(1, 4900)
		f.add(func(c *config) { c.Cache.Namespaces = func(int) []string { return []string{"odd", "all"} } }).want(1, 4900, viaRedis)
	}, inGroups)
}

func TestNamespaceIsOnlyText(t *testing.T) {
	names := []string{"", "a", "a:b", "a%3Ab", "{a}", "#all", "*", "a\x00\xff\r\n", fmt.Sprintf("%600d", 1), fmt.Sprintf("%600d", 2)}
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a, ids := f.instances[0], f.origin.seed(len(names), 4900)
		check(t, errOf(a.cache.GetMany(a.ctx, ids)))
		for id, name := range names {
			check(t, a.cache.Bump(a.ctx, name))
			check(t, errOf(a.cache.GetMany(a.ctx, ids)))
			equal(t, "keys loaded after Bump of "+name, fmt.Sprint(f.origin.calls()[1+id].ids), fmt.Sprint([]int{id}))
		}
	}, func(c *config) { c.Cache.Namespaces = func(id int) []string { return names[id : id+1] } })
}

// A write without a version may stand for a later commit than the value of a Set that arrives after it.
func TestLateSetCannotUndoAWriteWithoutAVersion(t *testing.T) {
	forWrites(t, append([]writeCase{keyWrites[1], keyWrites[4]}, groupWrites...), func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.pair()
		onTheWire := f.origin.commit(1, 4900)
		hold := b.proxy.HoldRequests(testbed.Is("write"))
		set := laterErr(t, func() error { return b.cache.Set(b.ctx, 1, onTheWire) })
		await(t, "the Set", hold.Reached)
		change(a, 1, 5900)
		hold.Release()
		set.must()
		f.wantAll(1, 5900)

		notYetSent := f.origin.commit(2, 4900)
		change(a, 2, 5900)
		check(t, b.cache.Set(b.ctx, 2, notYetSent))
		f.wantAll(2, 5900)
	})
}

func TestReplicaLagEndsWhatWasLoadedSoonAfterAWrite(t *testing.T) {
	const lag = 300 * time.Millisecond
	history := func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.pair()
		f.share(1, 4900)
		catchUp := f.origin.lag()
		change(a, 1, 5900)
		change(a, 2, 100) // the replica has no such row
		f.settle()
		b.want(1, 4900, viaOrigin)
		a.want(1, 4900)
		b.wantNotFound(2)
		catchUp()
		outlast(lag)
		a.want(1, 5900, viaOrigin) // and not as an expired value either
		b.want(1, 5900, viaRedis)
		b.want(2, 100)
		if left := b.inspect(1).Redis.ExpiresIn; left < 50*time.Minute {
			t.Fatalf("a value loaded after the window lives only %v", left)
		}
	}
	lagging := func(c *config) {
		c.Cache.ReplicaLag, c.Cache.StaleWhileRevalidate, c.Cache.FenceTTL = lag, time.Hour, time.Millisecond
	}
	t.Parallel()
	t.Run("versioned", func(t *testing.T) {
		forWrites(t, append([]writeCase{keyWrites[1]}, groupWrites...), history, lagging)
	})
	t.Run("unversioned", func(t *testing.T) { forWrites(t, keyWrites[:3], history, lagging, unversioned) })
}

func TestLoadThatOutlastsReplicaLagIsNotKept(t *testing.T) {
	const lag = time.Second
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.commit(1, 4900)
		catchUp := f.origin.lag()
		f.origin.commit(1, 5900)
		began := time.Now()
		check(t, a.cache.Bump(a.ctx, "all"))
		finish := f.slowRead(b, 1)
		inWindow := time.Since(began) < lag-50*time.Millisecond
		catchUp()
		outlast(lag)
		equal(t, "price on the replica", finish().Value.Price, 4900)
		if inWindow { // otherwise the machine stalled, and the replica lagged for longer than was promised
			f.wantAll(1, 5900)
		}
	}, inGroups, func(c *config) { c.Cache.ReplicaLag = lag })
}

func TestReadAfterReplicaLagJoinsNoLoadFromBeforeIt(t *testing.T) {
	const lag = 2 * time.Second
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.commit(1, 4900)
		catchUp := f.origin.lag()
		f.origin.commit(1, 5900)
		check(t, a.cache.Delete(a.ctx, 1))
		finish := f.slowRead(a, 1)
		catchUp()
		outlast(lag)
		late := a.joinGet(1)
		finish()
		equal(t, "price", late.must().Value.Price, 5900)
	}, func(c *config) { c.Cache.ReplicaLag = lag })
}
