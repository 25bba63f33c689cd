package integration_test

import (
	"context"
	"testing"

	"github.com/nearcache/nearcache/tiered"
)

// begin is the same instance inside a Tx.
func (in *instance) begin() (*instance, *tiered.Tx) {
	inside := *in
	var tx *tiered.Tx
	inside.ctx, tx = in.client.Begin(in.ctx)
	in.t.Cleanup(tx.Discard)
	return &inside, tx
}

// seeing reads a key through a loader that sees a row which is not committed.
func (in *instance) seeing(row product) int {
	in.t.Helper()
	got, err := in.cache.GetOrLoad(in.ctx, row.ID, func(context.Context, int) (product, error) { return row, nil })
	check(in.t, err)
	return got.Price
}

func TestTxHoldsEveryWriteUntilCommit(t *testing.T) {
	forWrites(t, allWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.pair()
		f.share(1, 4900)
		inside, tx := a.begin()
		sent := a.trafficOf(func() {
			change(inside, 1, 5900)
			inside.want(1, 5900, viaOrigin)
			inside.want(1, 5900, viaOrigin)
		})
		equal(t, "commands for the key", len(sent.named("write", "token", "publish", "lease", "fill", "mget")), 0)
		f.settle()
		a.want(1, 4900, viaLocal)
		b.want(1, 4900, viaLocal)

		check(t, tx.Commit(inside.ctx))
		tx.Discard()
		check(t, tx.Commit(inside.ctx))
		f.wantAll(1, 5900)
		inside.want(1, 5900, viaLocal)
		change(inside, 1, 6900) // the context is like any other now
		f.wantAll(1, 6900)
	})
}

func TestRolledBackTxLeavesNoTrace(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.share(1, 4900)
		f.origin.commit(2, 4900)
		inside, tx := a.begin()
		inside.want(1, 4900, viaLocal)
		check(t, inside.cache.Set(inside.ctx, 1, product{1, 1, 2}))
		equal(t, "a covered key", inside.seeing(product{1, 1, 2}), 1)
		equal(t, "a miss", inside.seeing(product{2, 1, 2}), 1)
		rows, err := inside.cache.GetMany(inside.ctx, []int{2, 3})
		check(t, err)
		equal(t, "rows", len(rows), 1)
		equal(t, "records", len(f.redisKeys("shop:product:[23]")), 0)

		tx.Discard()
		wantErrNaming(t, tx.Commit(a.ctx), "Discard")
		f.settle()
		b.want(1, 4900, viaLocal)
		a.want(2, 4900, viaOrigin)
		equal(t, "writes", a.cache.Stats().Invalidations, 0)
	})
}

// The loads that hold every permit may be waiting for the connection that the transaction has.
func TestTxLoadNeitherSharesNorQueues(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.commit(1, 4900)
		finish := f.slowRead(a, 1)
		inside, _ := a.begin()
		equal(t, "inside", inside.seeing(product{1, 1, 2}), 1)
		equal(t, "outside", finish().Value.Price, 4900)
	}, func(c *config) { c.Cache.MaxLoads = 1 })
}

func TestTxSendsItsWritesTogetherAndInOrder(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.instances[0].as("anna"), f.instances[1].as("anna")
		set := func(in *instance, id, price int) { check(t, in.cache.Set(in.ctx, id, product{ID: id, Price: price})) }
		set(a, 3, 1)
		inside, tx := a.begin()
		set(inside, 0, 1)
		check(t, inside.client.DropTenant(inside.ctx, "anna"))
		set(inside, 1, 1)
		set(inside, 1, 2)
		set(inside, 2, 1)
		check(t, inside.cache.Delete(inside.ctx, 2))
		b.want(3, 1)
		sent := a.trafficOf(func() { check(t, tx.Commit(a.ctx)) })
		if published := len(sent.named("publish")); published < 1 || published > 3 { // one may be sent again with its source
			t.Errorf("%d publishes", published)
		}
		f.settle()
		left, err := b.cache.GetMany(b.ctx, []int{0, 1, 2, 3})
		check(t, err)
		equal(t, "values left", len(left), 1)
		equal(t, "the last Set", left[1].Price, 2)
	}, tenanted, unversioned, noLoader)
}

func TestInnerTxLeavesItsValuesToTheOuter(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.share(1, 4900)
		outside, outer := a.begin()
		inside, inner := outside.begin()
		check(t, inside.cache.Set(inside.ctx, 1, product{1, 5900, 2}))
		check(t, inner.Commit(inside.ctx))
		equal(t, "in the outer Tx", inside.seeing(product{1, 5900, 2}), 5900)
		f.wantAll(1, 4900)
		f.origin.commit(1, 5900)
		check(t, outer.Commit(a.ctx))
		f.wantAll(1, 5900)
		equal(t, "floor", b.inspect(1).Floor, 2)
	})
}

func TestTxCommitFailsAsAnyWrite(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.share(1, 4900)
		inside, tx := a.begin()
		f.update(inside, 1, 5900)
		a.proxy.Refuse()
		wantErr(t, tx.Commit(a.ctx), tiered.ErrDeferred)
		a.want(1, 5900)
		f.heal()
		b.want(1, 5900)
	})
}
