package link

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/run/guard"
)

// lateShare is the share of a timeout by which a round trip may outlast its errand, so that it can use a kept client.
const lateShare = 16

// clients are clones of one Redis client, which share its connections and the hooks that it had at the start.
//
// go-redis lets a context end the wait for a connection, but by default not the wait for a reply, and its options may not
// be changed. So a deadline becomes the timeout of a clone.
type clients struct {
	base  *redis.Client
	usual []*timedClient
}

// timedClient keeps its pipelines, each of which takes several allocations to make.
type timedClient struct {
	timeout   time.Duration
	pipelines sync.Pool
}

func newClients(node *redis.Client, usual ...time.Duration) clients {
	cs := clients{base: node.WithTimeout(usual[0])}
	cs.base.AddHook(handshakes{})
	for _, timeout := range usual {
		client, timed := cs.base.WithTimeout(timeout), &timedClient{timeout: timeout}
		timed.pipelines.New = func() any { return client.Pipeline() }
		cs.usual = append(cs.usual, timed)
	}
	return cs
}

// run waits about timeout for the replies, and for each step of a handshake. It uses a pipeline even for one command:
// only there does go-redis get its connection back from a hook that panics in a handshake.
func (cs clients) run(ctx context.Context, timeout time.Duration, cmds ...redis.Cmder) (err error) {
	defer guard.Recover(guard.GoRedis, &err)
	for _, timed := range cs.usual {
		if timeout <= timed.timeout && timeout >= timed.timeout-timed.timeout/lateShare {
			pipe := timed.pipelines.Get().(redis.Pipeliner)
			err = execute(ctx, pipe, cmds)
			timed.pipelines.Put(pipe)
			return err
		}
	}
	if timeout <= 0 { // go-redis would take it for none
		return context.DeadlineExceeded
	}
	return execute(ctx, cs.base.WithTimeout(timeout).Pipeline(), cmds)
}

// execute sends cmds once: go-redis repeats no command whose reply is taken raw.
func execute(ctx context.Context, pipe redis.Pipeliner, cmds []redis.Cmder) error {
	_ = pipe.BatchProcess(ctx, cmds...) // only queues
	_, err := pipe.Exec(ctx)
	return err
}
