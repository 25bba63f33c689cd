package repair

import (
	"context"
	"log/slog"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/remote"
)

const (
	// scoutCount leaves a given one of 8 shards with none for one sender in 70.
	scoutCount = 32
	scoutLife  = "600000" // milliseconds
)

var setGet = link.Command("set")

// scouts watch the shards that one address hides. No witness can follow a write there, since nothing says which keys
// share its shard. So a sender scatters these keys, and sweeps them at each heartbeat while it has writes to lose.
type scouts struct {
	number uint64 // of the last sweep
	each   [scoutCount]scout
}

// scout has a state of its own, so that one shard's outage does not hide another's failover.
type scout struct {
	confirmed uint64 // the last sweep that set it; zero if there is none to go by
	failing   bool
}

// sweep reports whether some shard may have failed over.
func (ss *scouts) sweep(ctx context.Context, l *link.Link, prefix string) (suspect bool) {
	ss.number++
	args := []string{strconv.FormatUint(ss.number, 10), "px", scoutLife, "get"}
	ops, replies := make([]link.Op, scoutCount), make([]link.Reply, scoutCount)
	for i := range ops {
		ops[i] = link.Op{Verb: setGet, Key: prefix + ":" + strconv.Itoa(i), Args: args}
	}
	l.Do(ctx, link.Beat, l.Timeout(link.Beat), ops, replies)
	for i, reply := range replies {
		suspect = ss.each[i].note(ss.number, reply) || suspect
	}
	return suspect
}

// note reports whether the scout has lost an earlier sweep, or has begun or ceased to fail. A shard that is out of
// memory has answered: taking that for a failure would repeat the journal each time that it fills.
func (s *scout) note(sweep uint64, reply link.Reply) (suspect bool) {
	failing := reply.Err != nil && !redis.HasErrorPrefix(reply.Err, "OOM")
	suspect, s.failing = failing != s.failing, failing
	if reply.Err == nil {
		found, _ := strconv.ParseUint(reply.Text, 10, 64) // zero if it is gone
		suspect, s.confirmed = suspect || found < s.confirmed, sweep
	}
	return suspect
}

// sweepScouts needs the token of s.beating.
func (s *shard) sweepScouts(ctx context.Context) {
	w := s.watch
	if !s.hasWrites() || !w.opts.Link.HidesShards() {
		clear(s.scouts.each[:])
		return
	}
	untagged, _, _ := strings.Cut(s.witnessKey, ":{") // a hash tag would put them all on the witness's shard
	if !s.scouts.sweep(ctx, w.opts.Link, untagged) || ctx.Err() != nil {
		return
	}
	// The journal keeps them, for its witness to judge. Their repeats, which it also has, are not repeated.
	var writes []remote.Write
	s.mu.Lock()
	for _, e := range s.journal.entries {
		for _, write := range e.writes {
			if write.Doubts == 0 {
				writes = append(writes, write)
			}
		}
	}
	s.mu.Unlock()
	if n := w.doubt(writes); n > 0 {
		w.repaired.Add(uint64(n))
		w.opts.Log.Log(slog.LevelInfo, "a shard behind this address may have failed over; repeating the latest writes", slog.Attr{}, slog.Int("writes", n))
	}
}
