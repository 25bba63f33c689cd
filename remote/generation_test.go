package remote

import (
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

// Between the two runs a write erases the generation, and its tombstone is evicted. The same generation again would revive
// the values that the write has dropped.
func TestARepeatedPinMakesAnotherGeneration(t *testing.T) {
	testbed.OnEach(t, func(t *testing.T, r testbed.Redis) {
		s, rdb := open(t, r)
		absent, now := s.read("k"), mono.Now()
		pin := absent.withGeneration(now, now.Add(time.Minute))
		op := pin.op(pinScript, "k", &absent.View, now)
		var generations [2]uint64
		for i := range generations {
			s.link.Do(t.Context(), link.Lease, patience, []link.Op{op}, make([]link.Reply, 1))
			generations[i] = s.read("k").Generation()
			rdb.Del(t.Context(), "k")
		}
		if first, second := generations[0], generations[1]; first == 0 || second == 0 || first == second {
			t.Errorf("the generations are %d and %d", first, second)
		}
	})
}
