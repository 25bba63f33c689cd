// Package replica reads records from Redis's replicas, and proves how fresh each reply is. What it cannot prove it leaves
// unanswered, for the primary. Package link carries the commands.
//
// An instance writes a growing number to a beacon on each shard, and takes a ticket before each write. Replication keeps
// order, so a replica that shows a number holds all that the primary held when that ticket was taken.
//
// # Invariants
//
//  1. The beacon is read before and after the records, on their connection, and the lower number counts.
//  2. Its key is random, so no other Redis has it, and no other beacon's number passes for its own.
//  3. A reply is given only under a ticket that is valid for the key and its namespaces, younger than MaxStaleness, and
//     no later than the read's own.
//  4. A replica that fails, lags or is slow gets no reads until it has passed a probe.
//
// The caller keeps two more rules: it does not ask for a key under a deferred bump, and it takes only a fresh hit.
// internal/reads/README.md says what goes wrong without each.
package replica

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/logs"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/local"
	"github.com/nearcache/nearcache/remote"
)

const (
	// Shards are looked for every surveyGap. So are replicas while any is missing, and otherwise every listGap.
	surveyGap     = time.Second
	listGap       = 10 * time.Second
	closePatience = 2 * time.Second
	// usualOps is room for a lone read: the beacon twice, the record, and its tokens.
	usualOps = 6
)

// Options is what a Reader works with.
type Options struct {
	Replicas     redis.UniversalClient // that Check has passed
	Link         *link.Link            // to the primaries
	Tier         *local.Tier           // gives tickets, and voids them
	Keys         keys.Service
	Log          *logs.Logger
	MaxStaleness time.Duration
}

// Reader is safe for concurrent use.
type Reader struct {
	opts    Options
	timeout time.Duration
	tasks   *tasks.Group

	// These two are replaced, never changed.
	beacons atomic.Pointer[map[link.ShardID]*beacon]
	nodes   atomic.Pointer[[]*node]
}

// New returns at once. The Reader must be closed.
func New(opts Options) *Reader {
	r := &Reader{opts: opts, timeout: opts.Link.Timeout(link.Read), tasks: tasks.NewGroup()}
	r.beacons.Store(new(map[link.ShardID]*beacon))
	r.nodes.Store(new([]*node))
	r.tasks.Go(r.findShards)
	r.tasks.Go(r.findReplicas)
	return r
}

// Close leaves the Redis client open.
func (r *Reader) Close() { r.tasks.Stop(closePatience) }

// findShards keeps a beacon on each shard.
func (r *Reader) findShards(ctx context.Context) {
	l := r.opts.Link
	l.AwaitRouting(ctx, link.Write, l.Timeout(link.Write))
	for byTag := map[string]*beacon{}; ; {
		was, byShard := byTag, map[link.ShardID]*beacon{}
		byTag = map[string]*beacon{}
		for id, tag := range l.Shards() {
			b := was[tag]
			delete(was, tag)
			if b == nil {
				b = newBeacon(ctx, &r.opts, tag)
				r.tasks.Go(b.run)
			}
			byTag[tag], byShard[id] = b, b
		}
		r.beacons.Store(&byShard)
		for _, b := range was {
			b.retire()
		}
		if !l.Sharded() || !tasks.Sleep(ctx, surveyGap) {
			return
		}
	}
}

// findReplicas keeps a node for each replica.
func (r *Reader) findReplicas(ctx context.Context) {
	for listedAt := mono.Time(0); ; {
		was := *r.nodes.Load()
		if len(was) == 0 || slices.ContainsFunc(was, (*node).rests) || !listedAt.Within(listGap, mono.Now()) {
			listedAt = mono.Now()
			r.relist(ctx, was)
		}
		if !tasks.Sleep(ctx, surveyGap) {
			return
		}
	}
}

func (r *Reader) relist(ctx context.Context, was []*node) {
	listing, cancel := context.WithTimeout(ctx, listGap)
	defer cancel()
	clients, err := link.ListReplicas(listing, r.opts.Replicas)
	if ctx.Err() != nil {
		return
	}
	if len(clients) == 0 {
		r.opts.Log.Warn("Options.Replicas knows of no replica that is up", slog.Attr{}, err)
	}
	if err != nil {
		return
	}
	nodes := make([]*node, len(clients))
	for i, client := range clients {
		if at := slices.IndexFunc(was, func(n *node) bool { return n.client == client }); at >= 0 {
			nodes[i] = was[at]
		} else {
			nodes[i] = newNode(ctx, r, client)
			r.tasks.Go(nodes[i].run)
		}
	}
	r.nodes.Store(&nodes)
	for _, n := range was {
		if !slices.Contains(nodes, n) {
			n.retire()
		}
	}
}

// InUse says, for each replica's address, whether reads go to it.
func (r *Reader) InUse() map[string]bool {
	inUse := map[string]bool{}
	for _, n := range *r.nodes.Load() {
		inUse[n.addr] = !n.rests() && n.ctx.Err() == nil
	}
	return inUse
}

