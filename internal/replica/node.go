package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
)

const (
	// A replica that fails rests, for twice as long each time, until it has stayed in use for steadyAfter.
	firstRest   = 10 * time.Millisecond
	lastRest    = 2 * time.Second
	steadyAfter = time.Second
	// slowTrips in a row, each of over half the timeout, are a failure too.
	slowTrips = 8
	// A round trip keeps its connection for this many timeouts, in case the reply is only late.
	tripTimeouts = 10
)

var (
	errBehind = errors.New("it lags by more than MaxStaleness")
	errBlank  = errors.New("it lacks this instance's beacon: it has yet to sync, or follows another primary or database")
	errSlow   = errors.New("it takes over half of RedisTimeout to answer")
	errDark   = errors.New("no beacon has been written lately")
	errDrop   = errors.New("the connection is dropped, so that the next may lead to another replica")
)

// node is one replica. Reads go to it only while it is in use; while it rests only its own probes do, so no caller
// waits to find out whether it is back.
type node struct {
	reader *Reader
	given  *redis.Client
	client *redis.Client // shares given's connections, and waits until its context's deadline
	addr   string
	ctx    context.Context
	retire context.CancelFunc
	lane   lane

	follows atomic.Pointer[beacon] // nil while it rests
	failed  chan struct{}
	heardAt atomic.Int64 // a mono.Time
	slow    atomic.Int32
}

func newNode(ctx context.Context, r *Reader, given *redis.Client) *node {
	n := &node{reader: r, given: given, client: given.WithTimeout(0), addr: given.Options().Addr, failed: make(chan struct{}, 1)}
	opts := n.client.Options() // the clone's own
	opts.ContextTimeoutEnabled, opts.MaxRetries = true, 0
	n.ctx, n.retire = context.WithCancel(ctx)
	n.lane.turns = make(chan struct{}, onWire)
	return n
}

func (n *node) rests() bool { return n.follows.Load() == nil }

func (n *node) fail() {
	if n.follows.Swap(nil) != nil {
		nudge(n.failed)
	}
}

// run probes the replica whenever it rests.
func (n *node) run(context.Context) {
	log, subject := n.reader.opts.Log, slog.String("replica", n.addr)
	for rest, warned := firstRest, false; tasks.Sleep(n.ctx, rest); {
		b, err := n.probe()
		if errors.Is(err, errDark) { // which says nothing of the replica
			rest = max(rest, min(2*rest, lastRest/16))
			continue
		}
		if rest = min(2*rest, lastRest); err != nil {
			if rest >= lastRest/2 && !warned && n.ctx.Err() == nil {
				log.Warn("a Redis replica is not in use; its reads go to others, or to the primary", subject, err)
				warned = true
			}
			continue
		}
		if warned {
			log.Log(slog.LevelInfo, "a Redis replica is in use again", subject)
		}
		if warned = false; n.serve(b) >= steadyAfter {
			rest = firstRest
		}
	}
}

// serve keeps the replica in use for as long as it can, and returns how long that was.
func (n *node) serve(b *beacon) time.Duration {
	since := mono.Now()
	n.slow.Store(0)
	n.follows.Store(b)
	select {
	case <-n.failed:
	case <-b.ctx.Done():
	case <-n.ctx.Done():
	}
	n.follows.Store(nil)
	return mono.Since(since)
}

