package writes

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/guard"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

const (
	// WAIT waits for its own connection's last write. The DEL lets this one through when Redis is out of memory.
	touchLua = "-- nearcache:wait\nredis.call('DEL', KEYS[1]) return redis.call('SET', KEYS[1], '', 'PX', 1000)"
	// askAgain is how long a refusal of INFO or WAIT is taken to stand.
	askAgain = time.Minute
)

var (
	errUnreplicated = errors.New("the replicas of Redis have not confirmed the write")
	errFailedOver   = errors.New("the primary of Redis has changed, and may have lost the write")
)

// refusal tells what an ACL, a proxy or a lesser server says of a command from an error that will pass.
var refusal = regexp.MustCompile(`(?i)^NOPERM|unknown|support|not allowed|disabled|restricted`)

// replication waits for the replicas of one shard. WAIT blocks a connection, so callers share one at a time.
type replication struct {
	key string // on the shard

	mu      sync.Mutex // guards what follows
	next    *waitRound // that has not begun
	running bool

	// Only the running round uses these.
	history   string // the primary's replication id, which a promotion changes
	since     mono.Time
	refusedAt mono.Time
}

// waitRound covers every write that Redis confirmed before it began.
type waitRound struct {
	done  chan struct{}
	err   error
	since mono.Time // from when the server that answered is known to have been the primary
}

// noteShards remembers where confirmed writes have gone. Zero stands for every shard.
func (c *call) noteShards(confirmed []remote.Write) {
	for i := range confirmed {
		shard := confirmed[i].Shard()
		if confirmed[i].Bump {
			shard = 0
		}
		if !slices.Contains(c.shards, shard) {
			c.shards = append(c.shards, shard)
		}
	}
}

// awaitReplicas waits until the connected replicas have the call's writes, where Redis allows that.
func (c *call) awaitReplicas(ctx context.Context, deadline mono.Time) error {
	p := c.path
	ctx, cancel := context.WithTimeout(ctx, mono.Until(deadline))
	defer cancel()
	var rounds []*waitRound
	for _, r := range p.replicationOf(c.shards) {
		rounds = append(rounds, p.join(r))
	}
	// A shard that is not listed has been replaced, or has no hash tag to be found by.
	newPrimary := len(rounds) < len(c.shards)
	for _, round := range rounds {
		select {
		case <-round.done:
		case <-ctx.Done():
			return errUnreplicated
		}
		if round.err != nil {
			return round.err
		}
		newPrimary = newPrimary || round.since > c.began
	}
	// The replicas that have answered may be those of a primary which never had the writes. Their witness tells.
	if newPrimary {
		p.Watch.Check(ctx)
		if ctx.Err() != nil || mono.Time(p.repeatedAt.Load()) >= c.began {
			return errFailedOver
		}
	}
	return nil
}

// replicationOf takes no shards, or a zero among them, for all.
func (p *Path) replicationOf(shards []link.ShardID) (found []*replication) {
	p.replicasMu.Lock()
	defer p.replicasMu.Unlock()
	all := len(shards) == 0 || slices.Contains(shards, 0)
	moved := func(id link.ShardID) bool {
		return p.replicas[id] == nil || p.opts.Link.ShardOf(p.replicas[id].key) != id
	}
	if all || slices.ContainsFunc(shards, moved) {
		current := map[link.ShardID]*replication{}
		for id, ending := range p.opts.Link.Shards() {
			current[id] = p.replicas[id]
			if moved(id) {
				current[id] = &replication{key: p.opts.Repair.Keys.Own("wait") + ending}
			}
		}
		p.replicas = current
	}
	if all {
		return slices.Collect(maps.Values(p.replicas))
	}
	for _, id := range shards {
		if r := p.replicas[id]; r != nil {
			found = append(found, r)
		}
	}
	return found
}

// join returns a round that begins after the call.
func (p *Path) join(r *replication) *waitRound {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.next == nil {
		r.next = &waitRound{done: make(chan struct{})}
	}
	if !r.running {
		r.running = true
		p.opts.Link.Go(func() { // go-redis does not notice a cancellation
			for round := r.take(); round != nil; round = r.take() {
				round.err = guard.Try(guard.GoRedis, func() error { return p.replicate(r) })
				round.since = r.since
				close(round.done)
			}
		})
	}
	return r.next
}

func (r *replication) take() *waitRound {
	r.mu.Lock()
	defer r.mu.Unlock()
	round := r.next
	r.next, r.running = nil, round != nil
	return round
}

// replicate is one round.
func (p *Path) replicate(r *replication) error {
	if r.refusedAt.Within(askAgain, mono.Now()) {
		return nil
	}
	ctx, patience := p.retrying.Context(), min(p.opts.Link.Timeout(link.Write), closePatience)
	primary, err := p.opts.Link.Primary(r.key, patience)
	if err != nil {
		return err
	}
	pipe := primary.Pipeline()
	info := pipe.Info(ctx, "replication")
	probe := pipe.Del(ctx, r.key) // Redis 6.2 holds only plain commands to min-replicas-to-write, and not scripts
	_, err = pipe.Exec(ctx)
	wanted := r.read(info.Val())
	switch {
	case strings.Contains(info.Val(), "role:slave"):
		return errFailedOver
	case redis.IsNoReplicasError(probe.Err()):
		return probe.Err()
	case info.Val() == "":
		return p.unlessRefused(r, err)
	case wanted == 0:
		return nil
	}

	touch := pipe.Eval(ctx, touchLua, []string{r.key})
	wait := redis.NewIntCmd(ctx, "wait", wanted, max((patience*3/4).Milliseconds(), 1))
	_ = pipe.Process(ctx, wait) // only queues
	info = pipe.Info(ctx, "replication")
	_, err = pipe.Exec(ctx)
	if touch.Err() != nil { // such as READONLY or MOVED, which says nothing of whether WAIT is allowed
		return touch.Err()
	}
	if err != nil {
		return p.unlessRefused(r, err)
	}
	r.read(info.Val())
	// A replica that has disconnected meanwhile still counts, since that is how its promotion looks from here.
	if wait.Val() < int64(wanted) {
		return fmt.Errorf("%w: %d of %d have", errUnreplicated, wait.Val(), wanted)
	}
	return nil
}

// read takes what INFO says, and returns how many replicas follow. One that is still loading its first copy does not.
func (r *replication) read(info string) (replicas int) {
	_, rest, found := strings.Cut(info, "master_replid:")
	if history, _, _ := strings.Cut(rest, "\r"); found && history != r.history {
		r.history, r.since = history, mono.Now()
	}
	return strings.Count(info, ",state=online")
}

// unlessRefused takes a server that lacks or forbids a command for one where writes do not wait.
func (p *Path) unlessRefused(r *replication, err error) error {
	_, answered := errors.AsType[redis.Error](err)
	if !answered || !refusal.MatchString(err.Error()) {
		return err
	}
	r.refusedAt = mono.Now()
	p.toldOfRefusal.Do(func() {
		p.opts.Log.Always(slog.LevelInfo, "strict writes cannot wait for Redis's replicas, so a failover can undo one; "+
			"to allow that, ACL SETUSER <user> +info +wait", slog.Any("error", err))
	})
	return nil
}
