package integration_test

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

func isScout(key string) bool {
	return strings.Contains(key, "#witness:") && strings.Count(key, ":") == 3
}

// hiddenFleet has two shards behind one address, and a cached key on the one that does not hold the writer's witness.
type hiddenFleet struct {
	*fleet
	hidden, other *testbed.Server
	id            int
	rest          []int
	old           string // the key's record

	refuse  atomic.Pointer[func(key string) string] // answers a scout's SET in place of its shard
	refused atomic.Int32
}

func newHiddenFleet(t *testing.T) *hiddenFleet {
	h := new(hiddenFleet)
	gateway := testbed.RunGateway(t, func(c testbed.Command) string {
		if refuse := h.refuse.Load(); refuse != nil && c[0] == "set" && isScout(c[1]) {
			if answer := (*refuse)(c[1]); answer != "" {
				h.refused.Add(1)
				return answer
			}
		}
		return testbed.CrossSlotScripts(c)
	})
	h.fleet = newFleet(t, gateway, 1, maxStaleness(shortBound))
	ids := h.cacheAll(40)
	if h.hidden, h.other = gateway.Servers[0], gateway.Servers[1]; len(h.keysOf(h.hidden, "*#witness*")) > 0 {
		h.hidden, h.other = h.other, h.hidden
	}
	at := slices.IndexFunc(ids, func(id int) bool { return len(h.keysOf(h.hidden, recordKey(id))) > 0 })
	h.id = ids[at]
	h.rest, h.old = slices.Delete(ids, at, at+1), h.hidden.Admin().Get(t.Context(), recordKey(h.id)).Val()

	h.update(h.instances[0], h.id, 2)
	h.instances[0].heartbeats()
	h.wantNoRepeat()
	return h
}

func (h *hiddenFleet) keysOf(s *testbed.Server, pattern string) []string {
	return s.Admin().Keys(h.t.Context(), pattern).Val()
}

func (h *hiddenFleet) wantNoRepeat() {
	equal(h.t, "writes repeated with no cause", h.instances[0].client.Stats().RepairedWrites, 0)
}

// refuseScouts returns once the writer has acted on the refusal. With no keys it refuses every scout.
func (h *hiddenFleet) refuseScouts(answer string, keys ...string) {
	refuse := func(key string) string {
		if len(keys) > 0 && !slices.Contains(keys, key) {
			return ""
		}
		return answer
	}
	h.refused.Store(0)
	h.refuse.Store(&refuse)
	testbed.Eventually(h.t, "a sweep to fail", func() bool { return h.refused.Load() > 0 })
	h.instances[0].heartbeats()
}

// olderScouts returns the hidden shard's scouts, once a later sweep has passed them.
func (h *hiddenFleet) olderScouts() map[string]string {
	scouts := map[string]string{}
	for _, key := range h.keysOf(h.hidden, "*#witness*") {
		scouts[key] = h.hidden.Admin().Get(h.t.Context(), key).Val()
	}
	h.instances[0].heartbeats()
	return scouts
}

// undo puts the old record back. At the same moment it puts scouts back, and removes those that are gone.
func (h *hiddenFleet) undo(scouts map[string]string, gone ...string) {
	_, err := h.hidden.Admin().TxPipelined(h.t.Context(), func(p redis.Pipeliner) error {
		p.Set(h.t.Context(), recordKey(h.id), h.old, redis.KeepTTL)
		for key, sweep := range scouts {
			p.Set(h.t.Context(), key, sweep, redis.KeepTTL)
		}
		for _, key := range gone {
			p.Del(h.t.Context(), key)
		}
		return nil
	})
	check(h.t, err)
}

func TestRepairOfAHiddenShard(t *testing.T) {
	t.Parallel()
	const down, full = "CLUSTERDOWN The cluster is down", "OOM command not allowed when used memory > 'maxmemory'."
	for name, fault := range map[string]func(*hiddenFleet){
		"its scouts go back too": func(h *hiddenFleet) {
			h.undo(h.olderScouts())
		},
		"its scouts are gone": func(h *hiddenFleet) {
			h.undo(nil, h.keysOf(h.hidden, "*#witness*")...)
		},
		"it is down for a while": func(h *hiddenFleet) {
			h.refuseScouts(down)
			h.undo(nil)
			h.refuse.Store(nil)
		},
		"another shard stays down": func(h *hiddenFleet) {
			h.refuseScouts(down, h.keysOf(h.other, "*#witness*")...)
			h.undo(h.olderScouts())
		},
		"it is out of memory before and after": func(h *hiddenFleet) {
			h.refuseScouts(full)
			h.wantNoRepeat()
			h.refuseScouts(down)
			h.undo(nil)
			h.refuseScouts(full)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newHiddenFleet(t)
			fault(h)
			h.awaitHeld([]int{h.id}, false)
			h.awaitHeld(h.rest, true)
			h.wantNoClear()
		})
	}
}
