package integration_test

// A loader takes a transaction from its context, with no Begin. examples/catalog has this on real databases.

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/tiered"
)

// draftTx has a transaction's shape, and sees every product at a price that is never committed.
type draftTx struct{ queries atomic.Int64 }

const draftPrice = 666

func (*draftTx) Commit() error   { return nil }
func (*draftTx) Rollback() error { return nil }

type draftKey struct{}

func (in *instance) inDraft(tx *draftTx) *instance {
	acting := *in
	acting.ctx = context.WithValue(in.ctx, draftKey{}, tx)
	return &acting
}

func readsDrafts(c *config) {
	committed := c.Cache.LoadMany
	c.Cache.Load = nil
	c.Cache.LoadMany = func(ctx context.Context, ids []int) (map[int]product, error) {
		tx, _ := ctx.Value(draftKey{}).(*draftTx)
		rows, err := committed(ctx, ids)
		if tx != nil {
			tx.queries.Add(1)
			for id, row := range rows {
				rows[id] = product{id, draftPrice, row.Version + 1}
			}
		}
		return rows, err
	}
}

func TestLoadThatTakesATransactionIsKeptNowhere(t *testing.T) {
	t.Parallel()
	for name, read := range map[string]func(*instance) error{
		"Get":     func(in *instance) error { in.want(1, draftPrice); return nil },
		"GetMany": func(in *instance) error { return errOf(in.cache.GetMany(in.ctx, []int{0, 1})) },
		"Warm":    func(in *instance) error { return in.cache.Warm(in.ctx, slices.Values([]int{0, 1})) },
		"without Redis": func(in *instance) error {
			defer in.client.SetMode(tiered.ModeNormal)
			in.client.SetMode(tiered.ModeBypass)
			return errOf(in.cache.Get(in.ctx, 1))
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, 2, func(t *testing.T, f *fleet) {
				a, b := f.pair()
				f.origin.seed(2, 4900)
				for range 2 { // before the cache knows where transactions are, and after
					check(t, read(a.inDraft(new(draftTx))))
				}
				b.want(1, 4900, viaOrigin)
				a.want(1, 4900, viaRedis)
				equal(t, "whether the log names the remedies", a.logs.contains("Client.Begin") && a.logs.contains("LoadContext"), true)
			}, readsDrafts, maxWait(time.Hour))
		})
	}
}

func TestLoadThatTakesATransactionIsGivenToNoOtherRead(t *testing.T) {
	t.Parallel()
	for name, failure := range map[string]error{"its value": nil, "its error": errOriginDown} {
		t.Run(name, func(t *testing.T) {
			onEach(t, 1, func(t *testing.T, f *fleet) {
				a := f.instances[0]
				f.origin.commit(1, 4900)
				g, heal := f.origin.gateNext(), f.origin.fail(failure)
				first := a.inDraft(new(draftTx)).getLater(1)
				g.wait()
				heal()
				second := a.joinGet(1)
				g.open()
				got, err := first.result()
				wantErr(t, err, failure)
				equal(t, "whether the transaction got its own row", got.Value.Price == draftPrice, failure == nil)
				equal(t, "price for the other read", second.must().Value.Price, 4900)
			}, readsDrafts)
		})
	}
}

func TestTransactionReachesNoOuterCacheThroughItsLoader(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.seed(2, 4900)
		prices := newCache(a, lasting(tiered.CacheOptions[int, int]{Name: "price", Load: func(ctx context.Context, id int) (int, error) {
			row, err := a.cache.Get(ctx, id)
			return row.Price, err
		}}))
		for id := range 2 {
			wantEntry(a.inDraft(new(draftTx)), prices, id, draftPrice, viaOrigin)
			wantEntry(a, prices, id, 4900, viaOrigin)
		}
	}, readsDrafts)
}

func TestRefreshStoresNothingOfATransactionAndThenLeavesItAlone(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a, tx := f.instances[0], new(draftTx)
		f.expire()
		for range 3 {
			a.inDraft(tx).wantExpired()
			time.Sleep(time.Second)
		}
		equal(t, "queries in the background", tx.queries.Load(), 1)
		a.wantExpired()
		time.Sleep(time.Second)
		a.want(1, 5900)
	}, readsDrafts, staleWhileRevalidate)
}

func TestAuditDoesNotJudgeByATransaction(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.commit(1, 4900)
		a.want(1, 4900, viaOrigin)
		a.inDraft(new(draftTx)).want(1, 4900, viaLocal)
		time.Sleep(3 * defaultBound)
		equal(t, "audits", a.cache.Stats().Audits, 1)
		equal(t, "mismatches", a.cache.Stats().AuditMismatches, 0)
	}, readsDrafts, defaultLifetimes, func(c *config) { c.Cache.AuditRate = 1 })
}

func TestTransactionThatNoLoaderLooksUpIsNoMatter(t *testing.T) {
	onEach(t, 1, func(_ *testing.T, f *fleet) {
		a := f.instances[0].inDraft(new(draftTx))
		f.origin.commit(1, 4900)
		a.want(1, 4900, viaOrigin)
		a.want(1, 4900, viaLocal)
	})
}
