package keycopy

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// cluster gives each range of slots to a shard.
type cluster struct {
	owners [keys.Ranges]link.ShardID
	down   link.ShardID
}

func (c *cluster) Sharded() bool      { return true }
func (c *cluster) Up(key string) bool { return c.ShardOf(key) != c.down }

func (c *cluster) ShardOf(key string) link.ShardID {
	return c.owners[slices.IndexFunc(keys.Tags[:], func(tag string) bool { return strings.HasSuffix(key, tag) })]
}

func TestEveryKeyIsSpreadEvenly(t *testing.T) {
	const picks = 1200
	c := new(cluster)
	p, now := Picker{Shards: c}, mono.Now()
	for _, layout := range []struct {
		owners string
		down   link.ShardID
		most   int // of 100 picks, on one shard
	}{
		{"1111122222233333", 0, 42},
		{"1111111111112233", 0, 42}, // resharded, so that one shard has six of the eight
		{"1122334455667788", 0, 20},
		{"1111122222233333", 2, 60},
	} {
		for i, owner := range layout.owners {
			c.owners[i] = link.ShardID(owner - '0')
		}
		c.down, now = layout.down, now.Add(layoutLife)
		rng := rand.New(rand.NewPCG(1, 2))
		for range 64 {
			record, shares := "shop:home:"+strconv.Itoa(rng.Int()), map[link.ShardID]int{}
			for range picks {
				ref, ok := p.Pick(record, []string{"token"}, 8, now)
				if tag := strings.TrimPrefix(ref.Tokens[0], "token"); !ok || !strings.HasSuffix(ref.Key, tag) {
					t.Fatalf("got %+v, %v", ref, ok)
				}
				shares[c.ShardOf(ref.Key)]++
			}
			for shard, n := range shares {
				if shard == c.down || 100*n > layout.most*picks {
					t.Fatalf("%+v: the picks of %s went %v", layout, record, shares)
				}
			}
		}
	}
}
