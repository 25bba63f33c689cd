package link

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/nearcache/nearcache/internal/run/guard"
	"github.com/nearcache/nearcache/internal/run/tasks"
)

var errUnmapped = errors.New("no slot map from Redis Cluster yet")

// awaitSlotMap has go-redis fetch its first slot map, which blocks, so that no caller has to.
func (l *Link) awaitSlotMap(ctx context.Context) {
	tried := sync.OnceFunc(func() { close(l.triedMap) })
	defer tried()
	for {
		err := guard.Try(guard.GoRedis, func() error {
			_, err := l.cluster.MasterForKey(ctx, l.opts.ProbeKey)
			return err
		})
		if err == nil || errors.Is(err, redis.ErrClusterTopologyUnhealthy) {
			close(l.mapped)
			return
		}
		l.mapErr.Store(new(fmt.Errorf("%w: %s", errUnmapped, err.Error())))
		tried()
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
	}
	if err := l.mapErr.Load(); err != nil {
		return nil, *err
	}
	return nil, errUnmapped
}

// route finds the primary that holds key. It never blocks.
func (l *Link) route(key string) (*server, error) {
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
		s, _ = l.shards.LoadOrStore(node, newServer(l, node, key))
	}
	return s.(*server), nil
}

// currentShards yields the shards in use, and forgets the rest.
func (l *Link) currentShards(yield func(*server) bool) {
	for _, s := range l.shards.Range {
		if s := s.(*server); !s.retired() && !yield(s) {
			return
		}
	}
}

// retired forgets a shard whose key has moved to another primary. If it has other keys, route makes it again.
func (s *server) retired() bool {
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

// hashTags are tried in order, to find one on each shard of a Cluster. Instances share keys by them, so they never change.
var hashTags = sync.OnceValue(func() []string {
	tags := make([]string, 1024)
	for i := range tags {
		tags[i] = ":{" + strconv.Itoa(i) + "}"
	}
	return tags
})

// Shards lists the primaries, each with an ending that puts a key on it. That is empty unless Sharded, and otherwise the
// shard's first hash tag, so all instances find the same. A shard with so few slots that it has none is left out.
func (l *Link) Shards() map[ShardID]string {
	if l.single != nil {
		return map[ShardID]string{l.single.id: ""}
	}
	endings := map[ShardID]string{}
	for _, tag := range hashTags() {
		if id := l.ShardOf(tag); id != 0 && endings[id] == "" {
			endings[id] = tag
		}
	}
	return endings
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

// redirectsAtOnce is how many redirected calls of one round trip are under way together.
const redirectsAtOnce = 16

// unrepeated is a command that the Cluster client may redirect, but not send again after a lost connection.
type unrepeated struct{ *redis.Cmd }

func (unrepeated) NoRetry() bool { return true }

// followRedirects hands calls for slots that have moved to the Cluster client, which knows how to find them.
// That client may ignore ctx, so it works on copies, in a goroutine that can be left behind.
func (l *Link) followRedirects(e *errand, calls []*call) {
	var moved []*call
	var again []*redis.Cmd
	var last, once []bool
	for _, c := range calls {
		if c.failedWith("MOVED ") || c.failedWith("ASK ") {
			moved, again, last = append(moved, c), append(again, redis.NewCmd(e, c.inFull()...)), append(last, c.verb.isLast())
			once = append(once, c.once)
		}
	}
	if len(moved) == 0 {
		return
	}
	e.server.owes.Add(1)
	defer e.server.owes.Add(-1)
	done := make(chan struct{})
	l.tasks.Go(func(context.Context) {
		defer close(done)
		// A pipeline would run the nodes' hooks on goroutines of go-redis, where a panic ends the process.
		var sending errgroup.Group
		sending.SetLimit(redirectsAtOnce)
		for i, cmd := range again {
			if last[i] {
				_ = sending.Wait() // each command holds its own error
			}
			var sent redis.Cmder = cmd
			if once[i] {
				sent = unrepeated{cmd}
			}
			sending.Go(func() error {
				err := guard.Try(guard.GoRedis, func() error { return l.cluster.Process(e, sent) })
				cmd.SetErr(err)
				if !unreachable(err) {
					e.heard()
				}
				return nil
			})
		}
		_ = sending.Wait()
	})
	select {
	case <-done:
		for i, c := range moved {
			c.take(again[i])
			c.redirected = true
		}
	case <-e.Done():
	}
}
