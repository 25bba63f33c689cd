package repair

import (
	"context"
	"slices"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

// resurveyAfter bounds the work that writes to a shard with none of the hash tags can cause.
const resurveyAfter = 20 * time.Millisecond

// Round is the witnesses' share of one attempt at some writes.
type Round struct {
	watch *Watch
	legs  []leg
}

// leg is a Round's trip to one shard.
type leg struct {
	shard *shard
	trip  trip
}

// Begin appends to ops those that must be sent with writes. End must follow.
func (w *Watch) Begin(writes []remote.Write, ops []link.Op) (Round, []link.Op) {
	r := Round{watch: w}
	join := func(s *shard) {
		if s != nil && !slices.ContainsFunc(r.legs, func(l leg) bool { return l.shard == s }) {
			t := s.begin()
			r.legs, ops = append(r.legs, leg{s, t}), append(ops, t.op(s.witnessKey))
		}
	}
	for i := range writes {
		join(w.shardOf(writes[i].Key))
		if !w.opts.Link.Sharded() {
			break
		}
		if writes[i].Bump { // its token has copies all over
			for _, s := range w.current() {
				join(s)
			}
		}
	}
	return r, ops
}

// shardOf is nil for a shard that has so few slots that none of the hash tags is among them.
func (w *Watch) shardOf(key string) *shard {
	id := w.opts.Link.ShardOf(key)
	if w.current()[id] == nil && id != 0 {
		w.survey(resurveyAfter)
	}
	return w.current()[id]
}

// End takes the replies to Begin's ops, and keeps the writes that Redis has confirmed.
func (r Round) End(ctx context.Context, until mono.Time, replies []link.Reply, confirmed []remote.Write) {
	if len(r.legs) == 0 {
		r.watch.doubt(confirmed)
		return
	}
	shares := [][]remote.Write{confirmed}
	if r.watch.opts.Link.Sharded() {
		var strays []remote.Write
		shares, strays = r.share(replies, confirmed)
		r.legs[0].shard.stray(strays)
	}
	for i, l := range r.legs {
		if seen, ok := l.shard.parser.parse(replies[i].Text); ok && l.trip.early(seen) {
			l.shard.end(l.trip, replies[i], nil)
			l.shard.adopt(ctx, mono.Until(until), replies[i].Shard, shares[i])
		} else {
			l.shard.end(l.trip, replies[i], shares[i])
		}
	}
}

// share gives each leg the writes that its witness followed on the same server.
func (r Round) share(replies []link.Reply, confirmed []remote.Write) (shares [][]remote.Write, strays []remote.Write) {
	shares = make([][]remote.Write, len(r.legs))
	for _, write := range confirmed {
		shard := write.Shard()
		at := slices.IndexFunc(replies, func(reply link.Reply) bool { return reply.Shard == shard })
		switch {
		case shard == 0: // it was redirected
			strays = append(strays, write)
		case write.Bump && !slices.ContainsFunc(replies, func(reply link.Reply) bool { return reply.Shard == 0 }):
			for i := range shares {
				shares[i] = append(shares[i], write)
			}
		case write.Bump || at < 0:
			strays = append(strays, write)
		default:
			shares[at] = append(shares[at], write)
		}
	}
	return shares, strays
}
