package integration_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func TestBatchesAndBumpsAreTheSameOnACluster(t *testing.T) {
	braces := func(c *config) {
		spellings := []string{"%d", "{same}%d", "{%d}", "{}%d", "}%d{"}
		c.Cache.Key = func(id int) string { return fmt.Sprintf(spellings[id%len(spellings)], id) }
		c.Cache.Namespaces = func(id int) []string { return []string{fmt.Sprintf("{group}%d", id%2)} }
	}
	history := func(t *testing.T, f *fleet) {
		a, b := f.instances[0].as("{acme}"), f.instances[1].as("{acme}")
		var ids, odd []int
		for id := range 100 {
			if ids = append(ids, id); id%2 == 1 {
				odd = append(odd, id)
			}
		}
		prices := map[int]int{}
		for price, step := range []struct {
			changed []int
			write   func(versions map[int]int64) error
		}{
			{ids, func(map[int]int64) error { return nil }},
			{ids[:60], func(versions map[int]int64) error { return a.cache.InvalidateMany(a.ctx, versions) }},
			{ids[40:], func(map[int]int64) error { return a.cache.DeleteMany(a.ctx, ids[40:]) }},
			{odd, func(map[int]int64) error { return a.cache.Bump(a.ctx, "{group}1") }},
			{ids, func(map[int]int64) error { return a.cache.Clear(a.ctx) }},
			{ids, func(map[int]int64) error { return a.client.DropTenant(a.ctx, "{acme}") }},
		} {
			versions := map[int]int64{}
			for _, id := range step.changed {
				versions[id], prices[id] = f.origin.commitAs("{acme}", id, price).Version, price
			}
			check(t, step.write(versions))
			f.settle()
			b.wantMany(ids, prices)
			a.wantMany(ids, prices)
			equal(t, "loads", f.origin.loads(), price+1)
			equal(t, "keys loaded", fmt.Sprint(f.origin.calls()[price].ids), fmt.Sprint(step.changed))
		}
	}
	onEach(t, 2, history, tenanted, braces)
	t.Run("cluster", func(t *testing.T) {
		cluster := testbed.RunCluster(t, false)
		history(t, newFleet(t, cluster, 2, tenanted, braces))
		for _, server := range cluster.Servers {
			if len(server.Admin().Keys(t.Context(), "*:product:*same*").Val()) == 0 {
				t.Errorf("braces in a key chose its shard: %s has none", server.Addr())
			}
		}
	})
}

// replicated is a deployment whose shard with the bus can fail over.
type replicated struct {
	testbed.Redis
	roles    func(context.Context) (primary, replica *testbed.Server, err error)
	failover func(context.Context) error
}

func TestWritesAroundACutSubscriptionAreBothSeenAcrossAFailover(t *testing.T) {
	t.Parallel()
	for name, deploy := range map[string]func(*testing.T) replicated{
		"sentinel": func(t *testing.T) replicated {
			s := testbed.RunSentinel(t)
			return replicated{s, s.Roles, s.Failover}
		},
		"cluster": func(t *testing.T) replicated {
			c := testbed.RunCluster(t, true)
			shard, err := c.ShardOf(t.Context(), "shop:#bus:0")
			check(t, err)
			return replicated{
				c, func(ctx context.Context) (_, _ *testbed.Server, _ error) { return c.Roles(ctx, shard) },
				func(ctx context.Context) error { return c.Failover(ctx, shard) },
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, ctx := deploy(t), t.Context()
			f := newFleet(t, r, 2, maxStaleness(2*time.Second), redisTimeout(2*time.Second))
			a, b := f.pair()
			for id := range 2 {
				f.origin.commit(id, 4900)
				testbed.Eventually(t, "a local copy", func() bool { return b.get(id).Source == viaLocal })
			}
			hold := b.proxy.HoldRequests(testbed.Is("subscribe"))
			b.proxy.CutSubscriptions()
			f.update(a, 0, 5900)

			// A failover can undo what the replica has not got.
			primary, replica, err := r.roles(ctx)
			check(t, err)
			written := replicationOffset(t, primary.Admin())
			testbed.Eventually(t, "the replica", func() bool { return replicationOffset(t, replica.Admin()) >= written })
			primary.Kill()
			check(t, r.failover(ctx))
			hold.Release()

			if err := a.cache.Invalidate(ctx, 1, f.origin.commit(1, 5900).Version); !errors.Is(err, tiered.ErrDeferred) {
				check(t, err)
			}
			testbed.Eventually(t, "the outbox to empty", func() bool { return a.client.Stats().Outbox == 0 })
			f.wantAll(0, 5900)
			f.wantAll(1, 5900)
		})
	}
}

func replicationOffset(t *testing.T, rdb *redis.Client) (offset int64) {
	t.Helper()
	info, err := rdb.Info(t.Context(), "replication").Result()
	check(t, err)
	_, text, _ := strings.Cut(info, "master_repl_offset:")
	check(t, errOf(fmt.Sscan(text, &offset)))
	return offset
}