// Examine is InUse, once every replica is, or has had the time to be. A Reader that is new or idle has yet to probe them.
func (r *Reader) Examine(ctx context.Context) map[string]bool {
	for until := mono.Now().Add(longestGap + lastRest/2); ; {
		now, inUse := mono.Now(), r.InUse()
		for _, b := range *r.beacons.Load() {
			b.wanted(now)
		}
		all := len(inUse) > 0 && !slices.Contains(slices.Collect(maps.Values(inUse)), false)
		if all || now >= until || !tasks.Sleep(ctx, firstRest) {
			return inUse
		}
	}
}

// Ask is one record to read.
type Ask struct {
	Query *remote.Query
	Marks []keys.Mark // of the record and its namespaces
	// Ticket is the read's own. If Answered, it is an earlier one, under which the primary might have given Query's View.
	Ticket   local.Ticket
	Answered bool
}

// part is the asks of one call for one shard.
type part struct {
	beacon *beacon
	node   *node // nil if the shard has no replica in use
	asks   []*Ask
}

// Read answers what it can within patience, in one round trip to a replica of each shard.
func (r *Reader) Read(ctx context.Context, patience time.Duration, asks []Ask) {
	began := mono.Now()
	parts := r.divide(asks, began)
	ops := make([]link.Op, 0, usualOps)
	for _, p := range parts {
		to := p.node.replica
		ops = append(ops, link.Op{Verb: beaconBefore, Key: p.beacon.key, Replica: to}, link.Op{Verb: beaconAfter, Key: p.beacon.key, Replica: to})
		for _, a := range p.asks {
			ops = append(ops, link.Op{Key: a.Query.Key, Replica: to})
			for _, token := range a.Query.Tokens {
				ops = append(ops, link.Op{Key: token, Replica: to})
			}
		}
	}
	replies := make([]link.Reply, len(ops))
	r.opts.Link.ReadSince(ctx, began, patience, ops, replies)

	now := mono.Now()
	next := func(n int) (taken []link.Reply) {
		taken, replies = replies[:n], replies[n:]
		return taken
	}
	for _, p := range parts {
		readings := next(2)
		shown := min(parseBeacon(readings[0].Text), parseBeacon(readings[1].Text))
		// That this call has given up says nothing of the replica. If that is silent, the link tells its node.
		gaveUp := readings[0].Err != nil && (ctx.Err() != nil || errors.Is(readings[0].Err, link.ErrTimeout))
		if !gaveUp && judge(p.beacon, shown, began) != nil {
			p.node.fail()
		}
		for _, a := range p.asks {
			r.answer(a, p.beacon, shown, next(1+len(a.Query.Tokens)), now)
		}
	}
}

// divide leaves out the asks that no replica's reply could answer, and the shards that have no others.
func (r *Reader) divide(asks []Ask, now mono.Time) (parts []part) {
	l, beacons := r.opts.Link, *r.beacons.Load()
	for i := range asks {
		a := &asks[i]
		shard := l.ShardOf(a.Query.Key)
		b := beacons[shard]
		if b == nil || l.Sharded() && l.ShardOf(a.Query.Tokens[0]) != shard {
			continue
		}
		at := slices.IndexFunc(parts, func(p part) bool { return p.beacon == b })
		if at < 0 {
			at, parts = len(parts), append(parts, part{beacon: b, node: r.pick(b)})
			b.wanted(now)
		}
		switch p := &parts[at]; {
		case p.node == nil:
		case !r.covers(b, b.newest.Load(), a, now):
			b.lacked()
		default:
			p.asks = append(p.asks, a)
		}
	}
	return slices.DeleteFunc(parts, func(p part) bool { return len(p.asks) == 0 })
}

// pick returns any of the replicas that follow b, or nil.
func (r *Reader) pick(b *beacon) (picked *node) {
	found := 0
	for _, n := range *r.nodes.Load() {
		if n.follows.Load() == b {
			if found++; rand.IntN(found) == 0 {
				picked = n
			}
		}
	}
	return picked
}

// covers holds the promise: it is the rule of a local copy that the bus does not vouch for.
func (r *Reader) covers(b *beacon, p *proof, a *Ask, now mono.Time) bool {
	return b.young(p, now) && r.opts.Tier.Valid(p.ticket, a.Marks...)
}

// answer gives a the replies for its record and tokens, if the number that came with them proves enough.
func (r *Reader) answer(a *Ask, b *beacon, shown uint64, replies []link.Reply, now mono.Time) {
	// A ticket later than the read's own would survive a write that was deferred after the read had looked for those.
	p := b.proves(shown, a.Ticket.At)
	// A record's times are in its primary's clock.
	clock, known := r.opts.Link.Clock(a.Query.Key)
	if !known || !r.covers(b, p, a, now) {
		return
	}
	for i := range replies {
		replies[i].Clock = clock
	}
	a.Query.Take(replies)
	if a.Query.Err == nil {
		a.Ticket, a.Answered = p.ticket, true
	}
}
