package remote

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// Payload is something to store.
type Payload struct {
	Bytes    string
	NotFound bool
	Life     time.Duration // below a millisecond, nothing is stored
	Grace    time.Duration // the stale window
	Limit    mono.Time     // if not zero, a hard end, however late the value reaches Redis
}

// EndBy moves the hard end up to limit, unless that is zero.
func (v *Payload) EndBy(limit mono.Time) {
	if limit != 0 && (v.Limit == 0 || limit < v.Limit) {
		v.Limit = limit
	}
}

func (v *Payload) limit(clock link.Clock) string {
	if v.Limit == 0 {
		return "0"
	}
	return strconv.FormatInt(clock.Millis(v.Limit), 10)
}

func (v *Payload) kind() string {
	if v.NotFound {
		return "n"
	}
	return "v"
}

// Verdict is what became of a Fill.
type Verdict int

const (
	_       Verdict = iota // nothing was to be stored, or there was no room; the lease is free
	Stored                 // the value is in Redis until Expires
	Refused                // a write or another fill came first
	Behind                 // the version is below the floor, or below the stored one
)

// Fill ends a load that ran under Query's nonce and tokens.
type Fill struct {
	Query *Query
	Payload
	Versioned bool
	Version   int64

	Failed  bool
	Backoff time.Duration // after a failure, how long readers that can do without leave the origin alone

	Verdict Verdict
	Expires mono.Time
	Err     error
}

// Fill stores what was loaded and frees the other leases, in one round trip to each shard.
func (s *Store) Fill(fills []*Fill) {
	ops := make([]link.Op, 0, len(fills)+1)
	tokens, bytes := tokenOps{}, 0
	for _, f := range fills {
		q, kind, life := f.Query, f.kind(), f.Life
		if bytes += len(f.Bytes); f.Failed {
			kind, life = "e", f.Backoff
		} else if f.Life > 0 {
			tokens.need(q.Tokens, f.Life+f.Grace+time.Second)
		}
		ops = append(ops, link.Op{Verb: fillScript, Key: q.Key, Args: []string{
			q.Nonce, q.Schema, kind, Floor{Set: f.Versioned, Version: f.Version}.rank(), strconv.FormatUint(q.Stamp, 36),
			millis(life), millis(f.Grace), f.limit(q.clock), f.Bytes,
		}})
	}
	ops, _ = tokens.appendTo(ops, "extend")
	replies := make([]link.Reply, len(ops))
	s.link.Do(context.Background(), link.Fill, s.link.Patience(link.Fill, bytes), ops, replies)
	for i, f := range fills {
		reply := replies[i]
		f.Err = reply.Err
		if expires, stored := strings.CutPrefix(reply.Text, "S"); stored {
			at, _ := number(expires)
			f.Verdict, f.Expires = Stored, reply.Clock.Local(1000*at)
		} else if reply.Text == "R" {
			f.Verdict = Refused
		} else if reply.Text == "B" {
			f.Verdict = Behind
		}
	}
}
