package integration_test

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/testbed"
)

func isScout(key string) bool {
	return strings.Contains(key, "#witness:") && strings.Count(key, ":") == 3
}

// Of two shards behind one address, the one that does not hold the writer's witness loses a write.
func TestRepairOfAHiddenShard(t *testing.T) {
	for name, losesScouts := range map[string]bool{"it loses heartbeats too": true, "it is down for a while": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var down atomic.Bool
			var refused atomic.Int32
			gateway := testbed.RunGateway(t, func(c testbed.Command) string {
				if c[0] == "set" && down.Load() && isScout(c[1]) {
					refused.Add(1)
					return "CLUSTERDOWN The cluster is down"
				}
				return testbed.CrossSlotScripts(c)
			})
			f := newFleet(t, gateway, 1, maxStaleness(shortBound))
			in, ids := f.instances[0], f.cacheAll(40)
			keysOf := func(s *testbed.Server, pattern string) []string { return s.Admin().Keys(t.Context(), pattern).Val() }
			hidden := gateway.Servers[slices.IndexFunc(gateway.Servers, func(s *testbed.Server) bool { return len(keysOf(s, "*#witness*")) == 0 })]
			id := slices.IndexFunc(ids, func(id int) bool { return len(keysOf(hidden, recordKey(id))) > 0 })
			old := hidden.Admin().Get(t.Context(), recordKey(id)).Val()

			f.update(in, id, 2)
			in.heartbeats()
			equal(t, "writes repeated with no cause", in.client.Stats().RepairedWrites, 0)
			if down.Store(!losesScouts); !losesScouts {
				testbed.Eventually(t, "sweeps to fail", func() bool { return refused.Load() > 64 })
				in.heartbeats()
			}
			_, err := hidden.Admin().TxPipelined(t.Context(), func(p redis.Pipeliner) error {
				if p.Set(t.Context(), recordKey(id), old, redis.KeepTTL); losesScouts {
					p.Del(t.Context(), keysOf(hidden, "*#witness*")...)
				}
				return nil
			})
			check(t, err)
			down.Store(false)

			f.awaitHeld([]int{id}, false)
			f.awaitHeld(slices.Delete(ids, id, id+1), true)
			f.wantNoClear()
		})
	}
}
