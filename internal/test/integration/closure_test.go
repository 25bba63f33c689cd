package integration_test

// A closure ends with its call.

import (
	"context"
	"sync/atomic"
	"testing"
	"time"
)

type loadFunc = func(context.Context, int) (product, error)

func givesPrice(price int) loadFunc {
	return func(_ context.Context, id int) (product, error) { return product{id, price, 1}, nil }
}

func (in *instance) getOrLoadLater(ctx context.Context, load loadFunc) *future[product] {
	return later(in.t, func() (product, error) { return in.cache.GetOrLoad(ctx, 1, load) })
}

func TestClosureThatOutlivesItsCallIsGivenToNobody(t *testing.T) {
	history := func(t *testing.T, f *fleet) {
		a, b := f.pair()
		var request atomic.Int64 // pooled
		request.Store(4900)
		g, returned := newGate(t), make(chan error, 1)
		ctx, giveUp := context.WithCancel(a.ctx)
		first := a.getOrLoadLater(ctx, func(ctx context.Context, id int) (product, error) {
			_ = g.pass(context.Background()) // deaf to its context
			returned <- ctx.Err()
			return product{id, int(request.Load()), 1}, nil
		})
		g.wait()
		second := join(a, func(ctx context.Context) (product, error) { return a.cache.GetOrLoad(ctx, 1, givesPrice(4900)) })
		giveUp()
		wantErr(t, errOf(first.result()), context.Canceled)
		request.Store(666)
		g.open()
		wantErr(t, <-returned, context.Canceled)
		equal(t, "price for the read that had joined", second.must().Price, 4900)
		a.want(1, 4900, viaLocal, viaRedis)
		b.want(1, 4900, viaRedis)
	}
	onEach(t, 2, history, noLoader, maxWait(time.Hour))
}

func TestClosureGetsItsCallersDeadlineAndNobodyElseItsError(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		hurried := a.within(100 * time.Millisecond).ctx
		first := a.getOrLoadLater(hurried, func(ctx context.Context, _ int) (product, error) {
			got, _ := ctx.Deadline()
			if want, _ := hurried.Deadline(); !got.Equal(want) {
				t.Errorf("the closure's deadline is %v, want %v", got, want)
			}
			<-hurried.Done()
			return product{}, hurried.Err()
		})
		time.Sleep(10 * time.Millisecond)
		second := a.getOrLoadLater(a.ctx, givesPrice(4900))
		wantErr(t, errOf(first.result()), context.DeadlineExceeded)
		equal(t, "price", second.must().Price, 4900)
	}, noLoader)
}

func TestQueuedClosureDoesNotStartAfterItsCall(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.commit(2, 100)
		finish := f.slowRead(a, 2)
		first := a.getOrLoadLater(a.within(100*time.Millisecond).ctx, func(context.Context, int) (product, error) {
			t.Error("the closure ran")
			return product{}, nil
		})
		time.Sleep(10 * time.Millisecond)
		second := a.getOrLoadLater(a.ctx, givesPrice(4900))
		wantErr(t, errOf(first.result()), context.DeadlineExceeded)
		finish()
		equal(t, "price", second.must().Price, 4900)
	}, maxLoads(1))
}

func TestImpatientClosuresDoNotStarveAPatientOne(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		slow := func(ctx context.Context, id int) (product, error) {
			select {
			case <-time.After(50 * time.Millisecond):
				return product{id, 4900, 1}, nil
			case <-ctx.Done():
				return product{}, ctx.Err()
			}
		}
		stop := keepBusy(t, func(int) {
			_, _ = a.cache.GetOrLoad(a.within(20*time.Millisecond).ctx, 1, slow)
			time.Sleep(10 * time.Microsecond)
		})
		defer stop()
		time.Sleep(5 * time.Millisecond)
		equal(t, "price", a.getOrLoadLater(a.within(time.Second).ctx, slow).must().Price, 4900)
	}, noLoader)
}

func TestClosureInAStaleWindowIsWaitedForByItsCallAlone(t *testing.T) {
	t.Parallel()
	for name, window := range map[string]tweak{"StaleIfError": staleIfError, "StaleWhileRevalidate": staleWhileRevalidate} {
		t.Run(name, func(t *testing.T) {
			onEach(t, 2, func(t *testing.T, f *fleet) {
				a, b := f.pair()
				f.expire()
				failing := func(context.Context, int) (product, error) { return product{}, errOriginDown }
				equal(t, "price when the closure fails", a.getOrLoadLater(a.ctx, failing).must().Price, 4900)
				outlast(20 * time.Millisecond)

				g := f.origin.gateNext()
				first := a.getOrLoadLater(a.ctx, f.origin.load)
				g.wait()
				for _, other := range []*instance{a, b} {
					equal(t, "price for another read", other.getOrLoadLater(a.ctx, givesPrice(666)).must().Price, 4900)
				}
				outlast(20 * time.Millisecond)
				g.open()
				equal(t, "price for the closure's own call", first.must().Price, 5900)
				b.want(1, 5900, viaRedis)
			}, window, maxWait(20*time.Millisecond))
		})
	}
}

func TestClosureThatRunsOutOfTimeLeavesItsCallTheExpiredValue(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.expire()
		f.origin.gateAll()
		equal(t, "price", a.getOrLoadLater(a.within(time.Second).ctx, f.origin.load).must().Price, 4900)
	}, staleIfError)
}

func TestClosureIsNotAudited(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.commit(1, 4900)
		for range 3 {
			a.getOrLoadLater(a.ctx, f.origin.load).must()
			time.Sleep(time.Second)
		}
		equal(t, "runs of the closure", f.origin.loads(), 1)
	}, noLoader, func(c *config) { c.Cache.AuditRate = 1 })
}