// probe returns the beacon of the replica's shard, if it shows that one in time. It refuses to read the others.
func (n *node) probe() (*beacon, error) {
	began := mono.Now()
	beacons := slices.DeleteFunc(slices.Collect(maps.Values(*n.reader.beacons.Load())), func(b *beacon) bool {
		return b.ctx.Err() != nil || !b.young(b.newest.Load(), began)
	})
	if len(beacons) == 0 {
		return nil, errDark
	}
	keys := make([]string, len(beacons))
	for i, b := range beacons {
		keys[i] = b.key
	}
	replies := n.get(keys)
	at := slices.IndexFunc(replies, func(reply link.Reply) bool { return !redis.HasErrorPrefix(reply.Err, "MOVED") })
	switch {
	case at < 0 && len(beacons) < len(*n.reader.beacons.Load()):
		return nil, errDark
	case at < 0:
		return nil, fmt.Errorf("it serves none of the primaries' slots: %w", replies[0].Err)
	}
	err := cmp.Or(replies[at].Err, judge(beacons[at], parseBeacon(replies[at].Text), began))
	if err == nil && mono.Since(began) > n.reader.timeout/2 {
		return nil, errSlow
	}
	if _, plain := n.reader.opts.Replicas.(*redis.Client); plain && err != nil && replies[at].Err == nil {
		n.dropConnection(keys[at])
	}
	return beacons[at], err
}

// judge says what is wrong with a replica that has shown a number.
func judge(b *beacon, shown uint64, began mono.Time) error {
	switch {
	case shown == 0:
		return errBlank
	case !b.young(b.proves(shown, mono.Now()), began):
		return errBehind
	}
	return nil
}

// report counts a round trip for or against the replica.
func (n *node) report(b *beacon, shown uint64, began mono.Time) {
	if mono.Since(began) <= n.reader.timeout/2 {
		n.slow.Store(0)
	} else if n.slow.Add(1) >= slowTrips {
		n.fail()
	}
	if judge(b, shown, began) != nil {
		n.fail()
	}
}

// get reads keys, in order and from one connection. On Cluster some may fail alone.
func (n *node) get(keys []string) []link.Reply {
	replies := make([]link.Reply, len(keys))
	if n.reader.opts.Link.Sharded() {
		cmds := make([]*redis.SliceCmd, len(keys))
		err := n.send(func(ctx context.Context, pipe redis.Pipeliner) {
			for i, key := range keys {
				cmds[i] = pipe.MGet(ctx, key) // unlike GET, it takes a key of another type for a missing one
			}
		})
		for i, cmd := range cmds {
			take(cmd, err, replies[i:i+1])
		}
		return replies
	}
	var cmd *redis.SliceCmd
	err := n.send(func(ctx context.Context, pipe redis.Pipeliner) { cmd = pipe.MGet(ctx, keys...) })
	take(cmd, err, replies)
	return replies
}

func take(cmd *redis.SliceCmd, failure error, out []link.Reply) {
	if failure == nil {
		if failure = cmd.Err(); failure == nil && len(cmd.Val()) != len(out) {
			failure = fmt.Errorf("got %d answers from Redis for %d", len(cmd.Val()), len(out))
		}
	}
	for i := range out {
		if out[i].Err = failure; failure == nil {
			out[i].Text, _ = cmd.Val()[i].(string) // nil reads as ""
		}
	}
}

// send returns an error only if the whole pipeline is of no use. Other errors stay with their commands.
func (n *node) send(queue func(context.Context, redis.Pipeliner)) error {
	ctx, cancel := context.WithTimeout(n.ctx, tripTimeouts*n.reader.timeout)
	defer cancel()
	pipe := n.client.Pipeline()
	queue(ctx, pipe)
	err := link.Guard(func() error {
		_, err := pipe.Exec(ctx)
		return err
	})
	if _, answered := errors.AsType[redis.Error](err); err != nil && !answered {
		return err
	}
	n.heardAt.Store(int64(mono.Now()))
	return nil
}

// dropConnection is for a client that picks a replica at each dial, as Sentinel's does, and would otherwise keep to the
// one that lags. go-redis drops a connection whose reply cannot be written out.
func (n *node) dropConnection(key string) {
	_ = n.send(func(ctx context.Context, pipe redis.Pipeliner) {
		_ = pipe.Process(ctx, redis.NewRawWriteToCmd(ctx, refuser{}, "mget", key)) // only queues
	})
}

type refuser struct{}

func (refuser) Write([]byte) (int, error) { return 0, errDrop }
