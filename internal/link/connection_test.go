package link

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/run/guard"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

func TestAReadOutlivesItsPooledConnection(t *testing.T) {
	t.Parallel()
	l, proxy, admin := open(t, testbed.RunServer(t))
	admin.Set(t.Context(), "k", "v", 0)
	l.warm(t)
	proxy.Cut()
	if reply := l.get("k"); reply.Text != "v" || l.single.failures.Load() != 0 {
		t.Fatalf("got %+v, and %d failures", reply, l.single.failures.Load())
	}
}

func TestAConnectionToADemotedServerAnswersNothing(t *testing.T) {
	t.Parallel()
	pair := testbed.RunNamed(t)
	l := openWith(t, pair, testbed.ClientOptions{}, timeout)
	old, next := pair.Roles()
	old.Admin().Set(t.Context(), "k", "old", 0)
	l.warm(t)
	if err := pair.Switch(t.Context()); err != nil {
		t.Fatal(err)
	}
	next.Admin().Set(t.Context(), "k", "new", 0)
	if reply := l.get("k"); reply.Text != "new" {
		t.Fatalf("got %+v", reply)
	}
}

// panicking is a hook that panics at pipelines, once it is armed.
type panicking struct {
	handshakes
	armed atomic.Bool
}

func (p *panicking) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if p.armed.Load() {
			panic("hook")
		}
		return next(ctx, cmds)
	}
}

func TestAHookThatPanicsFailsItsRoundTripAndKeepsNoConnection(t *testing.T) {
	t.Parallel()
	hook, client := new(panicking), testbed.Connect(t, testbed.RunEmbedded(t), testbed.ClientOptions{})
	client.AddHook(hook)
	l := linkTo(t, client, timeout)
	l.warm(t)
	hook.armed.Store(true)
	if reply := l.get("k"); !errors.Is(reply.Err, guard.ErrPanic) {
		t.Fatalf("got %+v", reply)
	}
	if stats := client.PoolStats(); stats.TotalConns != stats.IdleConns {
		t.Error("the connection is still out of the pool")
	}
}
