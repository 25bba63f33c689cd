package remote

import (
	"context"
	_ "embed"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
)

var (
	//go:embed heads.lua
	headsLua    string
	headsScript = link.Script("heads", headsLua)

	shareCommand = link.Command("set")
)

// Dependency is a record or a token that some value was built from, and what Redis shows of it.
type Dependency struct {
	Key   string
	Token bool

	Err   error
	State uint64 // the record's Generation, or the hash of the token's id; zero if there is none

	// Only Hold sets these. Each of the first two is no earlier than the moment that it stands for, whatever the shard's clock.
	Born           mono.Time // when State was made
	Wrote          mono.Time // the last write, if Redis remembers one
	AnnouncedUntil mono.Time
}

// Check reads the states of dependencies, in one round trip to each shard. It leaves the records' values in Redis.
func (s *Store) Check(ctx context.Context, patience time.Duration, deps []Dependency) {
	ops, replies := make([]link.Op, len(deps)), make([]link.Reply, len(deps))
	for i := range deps {
		if ops[i].Key = deps[i].Key; !deps[i].Token {
			ops[i].Verb, ops[i].Args = getRange, headRange
		}
	}
	s.link.Do(ctx, link.Read, patience, ops, replies)
	for i := range deps {
		d, reply := &deps[i], &replies[i]
		switch {
		case reply.Err != nil && !redis.HasErrorPrefix(reply.Err, "WRONGTYPE"):
			d.Err = reply.Err
		case d.Token:
			d.State = tokenOf(reply).state()
		default:
			var r Record
			(&scanner{text: reply.Text}).begin(&r)
			d.State = r.Generation()
		}
	}
}

// Hold is Check for a load that has just ended. It also gives a state to each dependency that has none, and keeps them all
// until a given time. That takes a second round trip only where they would not last.
func (s *Store) Hold(ctx context.Context, patience time.Duration, until mono.Time, deps []Dependency) {
	giveUp := mono.Now().Add(patience)
	heads := s.heads(ctx, patience, deps)
	var records []*Query
	var tokens tokenOps
	for i, q := range heads {
		switch {
		case q.Err != nil:
		case deps[i].Token:
			deps[i].takeToken(&link.Reply{Text: q.text, Clock: q.clock})
			if state, known := s.lives.lasting([]string{q.Key}, until); !known || state != deps[i].State {
				tokens.want([]string{q.Key}, ensure, mono.Until(until))
			}
		case q.generation.until < until:
			records = append(records, q)
		}
	}
	failures := s.keepGenerations(ctx, giveUp, until, records)
	ops := tokens.appendTo(nil)
	replies := make([]link.Reply, len(ops))
	if len(ops) > 0 {
		s.link.Do(ctx, link.Lease, mono.Until(giveUp), ops, replies)
		s.lives.learn(&tokens, replies)
	}
	for i, q := range heads {
		d := &deps[i]
		switch want, asked := tokens.wants[q.Key]; {
		case q.Err != nil:
			d.Err = q.Err
		case !d.Token:
			d.takeRecord(q, failures[q])
		case asked:
			reply := replies[want.at]
			reply.Clock = q.clock
			d.takeToken(&reply)
			if d.Err == nil && d.State == 0 {
				d.Err = errNoToken
			}
		}
	}
}

// heads reads the start of each dependency. Each view has a clock of its own, which takes Redis to have answered at the last
// moment that it can have. The link's clock errs the other way, and would make a generation look older than it is.
func (s *Store) heads(ctx context.Context, patience time.Duration, deps []Dependency) []*Query {
	ops, replies, heads := make([]link.Op, len(deps)), make([]link.Reply, len(deps)), make([]*Query, len(deps))
	for i := range deps {
		ops[i] = link.Op{Verb: headsScript, Key: deps[i].Key}
	}
	s.link.Do(ctx, link.Lease, patience, ops, replies)
	received := mono.Now()
	for i, reply := range replies {
		split := min(stampDigits, len(reply.Text))
		at, err := strconv.ParseInt(reply.Text[:split], 10, 64)
		if reply.Err == nil && err != nil {
			reply.Err = fmt.Errorf("unreadable time in Redis's reply: %w", err)
		}
		reply.Text, reply.Clock = reply.Text[split:], link.Clock(time.Duration(at)*time.Microsecond-time.Duration(received)) // rule: age-errs-young
		heads[i] = &Query{Ref: Ref{Key: deps[i].Key}}
		heads[i].setRecord(&reply)
	}
	return heads
}

func (d *Dependency) takeToken(reply *link.Reply) {
	t := tokenOf(reply)
	id, _, _ := parseToken(reply.Text, reply.Clock)
	d.Err, d.State, d.Born, d.Wrote, d.AnnouncedUntil = reply.Err, t.state(), madeAt(id, reply.Clock), 0, t.announcedUntil
	if t.bumpedAt != 0 {
		d.Wrote = d.Born
	}
}

func (d *Dependency) takeRecord(q *Query, failure error) {
	d.Err, d.State, d.Born, d.AnnouncedUntil = failure, q.Generation(), madeAt(q.generation.text, q.clock), q.AnnouncedUntil()
	switch {
	case q.WroteAt == 0:
	case strings.HasPrefix(q.Nonce, tombstoneMark):
		d.Wrote = madeAt(q.Nonce, q.clock)
	case q.setAt() != 0:
		// A Set is dated when it was sent, and may have landed at any time since. But its commit came first.
		d.Wrote = q.clock.Local(q.setAt() + 1)
	default:
		d.Wrote = q.WroteAt.Add(time.Millisecond) // which has been rounded down
	}
}

// madeAt is the end of the microsecond in which an id ends, or now if it has none.
func madeAt(id string, clock link.Clock) mono.Time {
	micros, err := strconv.ParseInt(id[max(len(id)-stampDigits, 0):], 10, 64)
	if err != nil || micros <= 0 {
		return mono.Now()
	}
	return clock.Local(micros + 1)
}

// Share stores a text that several values refer to, until a given time.
func (s *Store) Share(ctx context.Context, patience time.Duration, key, text string, until mono.Time) error {
	var reply [1]link.Reply
	op := link.Op{Verb: shareCommand, Key: key, Args: []string{text, "px", millis(mono.Until(until) + spareLife)}}
	s.link.Do(ctx, link.Lease, patience, []link.Op{op}, reply[:])
	return reply[0].Err
}

// Shared reads what Share has stored. A text that Redis has lost is empty.
func (s *Store) Shared(ctx context.Context, patience time.Duration, keys []string) []link.Reply {
	ops, replies := make([]link.Op, len(keys)), make([]link.Reply, len(keys))
	for i, key := range keys {
		ops[i].Key = key
	}
	s.link.Do(ctx, link.Read, patience, ops, replies)
	return replies
}
