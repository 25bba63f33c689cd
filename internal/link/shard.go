package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/mono"
)

// checkEvery is how long a shard is taken to be a primary with a known clock. The heartbeat renews that a little
// early, to spare reads.
const checkEvery = 5 * time.Second

// shard is one primary.
type shard struct {
	link      *Link
	id        ShardID
	node      *redis.Client
	client    *redis.Client // shares node's connections, with our timeouts
	addr      string
	sampleKey string // on Cluster, a key that it held when first used
	lanes     [classes]lane

	failures atomic.Int32
	open     atomic.Bool
	probing  atomic.Bool
	sounding atomic.Bool // a patient probe is under way
	sluggish atomic.Bool // the last one was answered

	offset    atomic.Int64 // a Clock
	checkedAt atomic.Int64 // a mono.Time
}

func newShard(l *Link, node *redis.Client, sampleKey string) *shard {
	client := node.WithTimeout(l.timeouts[Write])
	opts := client.Options() // the clone's own
	opts.ContextTimeoutEnabled = true
	opts.MaxRetries = 0 // exchange knows what may be sent twice
	return &shard{link: l, id: ShardID(l.shardIDs.Add(1)), node: node, client: client, addr: opts.Addr, sampleKey: sampleKey}
}

// exchange sends ops, in one round trip unless something goes wrong.
func (s *shard) exchange(ctx context.Context, class Class, ops []Op) []Reply {
	replies := make([]Reply, len(ops))
	calls, places := plan(ops, s.link.Sharded())
	began := mono.Now()
	err := s.send(ctx, class, calls)
	// A pooled connection may have died, or may lead to a primary that has since been demoted.
	if err != nil && ctx.Err() == nil && !slices.ContainsFunc(ops, func(op Op) bool { return op.Once }) {
		err = s.send(ctx, class, calls)
	}
	s.report(err, mono.Since(began))
	if err != nil {
		fail(replies, err)
		return replies
	}
	if s.link.Sharded() {
		s.link.followRedirects(ctx, calls)
	}
	clock := s.clock()
	for i, p := range places {
		if p.call.err != nil {
			replies[i].Err = p.call.err
		} else {
			replies[i] = Reply{Text: p.call.texts[p.at], Clock: clock, Memo: p.memo, Shard: s.id}
			if p.call.redirected {
				replies[i].Shard = 0
			}
		}
	}
	return replies
}

// send returns an error only if the whole shard cannot be used. Other errors stay with their calls.
func (s *shard) send(ctx context.Context, class Class, calls []*call) error {
	sent := mono.Now()
	err := s.roundTrip(ctx, calls, (*call).brief, s.checkDue(class, sent))
	if err == nil && slices.ContainsFunc(calls, lacksScript) {
		again := slices.DeleteFunc(slices.Clone(calls), func(c *call) bool { return !lacksScript(c) && c.rank() == 0 })
		err = s.roundTrip(ctx, again, (*call).inFull, false)
	}
	for _, c := range calls {
		if redis.IsReadOnlyError(c.err) {
			err = cmp.Or(err, c.err)
		}
	}
	if err != nil {
		s.checkedAt.Store(0)
		return err
	}
	for _, c := range calls {
		if at, ok := c.time(); ok {
			s.learn(at, sent, mono.Now())
			break
		}
	}
	return nil
}

func lacksScript(c *call) bool { return redis.HasErrorPrefix(c.err, "NOSCRIPT") }

func (s *shard) checkDue(class Class, now mono.Time) bool {
	at, every := mono.Time(s.checkedAt.Load()), checkEvery
	if class == Beat {
		every -= time.Second
	}
	return class != Write && class != Fill && (at == 0 || now.Sub(at) > every)
}

// roundTrip sends calls. With check it also reads the clock, and has a lone server show that it is no replica: a
// client cannot be asked whether it points at one. A Cluster replica says so itself, with MOVED.
func (s *shard) roundTrip(ctx context.Context, calls []*call, words func(*call) []any, check bool) error {
	cmds := make([]redis.Cmder, len(calls), len(calls)+2)
	for i, c := range calls {
		if c.verb == nil || c.isScript() {
			cmds[i] = redis.NewStringSliceCmd(ctx, words(c)...)
		} else {
			cmds[i] = redis.NewCmd(ctx, words(c)...)
		}
	}
	var clock *redis.TimeCmd
	if check {
		clock = redis.NewTimeCmd(ctx, "time")
		cmds = append(cmds, clock)
		if !s.link.Sharded() {
			cmds = append(cmds, redis.NewIntCmd(ctx, "del", s.link.opts.ProbeKey))
		}
	}
	sent := mono.Now()
	if err := s.process(ctx, cmds); unreachable(err) {
		return err
	}
	for _, cmd := range cmds[len(calls):] {
		if err := cmd.Err(); err != nil {
			return err
		}
	}
	if check {
		s.learn(clock.Val(), sent, mono.Now())
		s.checkedAt.Store(int64(sent))
	}
	for i, c := range calls {
		switch cmd := cmds[i].(type) {
		case *redis.StringSliceCmd:
			c.settle(cmd.Result())
		case *redis.Cmd:
			c.take(cmd)
		}
	}
	return nil
}

func (s *shard) process(ctx context.Context, cmds []redis.Cmder) (err error) {
	defer failOnPanic(cmds, &err)
	if len(cmds) == 1 {
		return s.client.Process(ctx, cmds[0])
	}
	pipe := s.client.Pipeline()
	_ = pipe.BatchProcess(ctx, cmds...) // only queues
	_, err = pipe.Exec(ctx)
	return err
}

// failOnPanic, deferred, makes a panic in a user's go-redis hook the error of cmds. They are sent for many callers, and
// often from a goroutine in which none of them could recover.
func failOnPanic[C redis.Cmder](cmds []C, err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("go-redis or one of its hooks panicked: %v\n\n%s", cause, debug.Stack())
		for _, cmd := range cmds {
			cmd.SetErr(*err)
		}
	}
}

// unreachable tells a server that cannot be talked to from one that answers with an error.
func unreachable(err error) bool {
	if err == nil {
		return false
	}
	_, answered := errors.AsType[redis.Error](err)
	return !answered || redis.IsAuthError(err) || redis.IsMaxClientsError(err)
}
