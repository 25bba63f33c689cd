package replica

import (
	"context"
	_ "embed"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/local"
)

const (
	format = "nc1|"
	// A beacon is written three times per MaxStaleness, and early once so many reads have lacked a ticket. So the early
	// writes cost the primary an eighth of those reads at most.
	lacksForEarly = 8
	shortestGap   = 2 * time.Millisecond
	longestGap    = time.Second
	// remembered is a second of writes at the shortest gap. A replica that lags by more proves nothing.
	remembered = 512
	// idleAfter is how long after its last read a beacon is no longer written.
	idleAfter = time.Minute
)

var (
	//go:embed beacon.lua
	beaconLua    string
	beaconScript = link.Script("beacon", beaconLua)

	// A round trip reads the beacon before and after its records, once each however many calls share it: a replica that
	// syncs anew can go back at any moment. MGET is the one command that a replica's ACL grants.
	beaconBefore = link.Command("mget").First().Joined()
	beaconAfter  = link.Command("mget").Last().Joined()
)

// HiddenShards says why no replica is read where the link HidesShards.
const HiddenShards = "one address may hide several shards here, and one shard's replica proves nothing of another's; " +
	"use Cluster clients, on a Cluster that shows two primaries or more"

// beacon is a key on one shard, to which this instance writes a growing number. It takes a ticket before each write.
// Replication keeps order, so a replica that shows a number holds all that the primary held when that ticket was taken.
type beacon struct {
	opts   *Options
	key    string // random, so no other Redis has it, and no other beacon's numbers pass for this one's
	ctx    context.Context
	retire context.CancelFunc
	early  chan struct{}

	proofs   [remembered]atomic.Pointer[proof] // by number
	newest   atomic.Pointer[proof]             // that the primary has confirmed
	lacks    atomic.Int32                      // since the last write
	wantedAt atomic.Int64                      // a mono.Time

	toldOfHidden sync.Once
}

// proof is what showing a number proves.
type proof struct {
	number  uint64
	ticket  local.Ticket
	takenBy mono.Time
}

func newBeacon(ctx context.Context, opts *Options, tag string) *beacon {
	b := &beacon{opts: opts, key: opts.Keys.Own("beacon:") + strconv.FormatUint(rand.Uint64(), 36) + tag, early: make(chan struct{}, 1)}
	b.ctx, b.retire = context.WithCancel(ctx)
	b.wantedAt.Store(int64(mono.Now()))
	return b
}

func (b *beacon) run(context.Context) {
	gap := min(b.opts.MaxStaleness/3, longestGap)
	for number := uint64(1); tasks.Sleep(b.ctx, shortestGap); number++ {
		next := mono.Now().Add(gap)
		if mono.Time(b.wantedAt.Load()).Within(idleAfter, mono.Now()) {
			b.write(number)
		}
		select {
		case <-b.early: // asked for by reads that this write serves
		default:
		}
		b.lacks.Store(0)
		select {
		case <-b.ctx.Done():
		case <-b.early:
		case <-time.After(mono.Until(next)):
		}
	}
}

func (b *beacon) write(number uint64) {
	l, p := b.opts.Link, b.issue(number)
	life := strconv.FormatInt((b.opts.MaxStaleness + time.Minute).Milliseconds(), 10)
	op := link.Op{Verb: beaconScript, Key: b.key, Args: []string{format + strconv.FormatUint(number, 10), life}}
	var reply [1]link.Reply
	l.Do(b.ctx, link.Beat, l.Timeout(link.Beat), []link.Op{op}, reply[:])
	switch {
	case reply[0].Err != nil: // the heartbeat tells of a primary that fails
	case l.HidesShards(): // known by now, since the link surveys a server before all else
		b.newest.Store(nil) // it goes on, since a Cluster may gain primaries
		b.toldOfHidden.Do(func() { b.opts.Log.Always(slog.LevelWarn, "Options.Replicas is not used: "+HiddenShards) })
	default:
		b.newest.Store(p)
	}
}

// issue must come before number is sent.
func (b *beacon) issue(number uint64) *proof {
	p := &proof{number: number, ticket: b.opts.Tier.Ticket(mono.Now())}
	p.takenBy = mono.Now()
	b.proofs[number%remembered].Store(p)
	return p
}

// wanted notes a read. Seldom writing keeps the cache line shared.
func (b *beacon) wanted(now mono.Time) {
	if !mono.Time(b.wantedAt.Load()).Within(time.Second, now) {
		b.wantedAt.Store(int64(now))
	}
}

// lacked notes a read that even the newest ticket could not cover.
func (b *beacon) lacked() {
	if b.lacks.Add(1) == lacksForEarly {
		nudge(b.early)
	}
}

func nudge(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// young reports whether p, which may be nil, is recent enough to serve a read that began by now.
func (b *beacon) young(p *proof, now mono.Time) bool {
	return p != nil && now < p.ticket.At.Add(b.opts.MaxStaleness)
}

// proves returns the newest proof that the number shown gives, of those taken before a given time, or nil.
func (b *beacon) proves(shown uint64, before mono.Time) *proof {
	for number := shown; ; number-- {
		p := b.proofs[number%remembered].Load()
		if p == nil || p.number != number {
			return nil
		}
		if p.takenBy < before {
			return p
		}
	}
}

// parseBeacon returns zero, which proves nothing, for anything but a beacon.
func parseBeacon(text string) uint64 {
	digits, ours := strings.CutPrefix(text, format)
	number, err := strconv.ParseUint(digits, 10, 64)
	if !ours || err != nil {
		return 0
	}
	return number
}
