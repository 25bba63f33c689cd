// Package replica reads records from Redis's replicas, and proves how fresh each reply is. docs/architecture.md gives the
// rule. What it cannot prove it leaves unanswered, for the primary.
package replica

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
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
	// hashTags is how many are tried, to find one on each shard of a Cluster.
	hashTags = 1024
	// Shards are looked for every surveyGap. So are replicas while any is missing, and otherwise every listGap.
	surveyGap     = time.Second
	listGap       = 10 * time.Second
	closePatience = 2 * time.Second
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
	leaders *tasks.Crew // send batches

	// These two are replaced, never changed.
	beacons atomic.Pointer[map[link.ShardID]*beacon]
	nodes   atomic.Pointer[[]*node]
}

// New returns at once. The Reader must be closed.
func New(opts Options) *Reader {
	r := &Reader{opts: opts, timeout: opts.Link.Timeout(link.Read), tasks: tasks.NewGroup()}
	r.leaders = tasks.NewCrew(r.tasks, onWire)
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
	l, tags := r.opts.Link, []string{""}
	if l.Sharded() {
		tags = make([]string, hashTags)
		for i := range tags {
			tags[i] = ":{" + strconv.Itoa(i) + "}"
		}
	}
	l.AwaitRouting(ctx, link.Write, l.Timeout(link.Write))
	for byTag := map[string]*beacon{}; ; {
		was, byShard := byTag, map[link.ShardID]*beacon{}
		byTag = map[string]*beacon{}
		for _, tag := range tags {
			id := l.ShardOf(tag)
			if id == 0 || byShard[id] != nil {
				continue
			}
			b := was[tag]
			if delete(was, tag); b == nil {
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
	clients, err := list(listing, r.opts.Replicas)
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
		if at := slices.IndexFunc(was, func(n *node) bool { return n.given == client }); at >= 0 {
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

// Ask is one record to read.
type Ask struct {
	Query *remote.Query
	Marks []local.Mark // of the record and its namespaces
	// Ticket is the read's own. If Answered, it is an earlier one, under which the primary might have given Query's View.
	Ticket   local.Ticket
	Answered bool

	part *part
	at   int // of its first key, among the part's
}

// part is the asks of one call for one shard.
type part struct {
	beacon *beacon
	node   *node // nil if the shard has no replica in use
	keys   []string
	batch  *batch
	at     int // of its first key, in the batch
}

// Read answers what it can within patience, in one round trip to a replica of each shard.
func (r *Reader) Read(ctx context.Context, patience time.Duration, asks []Ask) {
	began, parts := mono.Now(), r.divide(asks)
	for _, p := range parts {
		if len(p.keys) > 0 {
			p.batch, p.at = p.node.submit(p.beacon, p.keys)
		}
	}
	for _, p := range parts {
		if p.batch != nil && !p.batch.wait(ctx, patience-mono.Since(began)) {
			p.batch = nil
		}
	}
	now := mono.Now()
	for i := range asks {
		if a := &asks[i]; a.part != nil && a.part.batch != nil {
			r.answer(a, now)
		}
	}
}

// divide leaves out the asks that no replica's reply could answer.
func (r *Reader) divide(asks []Ask) (parts []*part) {
	l, beacons, now := r.opts.Link, *r.beacons.Load(), mono.Now()
	for i := range asks {
		a := &asks[i]
		shard := l.ShardOf(a.Query.Key)
		b := beacons[shard]
		if b == nil || l.Sharded() && l.ShardOf(a.Query.Tokens[0]) != shard {
			continue
		}
		at := slices.IndexFunc(parts, func(p *part) bool { return p.beacon == b })
		if at < 0 {
			at, parts = len(parts), append(parts, &part{beacon: b, node: r.pick(b)})
			b.wanted(now)
		}
		switch p := parts[at]; {
		case p.node == nil:
		case !r.covers(b, b.newest.Load(), a, now):
			b.lacked()
		default:
			a.part, a.at = p, len(p.keys)
			p.keys = append(append(p.keys, a.Query.Key), a.Query.Tokens...)
		}
	}
	return parts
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

func (r *Reader) answer(a *Ask, now mono.Time) {
	b, batch := a.part.beacon, a.part.batch
	// A ticket later than the read's own would survive a write that was deferred after the read had looked for those.
	p := b.proves(batch.shown, a.Ticket.At)
	// A record's times are in its primary's clock.
	clock, known := r.opts.Link.Clock(a.Query.Key)
	if !known || !r.covers(b, p, a, now) {
		return
	}
	replies := batch.replies[a.part.at+a.at:][:1+len(a.Query.Tokens)]
	for i := range replies {
		replies[i].Clock = clock
	}
	a.Query.Take(replies)
	if a.Query.Err == nil {
		a.Ticket, a.Answered = p.ticket, true
	}
}
