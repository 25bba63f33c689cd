// Package pubsub is the bus. It publishes tombstones as a chain of messages, so that a listener can prove that it
// has lost none. It is a building block of package tiered.
//
// Invariants:
//   - The bus vouches for a time only once every message that was published before it has been heard, or a flush has
//     covered it.
//   - A message's marks are dropped before its position counts as heard.
//   - The position moves with every publish, even one that is held or reaches nobody, so no loss goes unseen.
//   - An instance uses a lease only once it has heard all that came before its registration, and no longer than that says.
//     So a strict write need wait only for the registrations that its own message finds.
//
// README.md explains held messages and leases.
package pubsub

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
)

var (
	//go:embed position.lua
	positionLua string
	//go:embed beat.lua
	beatLua string
	//go:embed send.lua
	sendLua string
	//go:embed registry.lua
	registryLua string
	//go:embed publish.lua
	publishLua string

	positionScript = link.Script("position", positionLua+beatLua)
	publishScript  = link.Script("publish", positionLua+sendLua+registryLua+publishLua).After().Joined()
	// GETEX renews the key as it reads it and, being a write, fails on a replica, whose position may be old.
	getEx = link.Command("getex")
)

// positionLife, in milliseconds, outlasts the longest gap between heartbeats ten times.
const positionLife = "600000"

// Peers is what the service's descriptions say of its instances. It is a describe.Census.
type Peers interface {
	// Strict reports whether mark may cover a value of a strict cache.
	Strict(mark keys.Mark, now mono.Time) bool
	// Older reports whether some instance is too old to follow a message that is held.
	Older(now mono.Time) bool
}

// Options configures a Bus.
type Options struct {
	MaxStaleness time.Duration
	Peers        Peers
	// Denied is called when Redis forbids the channel.
	Denied func(channel string, cause error)
}

// Bus is one service's channel, as seen by one sender.
type Bus struct {
	opts   Options
	link   *link.Link
	name   string // of the position's key and of the channel, so that Cluster gives them one shard
	sender string

	noGetEx atomic.Bool // the server lacks or forbids it, so each heartbeat runs the script
	listed  strictList

	holdArg   string // longestHold, in microseconds
	nodes     atomic.Int64
	nodesAt   atomic.Int64  // a mono.Time
	releases  *tasks.Group  // each waits to publish a batch that this sender has opened
	lastBatch atomic.Uint64 // the seq of the last of those
}

// New returns the bus with this name in l's database. A sender must shut it down.
func New(l *link.Link, name string, opts Options) *Bus {
	b := &Bus{opts: opts, link: l, name: name + ":" + strconv.Itoa(l.DB()), releases: tasks.NewGroup()}
	b.sender, b.holdArg = fmt.Sprintf("%012x", rand.Uint64()>>16), micros(b.longestHold())
	return b
}

func random() string { return strconv.FormatUint(rand.Uint64(), 36) }

func micros(d time.Duration) string { return strconv.FormatInt(d.Microseconds(), 10) }

// args is what send.lua takes, and then more.
func (b *Bus) args(now mono.Time, more ...string) []string {
	hold := b.holdArg
	if b.opts.Peers.Older(now) {
		hold = "0"
	}
	return append(append(make([]string, 0, 4+len(more)), positionLife, random(), hold, b.clusterNodes(now)), more...)
}

// MayBeStrict reports whether a write with this mark may cover a value of a strict cache. After a publish, the answer
// includes every cache that some instance held a lease for at that time.
func (b *Bus) MayBeStrict(mark keys.Mark) bool { return b.mayBeStrict(mark, mono.Now()) }

func (b *Bus) mayBeStrict(mark keys.Mark, now mono.Time) bool {
	return b.listed.covers(mark, now) || b.opts.Peers.Strict(mark, now)
}

// Op publishes marks at the end of a round trip. Pass its reply to Confirm.
func (b *Bus) Op(marks []uint64) link.Op {
	now, text := mono.Now(), encodeMarks(marks)
	if slices.ContainsFunc(marks, func(mark uint64) bool { return b.mayBeStrict(keys.Mark(mark), now) }) {
		text += strictSign
	}
	return b.op(now, text)
}

func (b *Bus) op(now mono.Time, marks string) link.Op {
	return link.Op{Verb: publishScript, Key: b.name, Args: b.args(now, b.sender, marks)}
}

// Confirm returns no error if the position moved. That holds listeners to the bound even if the message went nowhere.
func (b *Bus) Confirm(reply link.Reply) (Receipt, error) {
	if reply.Err != nil {
		return Receipt{}, reply.Err
	}
	r, ok := parseReceipt(reply.Text, mono.Now())
	if !ok {
		return Receipt{}, errors.New("unreadable reply to a publish")
	}
	if r.denied != "" {
		b.opts.Denied(b.name, errors.New(r.denied))
	}
	b.listed.learn(r.strictCaches, r.clock)
	if r.releaseIn > 0 {
		b.releaseLater(r.seq, r.releaseIn)
	}
	return r, nil
}

// Publish tells every other listener to drop marks.
func (b *Bus) Publish(ctx context.Context, patience time.Duration, marks []uint64) (Receipt, error) {
	return b.Confirm(b.do(ctx, link.Write, patience, b.Op(marks)))
}

// AskAll follows a publish whose receipt is not Strict, of marks that have turned out to be. An acknowledgement of its
// message stands for all before it.
func (b *Bus) AskAll(ctx context.Context, patience time.Duration) (Receipt, error) {
	return b.Confirm(b.do(ctx, link.Write, patience, b.op(mono.Now(), strictSign)))
}

func (b *Bus) do(ctx context.Context, class link.Class, patience time.Duration, op link.Op) link.Reply {
	var reply [1]link.Reply
	b.link.Do(ctx, class, patience, []link.Op{op}, reply[:])
	return reply[0]
}

// position reads the position over an ordinary connection, making or renewing its key.
func (b *Bus) position(ctx context.Context) (position, error) {
	patience := b.link.Timeout(link.Beat)
	b.link.AwaitRouting(ctx, link.Beat, patience)
	if !b.noGetEx.Load() {
		reply := b.do(ctx, link.Beat, patience, link.Op{Verb: getEx, Key: b.name, Args: []string{"px", positionLife}})
		if refusesGetEx(reply.Err) {
			b.noGetEx.Store(true)
		} else if p, ok := parsePosition(reply.Text); ok || reply.Err != nil {
			return p, reply.Err
		}
	}
	reply := b.do(ctx, link.Beat, patience, link.Op{Verb: positionScript, Key: b.name, Args: []string{positionLife, random()}})
	if p, ok := parsePosition(reply.Text); ok || reply.Err != nil {
		return p, reply.Err
	}
	return position{}, errors.New("unreadable bus position " + strconv.Quote(reply.Text))
}

// refusesGetEx knows "unknown command", an ACL's refusal and a proxy's by the name that they all give.
func refusesGetEx(err error) bool {
	_, answered := errors.AsType[redis.Error](err)
	return answered && strings.Contains(strings.ToLower(err.Error()), "getex")
}
