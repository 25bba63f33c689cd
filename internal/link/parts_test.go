package link

import (
	"context"
	"errors"
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

// measuring is a hook that fails its test at a pipeline of too many words.
type measuring struct {
	handshakes
	t    *testing.T
	most int
}

func (m measuring) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		words := 0
		for _, cmd := range cmds {
			words += len(cmd.Args())
		}
		if words > m.most {
			m.t.Errorf("a pipeline has %d words", words)
		}
		return next(ctx, cmds)
	}
}

func TestACallOfVeryManyKeysGoesInShortRoundTrips(t *testing.T) {
	t.Parallel()
	client := testbed.Connect(t, testbed.RunServer(t), testbed.ClientOptions{})
	client.AddHook(measuring{t: t, most: fullPartOps + fullPartOps/8})
	l := linkTo(t, client, timeout)
	store := UntimedScript("store", "for _, key in ipairs(KEYS) do redis.call('SET', key, key) end return KEYS")
	ops, replies := make([]Op, 3*fullPartOps), make([]Reply, 3*fullPartOps)
	for _, call := range []struct {
		class Class
		verb  *Verb
	}{{Lease, store}, {Read, nil}} {
		for i := range ops {
			ops[i] = Op{Verb: call.verb, Key: "shop:#ns:" + strconv.Itoa(i)}
		}
		l.Do(t.Context(), call.class, timeout, ops, replies)
		for i, reply := range replies {
			if reply.Text != ops[i].Key {
				t.Fatalf("%s: got %+v", ops[i].Key, reply)
			}
		}
	}
}

func TestACallOfTooManyKeysIsRefused(t *testing.T) {
	t.Parallel()
	reply := make([]Reply, 1)
	new(Link).Do(t.Context(), Read, timeout, make([]Op, maxOps+1), reply)
	if !errors.Is(reply[0].Err, errTooMany) {
		t.Errorf("got %+v", reply[0])
	}
}
