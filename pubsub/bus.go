// Package pubsub is the bus. It publishes tombstones as a chain of messages, so that a listener can prove that it
// has lost none. It is a building block of package tiered.
//
// Invariants:
//   - The bus vouches for a time only once every message that was published before it has been heard, or a flush has
//     covered it.
//   - A message's marks are dropped before its position counts as heard.
//   - The position moves with every publish, even one that reaches nobody, so no loss goes unseen.
package pubsub

import (
	"context"
	_ "embed"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/link"
)

var (
	//go:embed position.lua
	positionLua string
	//go:embed beat.lua
	beatLua string
	//go:embed publish.lua
	publishLua string

	positionScript = link.Script("position", positionLua+beatLua)
	publishScript  = link.Script("publish", positionLua+publishLua).After().Joined()
	// GETEX renews the key as it reads it and, being a write, fails on a replica, whose position may be old.
	getEx = link.Command("getex")
)

// positionLife, in milliseconds, outlasts the longest gap between heartbeats ten times.
const positionLife = "600000"

// Bus is one service's channel, as seen by one sender.
type Bus struct {
	link   *link.Link
	name   string // of the position's key and of the channel, so that Cluster gives them one shard
	sender string
	denied func(channel string, cause error)

	noGetEx atomic.Bool // the server lacks or forbids it, so each heartbeat runs the script
}

// New returns the bus with this name in l's database. denied is called when Redis forbids its channel.
func New(l *link.Link, name string, denied func(channel string, cause error)) *Bus {
	return &Bus{link: l, name: name + ":" + strconv.Itoa(l.DB()), sender: random(), denied: denied}
}

func random() string { return strconv.FormatUint(rand.Uint64(), 36) }

// Op publishes marks at the end of a round trip. Pass its reply to Confirm.
func (b *Bus) Op(marks []uint64) link.Op {
	return link.Op{Verb: publishScript, Key: b.name, Args: []string{positionLife, random(), b.sender, encodeMarks(marks)}}
}

// Confirm returns nil if the position moved. That holds listeners to the bound even if the message went nowhere.
func (b *Bus) Confirm(reply link.Reply) error {
	if reply.Err == nil && reply.Text != "" {
		b.denied(b.name, errors.New(reply.Text))
	}
	return reply.Err
}

// Publish tells every other listener to drop marks.
func (b *Bus) Publish(ctx context.Context, patience time.Duration, marks []uint64) error {
	return b.Confirm(b.do(ctx, link.Write, patience, b.Op(marks)))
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
