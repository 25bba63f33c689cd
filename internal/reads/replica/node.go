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
)

var (
	errBehind = errors.New("it lags by more than MaxStaleness")
	errBlank  = errors.New("it lacks this instance's beacon: it has yet to sync, or follows another primary or database")
	errSlow   = errors.New("it takes over half of RedisTimeout to answer")
	errDark   = errors.New("no beacon has been written lately")
)

// node is one replica. Reads go to it only while it is in use; while it rests only its own probes do, so no caller
// waits to find out whether it is back.
type node struct {
	reader  *Reader
	client  *redis.Client
	replica *link.Replica
	addr    string
	ctx     context.Context
	retire  context.CancelFunc

	follows atomic.Pointer[beacon] // nil while it rests
	failed  chan struct{}
	slow    atomic.Int32 // round trips in a row
}

func newNode(ctx context.Context, r *Reader, client *redis.Client) *node {
	n := &node{reader: r, client: client, addr: client.Options().Addr, failed: make(chan struct{}, 1)}
	n.replica = r.opts.Link.NewReplica(client, n.tripped)
	n.ctx, n.retire = context.WithCancel(ctx)
	return n
}

// tripped counts a round trip for or against the replica.
func (n *node) tripped(took time.Duration, err error) {
	switch {
	case err != nil:
		n.fail()
	case took <= n.reader.timeout/2:
		n.slow.Store(0)
	case n.slow.Add(1) >= slowTrips:
		n.fail()
	}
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
		rest = min(2*rest, lastRest)
		if err != nil {
			if rest >= lastRest/2 && !warned && n.ctx.Err() == nil {
				log.Warn("a Redis replica is not in use; its reads go to others, or to the primary", subject, err)
				warned = true
			}
			continue
		}
		if warned {
			log.Log(slog.LevelInfo, "a Redis replica is in use again", subject)
		}
		warned = false
		if n.serve(b) >= steadyAfter {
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
	ops, replies := make([]link.Op, len(beacons)), make([]link.Reply, len(beacons))
	for i, b := range beacons {
		ops[i] = link.Op{Key: b.key, Replica: n.replica}
	}
	l := n.reader.opts.Link
	l.Do(n.ctx, link.Beat, l.Timeout(link.Beat), ops, replies)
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
		n.replica.DropConnection(n.ctx, beacons[at].key)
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
