package link

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/tasks"
)

var errUnmapped = errors.New("no slot map from Redis Cluster yet")

func (l *Link) awaitSlotMap(ctx context.Context) {
	for {
		_, err := l.cluster.MasterForKey(ctx, l.opts.ProbeKey)
		if err == nil || errors.Is(err, redis.ErrClusterTopologyUnhealthy) {
			close(l.mapped)
			return
		}
		if !tasks.Sleep(ctx, probeEvery) {
			return
		}
	}
}

// node never blocks.
func (l *Link) node(key string) (*redis.Client, error) {
	select {
	case <-l.mapped:
		return l.cluster.MasterForKey(context.Background(), key)
	default:
		return nil, errUnmapped
	}
}

func (l *Link) route(key string) (*shard, error) {
	if l.single != nil {
		return l.single, nil
	}
	node, err := l.node(key)
	if err != nil {
		return nil, err
	}
	s, ok := l.shards.Load(node)
	if !ok {
		for range l.currentShards { // a new primary may have replaced an old one
		}
		s, _ = l.shards.LoadOrStore(node, newShard(l, node, key))
	}
	return s.(*shard), nil
}

// currentShards yields the shards in use, and forgets the rest.
func (l *Link) currentShards(yield func(*shard) bool) {
	for _, s := range l.shards.Range {
		if s := s.(*shard); !s.retired() && !yield(s) {
			return
		}
	}
}

// retired forgets a shard whose key has moved to another primary. If it has other keys, route makes it again.
func (s *shard) retired() bool {
	if s.link.cluster == nil {
		return false
	}
	node, err := s.link.node(s.sampleKey)
	if err != nil || node == s.node {
		return false
	}
	s.link.shards.CompareAndDelete(s.node, s)
	return true
}

// Nearest returns the index of the first of keys, counting from start and wrapping, that shares a shard with key;
// failing that, start.
func (l *Link) Nearest(key string, keys []string, start int) int {
	home, err := l.node(key)
	for i := 0; err == nil && i < len(keys); i++ {
		at := (start + i) % len(keys)
		if node, _ := l.node(keys[at]); node == home {
			return at
		}
	}
	return start
}

// AwaitRouting gives a new Cluster client its one chance to fetch the slot map, so the first calls do not fail
// for want of it.
func (l *Link) AwaitRouting(ctx context.Context, class Class, patience time.Duration) {
	if l.cluster == nil {
		return
	}
	select {
	case <-l.mapped:
		return
	default:
	}
	select {
	case <-l.mapped:
	case <-ctx.Done():
	case <-time.After(min(patience, l.timeouts[class]-time.Since(l.started))):
	}
}

// part is the share of a call that goes to one shard.
type part struct {
	shard   *shard
	indexes []int
	ops     []Op
	batch   *batch
	at      int
	err     error
}

func (l *Link) doSharded(ctx context.Context, class Class, timeout <-chan time.Time, ops []Op, out []Reply) {
	parts := l.split(ops, out)
	if len(parts) == 1 && len(parts[0].ops) == len(ops) {
		l.doOn(ctx, parts[0].shard, class, timeout, ops, out)
		return
	}
	for _, p := range parts {
		p.batch, p.at, p.err = p.shard.submit(class, p.ops, false)
	}
	for _, p := range parts {
		if p.err == nil {
			if p.err = p.batch.wait(ctx, timeout); p.err != nil && timeout != nil {
				timeout = time.After(0) // patience is spent, but other shards may have answered
			}
		}
		for i, index := range p.indexes {
			if p.err != nil {
				out[index] = Reply{Err: p.err}
			} else {
				out[index] = p.batch.replies[p.at+i]
			}
		}
	}
}

func (l *Link) split(ops []Op, out []Reply) []*part {
	var parts []*part
	byShard := map[*shard]*part{}
	for i, op := range ops {
		s, err := l.route(op.Key)
		if err != nil {
			out[i] = Reply{Err: err}
			continue
		}
		p := byShard[s]
		if p == nil {
			p = &part{shard: s}
			byShard[s], parts = p, append(parts, p)
		}
		p.indexes, p.ops = append(p.indexes, i), append(p.ops, op)
	}
	return parts
}

// followRedirects hands calls for slots that have moved to the Cluster client, which knows how to find them.
// That client may ignore ctx, so it works on copies, in a goroutine that can be left behind.
func (l *Link) followRedirects(ctx context.Context, calls []*call) {
	var moved []*call
	var again []*redis.Cmd
	for _, c := range calls {
		_, isMoved := redis.IsMovedError(c.err)
		if _, isAsk := redis.IsAskError(c.err); isMoved || isAsk {
			moved, again = append(moved, c), append(again, redis.NewCmd(ctx, c.inFull()...))
		}
	}
	if len(moved) == 0 {
		return
	}
	done := make(chan struct{})
	l.tasks.Go(func(context.Context) {
		defer close(done)
		defer failOnPanic(again, new(error))
		pipe := l.cluster.Pipeline()
		for _, cmd := range again {
			_ = pipe.Process(ctx, cmd) // only queues
		}
		_, _ = pipe.Exec(ctx) // each command holds its own error
	})
	select {
	case <-done:
		for i, c := range moved {
			c.take(again[i])
			c.redirected = true
		}
	case <-ctx.Done():
	}
}
